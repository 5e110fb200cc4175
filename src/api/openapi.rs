//! Serves `/openapi/v2` and `/openapi/v3`. The documents are built off the request threads: v2 once a catalog, and
//! v3 once a group.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, OnceLock};

use http::StatusCode;
use http::header::LOCATION;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::aggregation::{self, Listing};
use super::catalog::Group;
use super::discovery::path_of;
use super::media::{self, MediaRange};
use super::prebuilt::Prebuilt;
use super::reply::{self, Response};
use super::{Authorized, Catalog, Resource};
use crate::schema::openapi::{self, CustomResource};
use crate::status::{Result, Status};

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
/// The name that kubectl asks by, which is not a valid media type to answer with.
const V2_PROTOBUF_ASKED: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";

#[derive(Default)]
pub struct OpenApi {
    v3: OnceLock<V3>,
    v2: OnceLock<V2>,
}

struct V3 {
    index: Prebuilt,
    documents: BTreeMap<String, Prebuilt>,
}

struct V2 {
    json: Prebuilt,
    protobuf: Prebuilt,
}

impl OpenApi {
    pub fn prebuild(&self, catalog: &Catalog) {
        self.v3(catalog);
        self.v2(catalog);
    }

    fn v3(&self, catalog: &Catalog) -> &V3 {
        self.v3.get_or_init(|| {
            let documents: BTreeMap<_, _> =
                catalog.groups().iter().flat_map(|group| v3_documents(group)).cloned().collect();
            let entry = |(path, document): (&String, &Prebuilt)| {
                (path.clone(), json!({"serverRelativeURL": url(path, document)}))
            };
            V3 {
                index: Prebuilt::json(&json!({"paths": documents.iter().map(entry).collect::<Map<_, _>>()})),
                documents,
            }
        })
    }

    fn v2(&self, catalog: &Catalog) -> &V2 {
        self.v2.get_or_init(|| {
            let mut document = openapi::builtin_v2();
            for version in catalog.versions().filter(|version| version[0].custom_schema.is_some()) {
                openapi::add_custom_v2(&mut document, &version[0].group, &version[0].version, &custom(version));
            }
            V2 {
                json: Prebuilt::json(&document),
                protobuf: Prebuilt::new(V2_PROTOBUF, openapi::v2_protobuf(&document)),
            }
        })
    }
}

fn url(path: &str, document: &Prebuilt) -> String {
    format!("/openapi/v3/{path}?hash={}", document.hash)
}

fn custom(version: &[Arc<Resource>]) -> Vec<CustomResource<'_>> {
    let described = version.iter().filter_map(|resource| {
        Some(CustomResource {
            info: &resource.info,
            list_kind: &resource.list_kind,
            schema: resource.custom_schema.as_ref()?,
        })
    });
    described.collect()
}

fn v3_documents(group: &Group) -> &[(String, Prebuilt)] {
    let build = || group.versions().filter_map(|version| Some((path_of(&version[0]), v3_document(version)?))).collect();
    group.openapi.get_or_init(build)
}

fn v3_document(version: &[Arc<Resource>]) -> Option<Prebuilt> {
    static BUILTIN: LazyLock<Mutex<HashMap<String, Option<Prebuilt>>>> = LazyLock::new(Mutex::default);
    let Resource { group, version: name, api_version, custom_schema, .. } = &*version[0];
    if custom_schema.is_some() {
        return Some(Prebuilt::json(&openapi::custom_v3(group, name, &custom(version))));
    }
    let build = || openapi::builtin_v3(group, name).map(|document: Value| Prebuilt::json(&document));
    BUILTIN.lock().entry(api_version.clone()).or_insert_with(build).clone()
}

/// `path` is what follows `/openapi/`.
pub async fn serve(catalog: Arc<Catalog>, path: &str, request: &Authorized) -> Result<Option<Response>> {
    let (headers, is_v2) = (request.http.headers(), path == "v2");
    let built = if is_v2 { catalog.openapi.v2.get().is_some() } else { catalog.openapi.v3.get().is_some() };
    if !built {
        let catalog = catalog.clone();
        let build = move || {
            if is_v2 {
                catalog.openapi.v2(&catalog);
            } else {
                catalog.openapi.v3(&catalog);
            }
        };
        tokio::task::spawn_blocking(build).await.map_err(Status::internal)?;
    }
    if is_v2 {
        let V2 { json, protobuf } = catalog.openapi.v2(&catalog);
        let chosen = MediaRange::accepted(headers).iter().find_map(|range| match range.media_type() {
            reply::JSON => Some(json),
            V2_PROTOBUF | V2_PROTOBUF_ASKED => Some(protobuf),
            _ => None,
        });
        let refusal =
            || media::not_acceptable(format_args!("/openapi/v2 is served as application/json or {V2_PROTOBUF}"));
        return Ok(Some(chosen.ok_or_else(refusal)?.serve(headers)));
    }
    let V3 { index, documents } = catalog.openapi.v3(&catalog);
    if path == "v3" {
        let extended = aggregation::extend(&request.cluster, Listing::OpenApi, index);
        return Ok(Some(extended.as_ref().unwrap_or(index).serve(headers)));
    }
    let Some((path, document)) = path.strip_prefix("v3/").and_then(|path| documents.get_key_value(path)) else {
        return Ok(None);
    };
    Ok(Some(match request.info.query.text("hash") {
        "" => document.serve(headers),
        hash if hash == document.hash => document.serve_immutable(headers),
        _ => {
            let mut response = reply::with_body(StatusCode::MOVED_PERMANENTLY, reply::TEXT, reply::full(""));
            response.headers_mut().insert(LOCATION, url(path, document).parse().map_err(Status::internal)?);
            response
        }
    }))
}
