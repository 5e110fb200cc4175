//! Reading an object into its typed view.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::Value;

use super::defaults;

/// Stands in for a time that a view cannot do without and an object lacks. Kubernetes takes it for no time, too.
pub const NO_TIME: Timestamp = Timestamp::constant(-62_135_596_800, 0);

pub fn view<View: DeserializeOwned>(object: &Value) -> serde_json::Result<View> {
    without_managed_fields(object).or_else(|_| without_managed_fields(&with_condition_times(object)))
}

/// `managedFields` is often the larger part of an object, and no kind reads it.
fn without_managed_fields<View: DeserializeOwned>(object: &Value) -> serde_json::Result<View> {
    let fields = |value| Value::as_object(value).into_iter().flatten();
    let metadata = object.get("metadata").into_iter().flat_map(fields).filter(|(name, _)| *name != "managedFields");
    let metadata: Value = metadata.map(|(name, value)| (name.clone(), value.clone())).collect();
    let fields =
        fields(object).map(|(name, value)| (name.as_str(), if name == "metadata" { &metadata } else { value }));
    View::deserialize(MapDeserializer::new(fields.collect::<Vec<_>>().into_iter()))
}

fn with_condition_times(object: &Value) -> Value {
    let mut object = object.clone();
    for list in ["status.conditions", "status.devices.conditions"] {
        defaults::walk(&mut object, list, &mut |item| defaults::set(item, "lastTransitionTime", NO_TIME.to_string()));
    }
    object
}
