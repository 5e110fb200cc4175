//! The annotation of client-side apply, which lets kubectl move to server-side apply and back.

use serde_json::{Map, Value};

use super::changes::Changes;
use super::check::check;
use super::parts::claimed;
use super::set::FieldSet;
use crate::schema::patch::go;
use crate::schema::types::Type;

/// The only manager for which the annotation counts.
pub const KUBECTL: &str = "kubectl";
const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MOST_ANNOTATION_BYTES: usize = 256 << 10;

/// The fields that still have the values which client-side apply gave them. kubectl may take those from anyone.
pub fn undisturbed_fields(ty: &Type, live: &Value, api_version: &str) -> Option<FieldSet> {
    let applied: Value = serde_json::from_str(live["metadata"]["annotations"][ANNOTATION].as_str()?).ok()?;
    (applied["apiVersion"] == api_version && check(ty, &applied).is_ok()).then(|| {
        let changes = Changes::between(ty, &applied, live);
        claimed(ty, &applied).without(&changes.set).without(&changes.removed)
    })
}

/// Sets the annotation to `config`, if the object has it. It is dropped when it no longer fits.
pub fn refresh(object: &mut Value, mut config: Value) {
    let Some(annotations) = annotations_of(object) else { return };
    if annotations.get(ANNOTATION).and_then(Value::as_str).is_none_or(str::is_empty) {
        return;
    }
    if let Some(applied) = annotations_of(&mut config) {
        applied.remove(ANNOTATION);
    }
    annotations.insert(ANNOTATION.to_owned(), Value::String(go::json(&config) + "\n"));
    let bytes: usize = annotations.iter().map(|(name, text)| name.len() + text.as_str().map_or(0, str::len)).sum();
    if bytes > MOST_ANNOTATION_BYTES {
        annotations.remove(ANNOTATION);
    }
}

fn annotations_of(object: &mut Value) -> Option<&mut Map<String, Value>> {
    object.pointer_mut("/metadata/annotations")?.as_object_mut()
}
