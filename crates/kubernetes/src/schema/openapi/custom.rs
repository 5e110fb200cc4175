//! The published schemas of custom resources.

use serde_json::{Map, Value, json};

use super::definitions::group_version_kind;
use super::routes::DescribedApi;
use super::{CustomResource, Dialect, META, descriptions};

const PRESERVES_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const OBJECT_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

pub fn definitions(api: DescribedApi, resources: &[CustomResource], dialect: Dialect) -> Map<String, Value> {
    resources.iter().flat_map(|resource| definitions_of(api, resource, resource.schema.clone(), dialect)).collect()
}

/// The definitions of a resource's objects and of its lists. `schema` is used in place of the resource's own.
pub fn definitions_of(
    api: DescribedApi,
    resource: &CustomResource,
    schema: Value,
    dialect: Dialect,
) -> [(String, Value); 2] {
    let kind = resource.info.kind.as_str();
    let schemas = [(kind, root(schema, dialect)), (resource.list_kind, list(&api.custom_name(kind), dialect))];
    schemas.map(|(kind, mut schema)| {
        schema["x-kubernetes-group-version-kind"] = json!([group_version_kind(api.group, api.version, kind)]);
        (api.custom_name(kind), schema)
    })
}

fn root(mut schema: Value, dialect: Dialect) -> Value {
    // Clients that validate by version 2 refuse every field that is not listed, unless none is.
    if !schema.is_object() || (dialect == Dialect::V2 && schema[PRESERVES_UNKNOWN] == true) {
        return json!({"type": "object"});
    }
    publish(&mut schema, dialect);
    add_object_fields(&mut schema, "ObjectMeta", descriptions::of_object_field, dialect);
    schema
}

fn list(item: &str, dialect: Dialect) -> Value {
    let items =
        json!({"type": "array", "items": dialect.reference(item), "description": descriptions::of_list_field("items")});
    let mut schema = json!({"type": "object", "required": ["items"], "properties": {"items": items}});
    add_object_fields(&mut schema, "ListMeta", descriptions::of_list_field, dialect);
    schema
}

/// `schema` must be an object.
fn add_object_fields(schema: &mut Value, metadata: &str, describe: fn(&str) -> &'static str, dialect: Dialect) {
    if !schema["properties"].is_object() {
        schema["properties"] = json!({});
    }
    for name in OBJECT_FIELDS {
        let mut field = if name == "metadata" {
            dialect.reference(&format!("{META}.{metadata}"))
        } else {
            json!({"type": "string"})
        };
        dialect.annotate(&mut field, "description", describe(name));
        schema["properties"][name] = field;
    }
}

fn publish(schema: &mut Value, dialect: Dialect) {
    let Value::Object(keywords) = schema else { return };
    keywords.retain(|keyword, _| keyword != "example" && keyword != "externalDocs");
    match dialect {
        Dialect::V2 => restrict_to_v2(keywords),
        Dialect::V3 => spell_out_int_or_string(keywords),
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                properties.values_mut().for_each(|child| publish(child, dialect))
            }
            ("items" | "additionalProperties", child) => publish(child, dialect),
            _ => {}
        }
    }
    let lists_fields = dialect == Dialect::V3 || schema[PRESERVES_UNKNOWN] != true;
    if schema["x-kubernetes-embedded-resource"] == true && lists_fields {
        add_object_fields(schema, "ObjectMeta", descriptions::of_object_field, dialect);
        let mut required = schema["required"].as_array().cloned().unwrap_or_default();
        let missing: Vec<_> =
            ["kind", "apiVersion"].map(Value::from).into_iter().filter(|name| !required.contains(name)).collect();
        required.extend(missing);
        schema["required"] = required.into();
    }
}

/// Drops whatever would make a client that validates by version 2 refuse a valid object.
fn restrict_to_v2(keywords: &mut Map<String, Value>) {
    let is_set = |keyword| keywords.get(keyword).is_some_and(|value| *value == true);
    let is_free = is_set("nullable") || is_set(PRESERVES_UNKNOWN);
    let member = |keyword| keywords.get(keyword).unwrap_or(&Value::Null);
    let may_be_null = |name: &str| {
        [&member("properties")[name], member("additionalProperties")].iter().any(|child| child["nullable"] == true)
    };
    let required = member("required").as_array().into_iter().flatten().filter_map(Value::as_str);
    let required: Vec<Value> = required.filter(|name| !may_be_null(name)).map(Value::from).collect();

    keywords.retain(|keyword, _| match keyword.as_str() {
        "allOf" | "anyOf" | "oneOf" | "not" | "nullable" | "default" | "required" => false,
        "type" | "items" | "properties" => !is_free,
        _ => true,
    });
    if !required.is_empty() {
        keywords.insert("required".to_owned(), required.into());
    }
}

fn spell_out_int_or_string(keywords: &mut Map<String, Value>) {
    if keywords.get("x-kubernetes-int-or-string") != Some(&Value::Bool(true)) {
        return;
    }
    let either = json!([{"type": "integer"}, {"type": "string"}]);
    let mut all_of = keywords.get("allOf").and_then(Value::as_array).cloned().unwrap_or_default();
    if all_of.first().is_some_and(|first| first["anyOf"] == either) {
        return;
    }
    if *keywords.entry("anyOf").or_insert_with(|| either.clone()) != either {
        all_of.insert(0, json!({"anyOf": either}));
        keywords.insert("allOf".to_owned(), all_of.into());
    }
}
