//! From JSON to protobuf. Each function gives `None` for a value that does not fit its type.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::wire::{self, Writer};
use crate::schema::decode::time;
use crate::schema::types::{Opaque, Scalar, Shape, Type};

/// Writes the fields of a struct. Those that protobuf has no number for are left out.
pub fn message(writer: &mut Writer, ty: &Type, value: &Value) -> Option<()> {
    let owner = ty.as_struct()?;
    for (name, member) in value.as_object()? {
        if let Some(found) = owner.field(name).filter(|_| !member.is_null()) {
            inlined(writer, &found.encoding.numbers, &found.ty, member)?;
        }
    }
    Some(())
}

/// A field of an inlined struct gets an occurrence of that struct to itself: readers merge the occurrences.
fn inlined(writer: &mut Writer, numbers: &[u32], ty: &Type, value: &Value) -> Option<()> {
    match numbers {
        [] => Some(()),
        [number] => field(writer, *number, ty, value),
        [outer, inner @ ..] => writer.message(*outer, |writer| inlined(writer, inner, ty, value)),
    }
}

fn field(writer: &mut Writer, number: u32, ty: &Type, value: &Value) -> Option<()> {
    match ty.shape() {
        Shape::Scalar(kind) => scalar(writer, number, kind, value),
        Shape::Struct(_) => writer.message(number, |writer| message(writer, ty, value)),
        Shape::Untyped => writer.message(number, |writer| opaque(writer, ty.opaque()?, value)),
        Shape::List(list) if list.wrapped => {
            writer.message(number, |writer| repeated(writer, wire::WRAPPED_ITEMS, &list.item, value))
        }
        Shape::List(list) => repeated(writer, number, &list.item, value),
        Shape::Map(value_type) => value.as_object()?.iter().try_for_each(|(key, member)| {
            writer.message(number, |writer| {
                writer.bytes(wire::ENTRY_KEY, key);
                field(writer, wire::ENTRY_VALUE, value_type, member)
            })
        }),
    }
}

fn repeated(writer: &mut Writer, number: u32, ty: &Type, items: &Value) -> Option<()> {
    items.as_array()?.iter().try_for_each(|item| field(writer, number, ty, item))
}

fn scalar(writer: &mut Writer, number: u32, kind: Scalar, value: &Value) -> Option<()> {
    match (kind, value) {
        (Scalar::String, Value::String(text)) => writer.bytes(number, text),
        (Scalar::Bool, Value::Bool(flag)) => writer.varint(number, (*flag).into()),
        (Scalar::Int32 | Scalar::Int64, _) => writer.varint(number, value.as_i64()?),
        (Scalar::Double, _) => writer.double(number, value.as_f64()?),
        (Scalar::Bytes, Value::String(text)) => writer.bytes(number, BASE64_STANDARD.decode(text).ok()?),
        (Scalar::Quantity, Value::String(text)) => {
            writer.message(number, |writer| writer.bytes(wire::QUANTITY_TEXT, text))
        }
        (Scalar::IntOrString, Value::String(text)) => writer.message(number, |writer| {
            writer.varint(wire::IS_STRING, 1);
            writer.bytes(wire::STRING_VALUE, text);
        }),
        (Scalar::IntOrString, _) => {
            let integer = value.as_i64()?;
            writer.message(number, |writer| writer.varint(wire::INT_VALUE, integer));
        }
        (Scalar::Time | Scalar::MicroTime, Value::Null) => writer.bytes(number, []),
        (Scalar::Time | Scalar::MicroTime, Value::String(text)) => {
            let nanos = time::parse(text, kind).ok()?.as_nanosecond();
            writer.message(number, |writer| {
                writer.varint(wire::SECONDS, nanos.div_euclid(1_000_000_000) as i64);
                writer.varint(wire::NANOS, nanos.rem_euclid(1_000_000_000) as i64);
            });
        }
        _ => return None,
    }
    Some(())
}

fn opaque(writer: &mut Writer, kind: Opaque, value: &Value) -> Option<()> {
    let schema = Type::json_schema_props;
    match (kind, value) {
        (_, Value::Null) => {}
        (Opaque::Json | Opaque::Unspecified, _) => writer.bytes(wire::RAW, serde_json::to_vec(value).ok()?),
        (Opaque::SchemaOrBool, Value::Bool(allows)) => writer.varint(wire::ALLOWS, (*allows).into()),
        (Opaque::SchemaOrBool, _) => {
            writer.varint(wire::ALLOWS, 1);
            field(writer, wire::ALLOWED_SCHEMA, schema(), value)?;
        }
        (Opaque::SchemaOrSchemas, Value::Array(_)) => repeated(writer, wire::MANY, schema(), value)?,
        (Opaque::SchemaOrStrings, Value::Array(names)) => {
            for name in names {
                writer.bytes(wire::MANY, name.as_str()?);
            }
        }
        (Opaque::SchemaOrSchemas | Opaque::SchemaOrStrings, _) => field(writer, wire::ONE_SCHEMA, schema(), value)?,
    }
    Some(())
}
