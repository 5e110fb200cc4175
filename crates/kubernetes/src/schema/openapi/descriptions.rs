//! The documentation of built-in types and fields, which `k8s-openapi` carries.

use std::collections::HashMap;
use std::sync::LazyLock;

use schemars::SchemaGenerator;
use serde_json::Value;

use super::META;

/// By `type` and by `type/field`.
static DESCRIPTIONS: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let mut generator = SchemaGenerator::default();
    macro_rules! kinds {
        ($($kind:ty,)*) => {{ $(generator.subschema_for::<$kind>();)* }};
    }
    include!("../generated/kinds.rs");
    generator.subschema_for::<k8s_openapi::apimachinery::pkg::apis::meta::v1::Patch>();

    let mut descriptions = HashMap::new();
    for (name, schema) in generator.definitions() {
        let fields = schema["properties"].as_object().into_iter().flatten();
        for (key, described) in
            fields.map(|(field, schema)| (format!("{name}/{field}"), schema)).chain([(name.clone(), schema)])
        {
            if let Value::String(description) = &described["description"] {
                descriptions.insert(key, description.clone());
            }
        }
    }
    descriptions
});

pub fn of_type(name: &str) -> Option<&'static str> {
    DESCRIPTIONS.get(name).map(String::as_str)
}

pub fn of_field(owner: &str, field: &str) -> Option<&'static str> {
    of_type(&format!("{owner}/{field}"))
}

/// `apiVersion`, `kind` or `metadata` of an object that has no documentation of its own.
pub fn of_object_field(field: &str) -> &'static str {
    of_field("io.k8s.api.core.v1.ConfigMap", field).unwrap_or_default()
}

/// A field of a list of objects, none of which has documentation of its own.
pub fn of_list_field(field: &str) -> &'static str {
    of_field(&format!("{META}.Status"), field).unwrap_or("The objects in the list.")
}
