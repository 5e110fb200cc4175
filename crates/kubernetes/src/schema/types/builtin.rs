//! Builds the built-in types from the generated table, once.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::table::{Entry, INDEXES, Line, TYPES};
use super::{Encoding, Field, List, ListKey, ListKind, Node, Opaque, PatchStrategy, Scalar, Struct, Type};

static STRUCTS: LazyLock<Vec<Struct>> = LazyLock::new(|| TYPES.iter().map(structure).collect());

static ROOTS: LazyLock<Vec<Type>> = LazyLock::new(|| TYPES.iter().map(|entry| parse(entry.head.name())).collect());

static KINDS: LazyLock<HashMap<(&str, &str, &str), usize>> = LazyLock::new(|| {
    TYPES.iter().enumerate().flat_map(|(index, entry)| entry.head.kinds().map(move |kind| (kind, index))).collect()
});

pub fn by_kind(group: &str, version: &str, kind: &str) -> Option<&'static Type> {
    // Clients send DeleteOptions under the group version of whatever they delete, custom resources included.
    let (group, version) = match (group, kind) {
        (_, "DeleteOptions") | ("meta.k8s.io", "Status") => ("", "v1"),
        _ => (group, version),
    };
    ROOTS.get(*KINDS.get(&(group, version, kind))?)
}

pub fn by_name(name: &str) -> Option<&'static Type> {
    ROOTS.get(*INDEXES.get(name)?)
}

pub fn by_index(index: usize) -> &'static Struct {
    &STRUCTS[index]
}

fn structure(entry: &Entry) -> Struct {
    let mut fields: Vec<_> = entry.rows.iter().map(|row| field(entry.head, *row)).collect();
    fields.sort_by(|a, b| a.name.cmp(&b.name));
    Struct { name: entry.head.name(), fields, preserves_unknown: false }
}

fn field(owner: Line, row: Line) -> Field {
    let expression = row.column(1);
    let mut ty = parse(expression.trim_start_matches('*'));
    let patched_by = |strategy| row.list("patch").any(|listed| listed == strategy);
    ty.patch_strategy = PatchStrategy {
        merge: patched_by("merge"),
        retain_keys: patched_by("retainKeys"),
        replace: patched_by("replace"),
    };
    ty.merge_key = row.get("mergeKey");
    ty.default = row.json("default").map(Arc::new);
    ty.atomic = row.get("map").map_or(ty.atomic, |map_type| map_type == "atomic");
    if let Node::List(list) = &mut ty.node {
        list.kind = list_kind(row, ty.patch_strategy, &list.item);
    }
    Field {
        name: row.name().to_owned(),
        ty,
        required: owner.list("required").any(|name| name == row.name()),
        encoding: Box::leak(Box::new(Encoding {
            pointer: expression.starts_with('*'),
            omit_empty: row.has("omitempty"),
            go_type: row.get("go"),
            omit_zero: row.has("omitzero"),
            numbers: row.column(2).split('.').filter_map(|number| number.parse().ok()).collect(),
        })),
    }
}

/// Where a list has no list type, its patch strategy decides.
fn list_kind(row: Line, strategy: PatchStrategy, item: &Type) -> ListKind {
    let key = |name: &str| {
        let rows = if let Node::Builtin(index) = item.node { TYPES[index].rows.as_slice() } else { &[] };
        let default = rows.iter().find(|row| row.name() == name).and_then(|row| row.json("default"));
        ListKey { name: name.to_owned(), default }
    };
    match (row.get("list"), row.get("mergeKey")) {
        (Some("map"), _) => ListKind::Map(row.list("keys").map(key).collect()),
        (Some("set"), _) => ListKind::Set,
        (None, Some(merge_key)) if strategy.merge => ListKind::Map(vec![key(merge_key)]),
        (None, None) if strategy.merge => ListKind::Set,
        _ => ListKind::Atomic,
    }
}

fn parse(expression: &str) -> Type {
    let list = |item, wrapped| Type::new(Node::List(Box::new(List { item, kind: ListKind::Atomic, wrapped })));
    if let Some(item) = expression.strip_prefix("[]") {
        return list(parse(item), false);
    }
    if let Some(value) = expression.strip_prefix("{}") {
        return Type::new(Node::Map(Box::new(parse(value))));
    }
    Type::new(match expression.rsplit('.').next().unwrap_or_default() {
        "strings" => return list(parse("string"), true),
        "string" => Node::Scalar(Scalar::String),
        "bool" => Node::Scalar(Scalar::Bool),
        "int32" => Node::Scalar(Scalar::Int32),
        "int64" => Node::Scalar(Scalar::Int64),
        "double" => Node::Scalar(Scalar::Double),
        "bytes" => Node::Scalar(Scalar::Bytes),
        "Time" => Node::Scalar(Scalar::Time),
        "MicroTime" => Node::Scalar(Scalar::MicroTime),
        "Quantity" => Node::Scalar(Scalar::Quantity),
        "IntOrString" => Node::Scalar(Scalar::IntOrString),
        "RawExtension" => return Type { atomic: true, ..Type::new(Node::Untyped(Opaque::Json)) },
        "JSON" | "FieldsV1" => Node::Untyped(Opaque::Json),
        "JSONSchemaPropsOrArray" => Node::Untyped(Opaque::SchemaOrSchemas),
        "JSONSchemaPropsOrBool" => Node::Untyped(Opaque::SchemaOrBool),
        "JSONSchemaPropsOrStringArray" => Node::Untyped(Opaque::SchemaOrStrings),
        _ => {
            let index = INDEXES[expression];
            return Type { atomic: TYPES[index].head.get("map") == Some("atomic"), ..Type::new(Node::Builtin(index)) };
        }
    })
}
