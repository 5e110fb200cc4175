//! The ownership of a replica count, carried between an object and its `Scale`.

use serde_json::Value;

use super::entries::{self, ManagedFields, ManagedFieldsEntry};
use super::set::FieldSet;

const SCALE_VERSION: &str = "autoscaling/v1";
const SCALE_REPLICAS: &[&str] = &["spec", "replicas"];

/// The `managedFields` of the parent's `Scale`: the owners of the field at `replicas_path`, if it has any.
pub fn to_scale(parent: &Value, replicas_path: &[&str]) -> Option<Value> {
    let owners =
        ManagedFields::of(parent).ok()?.0.into_iter().filter(|(_, entry)| entry.fields.contains(replicas_path));
    let entries = owners.map(|(owner, ManagedFieldsEntry { time, .. })| {
        let entry =
            ManagedFieldsEntry { api_version: SCALE_VERSION.to_owned(), fields: FieldSet::of(SCALE_REPLICAS), time };
        (owner.in_version(SCALE_VERSION), entry)
    });
    ManagedFields(entries.collect()).encode()
}

/// Makes the owners of the written `Scale`'s replicas the owners of the parent's field at `replicas_path`.
pub fn from_scale(parent: &mut Value, scale: &Value, replicas_path: &[&str]) {
    let (Ok(mut managed), Ok(ManagedFields(mut scalers))) = (ManagedFields::of(parent), ManagedFields::of(scale))
    else {
        return;
    };
    let replicas = FieldSet::of(replicas_path);
    scalers.retain(|_, entry| entry.fields.contains(SCALE_REPLICAS));
    for (owner, entry) in managed.0.iter_mut().filter(|(_, entry)| entry.fields.contains(replicas_path)) {
        if scalers.remove(owner).is_none() {
            entry.fields.subtract(&replicas);
        }
    }
    let api_version = parent["apiVersion"].as_str().unwrap_or_default();
    // As in kube-apiserver, an entry made here carries no time, and stands apart from its updater's other fields.
    for owner in scalers.into_keys() {
        let entry = managed.0.entry(owner).or_default();
        api_version.clone_into(&mut entry.api_version);
        entry.fields.add(replicas.clone());
    }
    entries::take_entries(parent);
    managed.write_to(parent);
}
