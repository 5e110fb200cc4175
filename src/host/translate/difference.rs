//! The patch that makes a host object what it should be, and leaves alone what the host has added to it.

use serde_json::{Map, Value, json};

use super::ingress::is_passed_annotation;
use crate::host::isolation::metadata;
use crate::host::kind::Kind;
use crate::host::names;
use crate::unstructured;

/// A JSON merge patch, which applies only to the object with `live`'s UID. `None` if there is nothing to change.
pub fn merge_patch(kind: Kind, live: &Value, wanted: &Value) -> Option<Value> {
    let mut patch = json!({});
    let is_ours = |key: &str| names::is_ours(key) || (kind == Kind::Ingress && is_passed_annotation(key));
    for field in ["metadata.labels", "metadata.annotations"] {
        let passed = metadata::passed(live, field);
        let (wanted, mut live) = (at(wanted, field), at(live, field).as_object().cloned().unwrap_or_default());
        live.retain(|key, _| is_ours(key) || passed.contains(key) || wanted.get(key).is_some());
        if let Some(change) = difference(&live.into(), wanted).filter(|change| !change.is_null()) {
            unstructured::put(&mut patch, field, change);
        }
    }
    // The host may fill in a default for these, which stays until the tenant says otherwise.
    let chosen =
        ["spec.ingressClassName", "spec.loadBalancerClass"].into_iter().filter(|field| !at(wanted, field).is_null());
    for field in kind.owned().iter().copied().chain(chosen) {
        if let Some(change) = difference(at(live, field), at(wanted, field)) {
            unstructured::put(&mut patch, field, change);
        }
    }
    (patch != json!({})).then(|| {
        unstructured::copy(&mut patch, "metadata.uid", live);
        patch
    })
}

/// The merge patch that turns one value into the other.
pub fn difference(live: &Value, wanted: &Value) -> Option<Value> {
    let (Value::Object(live), Value::Object(wanted)) = (live, wanted) else {
        return (live != wanted).then(|| wanted.clone());
    };
    let removed = live.keys().filter(|key| !wanted.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = wanted
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), difference(live.get(key).unwrap_or(&Value::Null), value)?)));
    Some(removed.chain(changed).collect::<Map<_, _>>()).filter(|patch| !patch.is_empty()).map(Value::from)
}

fn at<'a>(object: &'a Value, field: &str) -> &'a Value {
    unstructured::get(object, field).unwrap_or(&Value::Null)
}
