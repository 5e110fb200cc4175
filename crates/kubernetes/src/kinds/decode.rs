//! Reading an object into its typed view.

use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::Value;

/// Leaves out `managedFields`, which is often the larger part of an object, and which no kind reads.
pub fn view<View: DeserializeOwned>(object: &Value) -> serde_json::Result<View> {
    let fields = |value| Value::as_object(value).into_iter().flatten();
    let metadata = object.get("metadata").into_iter().flat_map(fields).filter(|(name, _)| *name != "managedFields");
    let metadata: Value = metadata.map(|(name, value)| (name.clone(), value.clone())).collect();
    let fields =
        fields(object).map(|(name, value)| (name.as_str(), if name == "metadata" { &metadata } else { value }));
    View::deserialize(MapDeserializer::new(fields.collect::<Vec<_>>().into_iter()))
}
