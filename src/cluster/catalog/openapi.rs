//! Builds a catalog's OpenAPI documents on first use: v2 once a catalog, and v3 once a group version.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::ServedGroup;
use super::discovery::path_of;
use crate::cluster::interner::Digest;
use crate::cluster::resource::CrdInfo;
use crate::cluster::{Catalog, Resource};
use crate::protocol::prebuilt::Prebuilt;
use crate::schema::openapi::{self, CustomResource};

pub const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

#[derive(Default)]
pub struct OpenApi {
    pub v3: OnceLock<V3>,
    pub v2: OnceLock<V2>,
}

pub struct V3 {
    pub index: Prebuilt,
    pub documents: BTreeMap<String, Arc<V3Document>>,
}

/// The version 3 document of one group version.
pub struct V3Document {
    pub resources: Vec<Arc<Resource>>,
    pub hash: String,
    pub content: OnceLock<Option<Prebuilt>>,
}

pub struct V2 {
    pub json: Prebuilt,
    pub protobuf: Prebuilt,
}

impl OpenApi {
    pub fn prebuild(&self, catalog: &Catalog) {
        self.v3(catalog);
        self.v2(catalog);
    }

    pub fn v3(&self, catalog: &Catalog) -> &V3 {
        self.v3.get_or_init(|| {
            let documents = catalog.groups().iter().flat_map(|group| v3_documents(group));
            let documents: BTreeMap<_, _> = documents.map(|own| (path_of(&own.resources[0]), own.clone())).collect();
            let entry = |(path, document): (&String, &Arc<V3Document>)| {
                (path.clone(), json!({"serverRelativeURL": document.url()}))
            };
            V3 {
                index: Prebuilt::json(&json!({"paths": documents.iter().map(entry).collect::<Map<_, _>>()})),
                documents,
            }
        })
    }

    pub fn v2(&self, catalog: &Catalog) -> &V2 {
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
}

impl V3Document {
    /// For CRDs, the hash is computed from the definitions, so that the index need not wait for the document to be
    /// built.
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

    pub fn url(&self) -> String {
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

fn v3_documents(group: &ServedGroup) -> &[Arc<V3Document>] {
    group.openapi.get_or_init(|| group.versions().filter_map(V3Document::of).map(Arc::new).collect())
}

pub fn v3_document(version: &[Arc<Resource>]) -> Option<Prebuilt> {
    static BUILTIN: LazyLock<Mutex<HashMap<String, Option<Prebuilt>>>> = LazyLock::new(Mutex::default);
    let Resource { group, version: name, api_version, custom_schema, .. } = &*version[0];
    if custom_schema.is_some() {
        return Some(Prebuilt::json(&openapi::custom_v3(group, name, &custom(version))));
    }
    let build = || openapi::builtin_v3(group, name).map(|document: Value| Prebuilt::json(&document));
    BUILTIN.lock().entry(api_version.clone()).or_insert_with(build).clone()
}
