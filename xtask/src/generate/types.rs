//! The table of types, which joins the server's OpenAPI markers with its Go struct definitions.
//! `crates/kubernetes/src/schema/types/table.rs` reads it and describes the format.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use lodger_harness::Client;
use serde_json::Value;

use super::go_types::{Binary, GoType, Kind};
use super::{comma_separated, items, openapi, text};

/// Sent on request, but absent from OpenAPI.
const UNPUBLISHED: [&str; 2] = ["PartialObjectMetadata", "PartialObjectMetadataList"];

const FIELD_MARKERS: [(&str, &str); 4] = [
    ("list", "x-kubernetes-list-type"),
    ("map", "x-kubernetes-map-type"),
    ("patch", "x-kubernetes-patch-strategy"),
    ("mergeKey", "x-kubernetes-patch-merge-key"),
];

pub fn table(schemas: &BTreeMap<String, Value>, binary: &Binary) -> Result<String> {
    let mut table = String::new();
    for (name, schema) in schemas {
        table += &type_line(name, schema);
        // A type without properties has a JSON form of its own, which the reader knows by name.
        if let Some(properties) = schema["properties"].as_object() {
            let lines = field_lines(binary, binary.find_struct(name)?, schema, "").context(name.clone())?;
            ensure!(lines.len() == properties.len(), "{name}: OpenAPI and the binary list different fields");
            table.extend(lines);
        }
    }
    for kind in UNPUBLISHED {
        let name = format!("io.k8s.apimachinery.pkg.apis.meta.v1.{kind}");
        table += &format!("{name}\tkinds=meta.k8s.io/v1/{kind},meta.k8s.io/v1beta1/{kind}\n");
        table.extend(field_lines(binary, binary.find_struct(&name)?, &Value::Null, "")?);
    }
    Ok(table)
}

pub fn published(server: &Client, group_versions: &[String]) -> BTreeMap<String, Value> {
    let mut schemas = BTreeMap::new();
    for group_version in group_versions {
        let document = openapi(server, group_version);
        for (name, schema) in document["components"]["schemas"].as_object().into_iter().flatten() {
            // The first wins: the core group's document has the longest list of kinds for the shared types.
            schemas.entry(name.clone()).or_insert_with(|| schema.clone());
        }
    }
    schemas
}

/// A macro call that names the `k8s-openapi` struct of each kind. Lists and watch events are generic there.
pub fn rust_kinds(schemas: &BTreeMap<String, Value>) -> String {
    let kinds = schemas.iter().filter(|(name, schema)| {
        let is_generic = schema["properties"].get("items").is_some() || name.ends_with(".WatchEvent");
        schema.get("x-kubernetes-group-version-kind").is_some() && !is_generic
    });
    let paths = kinds.map(|(name, _)| name.replace("io.k8s", "k8s_openapi").replace('.', "::").replace('-', "_"));
    format!("kinds![\n{}]\n", paths.map(|path| format!("    {path},\n")).collect::<String>())
}

fn type_line(name: &str, schema: &Value) -> String {
    let mut line = name.to_owned();
    let kinds = items(&schema["x-kubernetes-group-version-kind"]).iter();
    let kinds: Vec<_> = kinds.map(|kind| ["group", "version", "kind"].map(|key| text(&kind[key])).join("/")).collect();
    attribute(&mut line, "kinds", &kinds.join(","));
    attribute(&mut line, "map", text(&schema["x-kubernetes-map-type"]));
    attribute(&mut line, "required", &comma_separated(&schema["required"]));
    attribute(&mut line, "unions", &json(schema.get("x-kubernetes-unions")));
    line + "\n"
}

/// A line for each JSON field of a struct. `outer` holds the protobuf numbers of the structs that inline this one.
fn field_lines(binary: &Binary, ty: GoType, schema: &Value, outer: &str) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for field in binary.fields(ty)? {
        let json_tag = field.tag("json");
        // TypeMeta has no number: in protobuf it travels in the envelope.
        let number = match field.tag("protobuf").get(1) {
            _ if field.name == "TypeMeta" || outer == "-" => "-".to_owned(),
            Some(number) => format!("{outer}{number}"),
            None => bail!("{} has no protobuf number", field.name),
        };
        match json_tag.as_slice() {
            [] => bail!("{} has no JSON name", field.name),
            ["", ..] => {
                let outer = if number == "-" { number } else { number + "." };
                lines.extend(field_lines(binary, field.ty, schema, &outer)?);
            }
            [name, options @ ..] => {
                let expression = type_expression(binary, field.ty)?;
                let mut line = format!("\t{name}\t{expression}\t{number}");
                attribute(&mut line, "go", &own_name(binary.display_name(field.ty)?, &expression));
                for option in options.iter().filter(|option| option.starts_with("omit")) {
                    line += &format!("\t{option}");
                }
                lines.push(line + &markers(&schema["properties"][name]) + "\n");
            }
        }
    }
    Ok(lines)
}

fn markers(property: &Value) -> String {
    let mut line = String::new();
    for (key, marker) in FIELD_MARKERS {
        attribute(&mut line, key, text(&property[marker]));
    }
    attribute(&mut line, "keys", &comma_separated(&property["x-kubernetes-list-map-keys"]));
    attribute(&mut line, "default", &json(property.get("default")));
    let holders = [property, &property["items"], &property["additionalProperties"]];
    attribute(&mut line, "enum", &json(holders.into_iter().find_map(|holder| holder.get("enum"))));
    line
}

fn type_expression(binary: &Binary, ty: GoType) -> Result<String> {
    Ok(match binary.kind(ty)? {
        Kind::Basic(name) => name.to_owned(),
        Kind::Struct => binary.struct_name(ty)?,
        Kind::Pointer(target) => format!("*{}", type_expression(binary, target)?),
        Kind::Map(value) => format!("{{}}{}", type_expression(binary, value)?),
        Kind::Slice { element, named } => match type_expression(binary, element)?.as_str() {
            "byte" => "bytes".to_owned(),
            "string" if named => "strings".to_owned(),
            element => format!("[]{element}"),
        },
    })
}

/// The Go name of a type, or nothing if it follows from the type's expression.
fn own_name(go_name: String, expression: &str) -> String {
    let last = |text: &str| text.rsplit('.').next().unwrap_or_default().to_owned();
    if go_name.contains('.') && (last(&go_name) != last(expression)) { go_name } else { String::new() }
}

fn attribute(line: &mut String, key: &str, value: &str) {
    if !value.is_empty() {
        *line += &format!("\t{key}={value}");
    }
}

fn json(value: Option<&Value>) -> String {
    value.map(Value::to_string).unwrap_or_default()
}
