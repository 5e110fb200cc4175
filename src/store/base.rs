//! The default objects that a tenant starts with, held once for all tenants.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use compact_str::CompactString;
use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::object::{Key, Meta, Object, Revision, find};

// Placeholders in a shared object. Each tenant sees its own value in their place, which has the same length.
const UID_MARK: &str = "00000000-0000-0000-0000-000000000000";
const TIME_MARK: &str = "1970-01-01T00:00:00Z";

/// A fixed set of objects.
#[derive(Default)]
pub struct Layer(HashMap<CompactString, BTreeMap<CompactString, Arc<Object>>>);

impl Layer {
    pub fn insert(&mut self, key: Key, mut object: Value) -> serde_json::Result<()> {
        object["metadata"]["uid"] = json!(UID_MARK);
        object["metadata"]["creationTimestamp"] = json!(TIME_MARK);
        let object = Object::draft(key.clone(), &object)?.into_revision(Revision::BASE);
        self.0.entry(key.resource).or_default().insert(key.path, Arc::new(object));
        Ok(())
    }
}

/// The layers of default objects that lie under one tenant's own objects.
pub struct Base {
    tenant: Uuid,
    created: String,
    layers: Vec<Arc<Layer>>,
}

impl Base {
    pub fn new(tenant: Uuid, created: Timestamp, layers: Vec<Arc<Layer>>) -> Self {
        Self { tenant, created: created.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(), layers }
    }

    pub(super) fn tenant(&self) -> Uuid {
        self.tenant
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.collections(&key.resource).find_map(|objects| objects.get(&key.path))
    }

    pub(super) fn collections(&self, resource: &str) -> impl Iterator<Item = &BTreeMap<CompactString, Arc<Object>>> {
        self.layers.iter().filter_map(move |layer| layer.0.get(resource))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.layers.iter().flat_map(|layer| layer.0.values()).flat_map(BTreeMap::values).map(|object| object.key())
    }

    pub(super) fn uid_of(&self, default: &Key) -> Uuid {
        Uuid::new_v5(&self.tenant, default.to_string().as_bytes())
    }

    /// This tenant's copy of a shared object. Its UID is the same every time.
    pub(super) fn stamp(&self, shared: &Object) -> Arc<Object> {
        let uid = self.uid_of(shared.key()).to_string();
        let mut json = shared.json().to_vec();
        for (mark, own) in [(UID_MARK, &uid), (TIME_MARK, &self.created)] {
            if let Some(at) = find(&json, mark.as_bytes()) {
                json.splice(at..at + mark.len(), own.bytes());
            }
        }
        Arc::new(shared.with_json(json.into(), Meta { uid: uid.into(), ..shared.meta().clone() }, Revision::BASE))
    }
}
