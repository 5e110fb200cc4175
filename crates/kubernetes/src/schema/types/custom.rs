//! Turns the `openAPIV3Schema` of a custom resource into a [`Type`].

use serde_json::Value;

use super::{Encoding, Field, List, ListKey, ListKind, Node, Opaque, Scalar, Struct, Type, builtin};

const OBJECT_META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta";

pub fn root(schema: &Value) -> Type {
    Type { atomic: is_atomic(schema), ..Type::new(resource(schema)) }
}

fn convert(schema: &Value) -> Type {
    Type {
        atomic: is_atomic(schema),
        nullable: schema["nullable"] == true,
        default: schema.get("default").cloned(),
        ..Type::new(node(schema))
    }
}

fn is_atomic(schema: &Value) -> bool {
    schema["x-kubernetes-map-type"] == "atomic"
}

fn preserves_unknown(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true
}

fn elements(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn node(schema: &Value) -> Node {
    match schema["type"].as_str() {
        _ if schema["x-kubernetes-embedded-resource"] == true => resource(schema),
        _ if schema["x-kubernetes-int-or-string"] == true => Node::Scalar(Scalar::IntOrString),
        Some("string") => Node::Scalar(Scalar::String),
        Some("boolean") => Node::Scalar(Scalar::Bool),
        Some("integer") => Node::Scalar(Scalar::Int64),
        Some("number") => Node::Scalar(Scalar::Double),
        Some("array") => Node::List(Box::new(list(schema))),
        _ if schema["properties"].as_object().is_some_and(|properties| !properties.is_empty()) => {
            Node::Struct(Box::new(structure(schema)))
        }
        _ if schema["additionalProperties"].is_object() || schema["additionalProperties"] == true => {
            Node::Map(Box::new(convert(&schema["additionalProperties"])))
        }
        _ if preserves_unknown(schema) => Node::Untyped(Opaque::Json),
        Some(_) => Node::Struct(Box::new(structure(schema))),
        None => Node::Untyped(Opaque::Unspecified),
    }
}

fn list(schema: &Value) -> List {
    let items = &schema["items"];
    let key =
        |name: &str| ListKey { name: name.to_owned(), default: items["properties"][name].get("default").cloned() };
    let kind = match schema["x-kubernetes-list-type"].as_str() {
        Some("set") => ListKind::Set,
        Some("map") => ListKind::Map(
            elements(&schema["x-kubernetes-list-map-keys"]).iter().filter_map(Value::as_str).map(key).collect(),
        ),
        _ => ListKind::Atomic,
    };
    let mut item = convert(items);
    if preserves_unknown(schema) {
        preserve_in_items(&mut item);
    }
    List { item, kind, wrapped: false }
}

/// On a list, `x-kubernetes-preserve-unknown-fields` applies to the items.
fn preserve_in_items(item: &mut Type) {
    match &mut item.node {
        Node::Struct(fields) => fields.preserves_unknown = true,
        Node::List(list) => preserve_in_items(&mut list.item),
        Node::Untyped(opaque) => *opaque = Opaque::Json,
        Node::Scalar(_) | Node::Builtin(_) | Node::Map(_) => {}
    }
}

fn structure(schema: &Value) -> Struct {
    let required = elements(&schema["required"]);
    let fields = schema["properties"].as_object().into_iter().flatten().map(|(name, property)| Field {
        required: required.iter().any(|listed| listed == name),
        allowed: elements(&property["enum"]).to_vec(),
        ..field(name, convert(property))
    });
    Struct { name: "", fields: fields.collect(), preserves_unknown: preserves_unknown(schema) }
}

/// A whole object, which has `apiVersion`, `kind` and `metadata` whatever its schema says.
fn resource(schema: &Value) -> Node {
    let mut resource = structure(schema);
    resource.preserves_unknown |= !schema.is_object() || schema["additionalProperties"].is_object();
    let text = || Type::new(Node::Scalar(Scalar::String));
    let metadata = builtin::by_name(OBJECT_META).unwrap_or(Type::untyped()).clone();
    for (name, ty) in [("apiVersion", text()), ("kind", text()), ("metadata", metadata)] {
        match resource.fields.binary_search_by(|field| field.name.as_str().cmp(name)) {
            Ok(index) => resource.fields[index].ty.node = ty.node,
            Err(index) => resource.fields.insert(index, field(name, ty)),
        }
    }
    Node::Struct(Box::new(resource))
}

fn field(name: &str, ty: Type) -> Field {
    Field { name: name.to_owned(), ty, required: false, allowed: Vec::new(), encoding: Encoding::default() }
}
