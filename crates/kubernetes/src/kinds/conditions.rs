//! Reading and writing `status.conditions`.

use jiff::Timestamp;
use serde_json::Value;

use crate::unstructured;

const CONDITIONS: &str = "status.conditions";

pub fn find<'a>(object: &'a Value, condition_type: &str) -> Option<&'a Value> {
    unstructured::get(object, CONDITIONS)?.as_array()?.iter().find(|condition| condition["type"] == condition_type)
}

pub fn is_true(object: &Value, condition_type: &str) -> bool {
    find(object, condition_type).is_some_and(|condition| condition["status"] == "True")
}

/// Adds a condition or replaces that of its type. `lastTransitionTime` moves only when the status does.
pub fn set(object: &mut Value, mut condition: Value, now: Timestamp) {
    let before =
        find(object, unstructured::text(&condition, "type")).filter(|before| before["status"] == condition["status"]);
    let since = before.and_then(|before| before.get("lastTransitionTime")).cloned();
    unstructured::put(&mut condition, "lastTransitionTime", since.unwrap_or_else(|| unstructured::timestamp(now)));
    let existing = unstructured::each(object, CONDITIONS).find(|own| own["type"] == condition["type"]);
    match existing {
        Some(own) => *own = condition,
        None => unstructured::push(object, CONDITIONS, condition),
    }
}
