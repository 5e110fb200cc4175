//! Parses and applies a Tenant's `spec.manifests`, and then replaces large ones with their hash.

use std::sync::Arc;

use serde_json::Value;

use super::object::ADMIN;
use super::readiness;
use crate::api::{Client, Origin};
use crate::cluster::Cluster;
use crate::cluster::interner::Digest;
use crate::protocol::body::MAX_BODY_BYTES;
use crate::schema::decode;
use crate::status::{Result, Status};
use crate::unstructured;
use crate::user::{self, User};

/// Holds the SHA-256 of the manifests that have been applied.
pub const APPLIED_FIELD: &str = "status.appliedManifests";
/// Manifests whose JSON is no longer stay in the Tenant, where tools that compare it with a file expect them.
pub const MOST_KEPT_BYTES: usize = 4096;
const FIELD: &str = "spec.manifests";

/// Removes large manifests that have been applied from a Tenant that is being updated, so that lists of Tenants stay small.
/// The same ones may be sent again, by whoever keeps the Tenant in a file. Others are left for validation to refuse.
pub fn drop_applied(tenant: &mut Value, old: &Value) {
    let hash = |tenant: &Value| {
        let json = unstructured::get(tenant, FIELD)?.to_string();
        (json.len() > MOST_KEPT_BYTES).then(|| Digest::of([json]).to_string())
    };
    unstructured::copy(tenant, APPLIED_FIELD, old);
    if readiness::is_unprepared(tenant) {
        return;
    }
    hash(old).into_iter().for_each(|applied| unstructured::put(tenant, APPLIED_FIELD, applied));
    if hash(tenant).is_some_and(|sent| sent == unstructured::text(tenant, APPLIED_FIELD)) {
        unstructured::remove(tenant, FIELD);
    }
}

/// The objects in a text of YAML or JSON documents, with Lists unpacked.
pub fn objects_in(text: &[u8]) -> Result<Vec<Value>, String> {
    let mut objects = Vec::new();
    for document in decode::yaml_stream(text).map_err(|error| error.to_string())? {
        if let Some(duplicate) = document.duplicates.first() {
            return Err(duplicate.clone());
        }
        match document.value {
            mut list if list["kind"] == "List" => {
                objects.extend(unstructured::each(&mut list, "items").map(Value::take))
            }
            object => objects.push(object),
        }
    }
    for (at, object) in objects.iter().enumerate() {
        let mut required = ["apiVersion", "kind", "metadata.name"].into_iter();
        if let Some(field) = required.find(|field| unstructured::text(object, field).is_empty()) {
            return Err(format!("object {} has no {field}", at + 1));
        }
    }
    Ok(objects)
}

/// The objects of all texts, or the index of an invalid text and its error.
pub fn objects_of(texts: &[String]) -> Result<Vec<Value>, (usize, String)> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    for (at, text) in texts.iter().enumerate() {
        let objects = objects_in(text.as_bytes()).map_err(|fault| (at, fault))?;
        bytes += objects.iter().map(|object| object.to_string().len()).sum::<usize>();
        if bytes > MAX_BODY_BYTES {
            return Err((at, format!("with their aliases spelled out, the manifests exceed {MAX_BODY_BYTES} bytes")));
        }
        all.extend(objects);
    }
    Ok(all)
}

/// Applies the manifests as the tenant's administrator. An object that fails is tried again after the others, as it may
/// need a namespace or a CRD that comes later.
pub async fn apply(cluster: &Arc<Cluster>, texts: &[String]) -> Result<()> {
    let mut left = objects_of(texts).map_err(|(_, fault)| Status::bad_request(fault))?;
    let administrator = Arc::new(User::authenticated(ADMIN, [user::MASTERS.to_owned()]));
    let client = Client::new(cluster, "lodger", Origin::Tenant).acting_as(administrator);
    loop {
        let (tried, mut first_refusal) = (left.len(), None);
        for object in std::mem::take(&mut left) {
            if let Err(status) = client.apply(object.clone()).await {
                let [kind, name] = ["kind", "metadata.name"].map(|field| unstructured::text(&object, field));
                first_refusal.get_or_insert(status.of(format_args!("{kind} {name:?}")));
                left.push(object);
            }
        }
        match first_refusal {
            Some(_) if left.len() < tried => {}
            outcome => return outcome.map_or(Ok(()), Err),
        }
    }
}
