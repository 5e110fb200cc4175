//! Serves `/openapi/v2` and `/openapi/v3`. The documents are built off the request threads: v2 once a catalog, and
//! v3 once a group version.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, OnceLock};

use http::header::LOCATION;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::api::aggregation::{self, Listing};
use crate::cluster::blocking_pool::BlockingPool;
use super::Group;
use crate::cluster::resource::CrdInfo;
use crate::cluster::interner::Digest;
use super::discovery::path_of;
use crate::protocol::media::{self, MediaRange};
use crate::protocol::prebuilt::Prebuilt;
use crate::protocol::reply::{self, Response};
use crate::cluster::{Authorized, Catalog, Resource};
use crate::api::discovery::list_apis;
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
    documents: BTreeMap<String, Arc<Document>>,
}

/// The version 3 document of one group version.
pub(super) struct Document {
    resources: Vec<Arc<Resource>>,
    hash: String,
    content: OnceLock<Option<Prebuilt>>,
}

pub(super) struct V2 {
    pub json: Prebuilt,
    protobuf: Prebuilt,
}

impl OpenApi {
    pub fn prebuild(&self, catalog: &Catalog) {
        self.v3(catalog);
        self.v2(catalog);
    }

    fn v3(&self, catalog: &Catalog) -> &V3 {
        self.v3.get_or_init(|| {
            let documents = catalog.groups().iter().flat_map(|group| v3_documents(group));
            let documents: BTreeMap<_, _> = documents.map(|own| (path_of(&own.resources[0]), own.clone())).collect();
            let entry = |(path, document): (&String, &Arc<Document>)| {
                (path.clone(), json!({"serverRelativeURL": document.url()}))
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
            V2::of(&document)
        })
    }
}

impl V2 {
    pub fn of(document: &Value) -> Self {
        Self { json: Prebuilt::json(document), protobuf: Prebuilt::new(V2_PROTOBUF, openapi::v2_protobuf(document)) }
    }

    fn serve(&self, headers: &HeaderMap) -> Result<Response> {
        let chosen = MediaRange::accepted(headers).iter().find_map(|range| match range.media_type() {
            reply::JSON => Some(&self.json),
            V2_PROTOBUF | V2_PROTOBUF_ASKED => Some(&self.protobuf),
            _ => None,
        });
        let refusal =
            || media::not_acceptable(format_args!("/openapi/v2 is served as application/json or {V2_PROTOBUF}"));
        Ok(chosen.ok_or_else(refusal)?.serve(headers))
    }
}

impl Document {
    /// A document of definitions is named by what it is made from, so that the index need not wait for it.
    fn of(version: &[Arc<Resource>]) -> Option<Self> {
        let (resources, first) = (version.to_vec(), &version[0]);
        if first.defined.is_none() {
            let content = v3_document(version)?;
            return Some(Self { resources, hash: content.hash.clone(), content: Some(content).into() });
        }
        let definitions = version.iter().filter_map(|resource| resource.defined.as_ref().map(CrdInfo::digest));
        let form = Digest::of([env!("CARGO_PKG_VERSION"), "/", &first.api_version]);
        Some(Self { resources, hash: Digest::of(definitions.chain([form])).to_string(), content: OnceLock::new() })
    }

    fn url(&self) -> String {
        format!("/openapi/v3/{}?hash={}", path_of(&self.resources[0]), self.hash)
    }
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

fn v3_documents(group: &Group) -> &[Arc<Document>] {
    group.openapi.get_or_init(|| group.versions().filter_map(Document::of).map(Arc::new).collect())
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
pub async fn serve(catalog: &Catalog, path: &str, request: &Authorized) -> Result<Option<Response>> {
    let (cluster, headers, own) = (&request.cluster, request.http.headers(), &catalog.openapi);
    if path == "v2" {
        let local = match own.v2.get() {
            Some(built) => built,
            None => BlockingPool::Work.run(cluster, || own.v2(catalog)).await,
        };
        return aggregation::extend_v2(cluster, local).await.as_deref().unwrap_or(local).serve(headers).map(Some);
    }
    if path == "v3" {
        let answer = || {
            let index = &own.v3(catalog).index;
            aggregation::extend(cluster, Listing::OpenApi, index).as_ref().unwrap_or(index).serve(headers)
        };
        return Ok(Some(list_apis(cluster, own.v3.get().is_some(), answer).await));
    }
    let Some(path) = path.strip_prefix("v3/") else { return Ok(None) };
    let V3 { documents, .. } = list_apis(cluster, own.v3.get().is_some(), || own.v3(catalog)).await;
    let (Some(document), hash) = (documents.get(path), request.info.query.text("hash")) else { return Ok(None) };
    if !hash.is_empty() && hash != document.hash {
        let mut response = reply::with_body(StatusCode::MOVED_PERMANENTLY, reply::TEXT, reply::full(""));
        response.headers_mut().insert(LOCATION, document.url().parse().map_err(Status::internal)?);
        return Ok(Some(response));
    }
    let content = match document.content.get() {
        Some(built) => built,
        None => {
            BlockingPool::Work.run(cluster, || document.content.get_or_init(|| v3_document(&document.resources))).await
        }
    };
    Ok(content.as_ref().map(|own| if hash.is_empty() { own.serve(headers) } else { own.serve_immutable(headers) }))
}
