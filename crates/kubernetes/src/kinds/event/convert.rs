//! An Event's two forms, which differ in the names of fields and in which empty ones they leave out.

use serde_json::Value;

use crate::unstructured;

/// Each field's name in core `v1`, and in `events.k8s.io/v1`.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
];

/// From `events.k8s.io/v1`.
pub fn to_core(event: Value) -> Value {
    let mut event = renamed(event, "v1", RENAMED.map(|(core, events)| (events, core)));
    unstructured::set(&mut event, "reportingComponent", "");
    unstructured::set(&mut event, "reportingInstance", "");
    remove_if_zero(&mut event, "series.count");
    event
}

/// To `events.k8s.io/v1`.
pub fn from_core(event: Value) -> Value {
    let mut event = renamed(event, "events.k8s.io/v1", RENAMED);
    remove_if_zero(&mut event, "reportingController");
    remove_if_zero(&mut event, "reportingInstance");
    unstructured::walk(&mut event, "series", &mut |series| unstructured::set(series, "count", 0));
    event
}

fn renamed(mut event: Value, api_version: &str, names: [(&str, &str); 7]) -> Value {
    for (from, to) in names {
        if let Some(value) = unstructured::remove(&mut event, from) {
            unstructured::put(&mut event, to, value);
        }
    }
    if let Some(field) = event.get_mut("apiVersion") {
        *field = api_version.into();
    }
    event
}

fn remove_if_zero(event: &mut Value, path: &str) {
    if unstructured::get(event, path).is_some_and(unstructured::is_zero) {
        unstructured::remove(event, path);
    }
}
