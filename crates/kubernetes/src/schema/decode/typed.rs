//! Normalizes a value of a built-in type to what a round trip through its Go struct and through storage would leave.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::{Map, Value};

use super::trail::{Complaints, Trail};
use super::{DecodeError, go, time};
use crate::schema::quantity::Quantity;
use crate::schema::types::{Field, Opaque, Scalar, Shape, Struct, Type};

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
const INT32: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

pub fn normalize(ty: &Type, value: &mut Value, trail: &Trail, unknown: &mut Complaints) -> Result<(), DecodeError> {
    if value.is_null() {
        *value = zero(ty);
    }
    match (ty.shape(), value) {
        (Shape::Struct(fields), Value::Object(members)) => structure(fields, members, trail, unknown),
        (Shape::Map(ty), Value::Object(members)) => members.iter_mut().try_for_each(|(key, member)| {
            normalize(ty, member, &Trail::Key(trail, key), unknown).map(|()| spell_out_unset_time(ty, member))
        }),
        (Shape::List(list), Value::Array(items)) => each(&list.item, items, trail, unknown),
        (Shape::Scalar(kind), value) => {
            if scalar(kind, value)? {
                Ok(())
            } else {
                Err(go::wrong_type(value, ty, trail))
            }
        }
        (Shape::Untyped, value) => schema_union(ty.opaque(), value, trail),
        (_, value) => Err(go::wrong_type(value, ty, trail)),
    }
}

fn each(ty: &Type, items: &mut [Value], trail: &Trail, unknown: &mut Complaints) -> Result<(), DecodeError> {
    items.iter_mut().enumerate().try_for_each(|(index, item)| normalize(ty, item, &Trail::Index(trail, index), unknown))
}

/// What `null` leaves in a place of this type.
fn zero(ty: &Type) -> Value {
    match ty.shape() {
        Shape::Struct(_) | Shape::Map(_) => Value::Object(Map::new()),
        Shape::List(_) => Value::Array(Vec::new()),
        Shape::Scalar(Scalar::String | Scalar::Bytes) => "".into(),
        Shape::Scalar(Scalar::Bool) => false.into(),
        Shape::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Double | Scalar::IntOrString) => 0.into(),
        Shape::Scalar(Scalar::Quantity) => "0".into(),
        Shape::Scalar(Scalar::Time | Scalar::MicroTime) | Shape::Untyped => Value::Null,
    }
}

fn structure(
    owner: &Struct,
    members: &mut Map<String, Value>,
    trail: &Trail,
    unknown: &mut Complaints,
) -> Result<(), DecodeError> {
    for field in owner.fields.iter().filter(|field| is_always_written(field)) {
        if !members.contains_key(&field.name) {
            members.insert(field.name.clone(), Value::Null);
        }
    }
    let mut failure = None;
    members.retain(|name, value| match owner.field(name) {
        _ if failure.is_some() => true,
        Some(field) => member(field, value, &Trail::Field(trail, owner, field), unknown).unwrap_or_else(|error| {
            failure = Some(error);
            true
        }),
        None => {
            unknown.field("unknown", trail, name);
            false
        }
    });
    failure.map_or(Ok(()), Err)
}

fn is_always_written(field: &Field) -> bool {
    let encoding = &field.encoding;
    !encoding.omit_empty || (!encoding.pointer && !encoding.omit_zero && is_go_struct(&field.ty))
}

/// `omitempty` has no effect on a struct, whatever its JSON looks like.
fn is_go_struct(ty: &Type) -> bool {
    use Scalar::{IntOrString, MicroTime, Quantity, Time};
    matches!(ty.shape(), Shape::Struct(_) | Shape::Untyped | Shape::Scalar(Time | MicroTime | Quantity | IntOrString))
}

/// Normalizes the value of a field, and says whether Go would write it.
fn member(field: &Field, value: &mut Value, trail: &Trail, unknown: &mut Complaints) -> Result<bool, DecodeError> {
    let shape = field.ty.shape();
    let stays_nil = field.encoding.pointer || matches!(shape, Shape::Scalar(Scalar::Bytes));
    if !(stays_nil && value.is_null()) {
        normalize(&field.ty, value, trail, unknown)?;
    }
    match (shape, &*value) {
        // Storage cannot tell an empty list from none. A list of objects is never stored, so its items stay.
        (Shape::List(_), Value::Array(items)) if items.is_empty() && field.name != "items" => *value = Value::Null,
        _ if cannot_be_null(field) => spell_out_unset_time(&field.ty, value),
        _ => {}
    }
    Ok(is_always_written(field) || if field.encoding.pointer { !value.is_null() } else { !is_empty(value) })
}

/// For the places where Go writes `null` but `k8s-openapi` cannot read it.
fn spell_out_unset_time(ty: &Type, value: &mut Value) {
    if let (Value::Null, Shape::Scalar(kind @ (Scalar::Time | Scalar::MicroTime))) = (&value, ty.shape()) {
        *value = time::to_json(time::ZERO, kind);
    }
}

/// Whether `k8s-openapi` insists on this field, if it is a time.
fn cannot_be_null(field: &Field) -> bool {
    field.required && !field.encoding.omit_empty && field.name != "eventTime"
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(value) => !value,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
    }
}

/// Puts a scalar in its canonical form. `false` if it has the wrong JSON type, or is out of range.
fn scalar(kind: Scalar, value: &mut Value) -> Result<bool, DecodeError> {
    *value = match (kind, &*value) {
        (Scalar::String | Scalar::IntOrString, Value::String(_))
        | (Scalar::Bool, Value::Bool(_))
        | (Scalar::Time | Scalar::MicroTime, Value::Null) => return Ok(true),
        (Scalar::Int32 | Scalar::IntOrString, _) => return Ok(value.as_i64().is_some_and(|int| INT32.contains(&int))),
        (Scalar::Int64, _) => return Ok(value.is_i64()),
        (Scalar::Double, Value::Number(number)) => number.as_f64().map_or(Value::Null, go::float),
        (Scalar::Time | Scalar::MicroTime, Value::String(text)) => match time::parse(text, kind)? {
            parsed if parsed.as_second() == time::ZERO.as_second() => Value::Null,
            parsed if parsed < time::ZERO => return Err(DecodeError(format!("time {text:?} is before the year 1"))),
            parsed => time::to_json(parsed, kind),
        },
        (Scalar::Quantity, Value::String(text)) => quantity(text.trim())?,
        (Scalar::Quantity, other) => quantity(&other.to_string())?,
        (Scalar::Bytes, Value::String(text)) => canonical_base64(text)?.into(),
        (Scalar::Bytes, Value::Array(items)) => {
            let bytes: Option<Vec<u8>> = items.iter().map(|item| item.as_u64()?.try_into().ok()).collect();
            let Some(bytes) = bytes else { return Ok(false) };
            BASE64.encode(bytes).into()
        }
        _ => return Ok(false),
    };
    Ok(true)
}

fn quantity(text: &str) -> Result<Value, DecodeError> {
    Ok(text.parse::<Quantity>().map_err(DecodeError::new)?.to_string().into())
}

fn canonical_base64(text: &str) -> Result<String, DecodeError> {
    let decoded = BASE64.decode(text).or_else(|_| BASE64.decode(text.replace(['\r', '\n'], "")));
    decoded.map(|bytes| BASE64.encode(bytes)).map_err(|_| {
        let foreign = text.find(|next: char| !next.is_ascii_alphanumeric() && !"+/=\r\n".contains(next));
        let offset = foreign.unwrap_or(text.len() - text.len() % 4);
        DecodeError(format!("illegal base64 data at input byte {offset}"))
    })
}

/// Normalizes a field of a CRD's schema that is either a schema or another type. Unknown fields there are dropped
/// silently.
fn schema_union(union: Option<Opaque>, value: &mut Value, trail: &Trail) -> Result<(), DecodeError> {
    let unreported = &mut Complaints::default();
    match (union, &mut *value) {
        (None | Some(Opaque::Json | Opaque::Unspecified), _) => {}
        (Some(Opaque::SchemaOrBool), Value::Bool(_)) | (_, Value::Null) => {}
        (_, Value::Object(_)) => normalize(Type::json_schema_props(), value, trail, unreported)?,
        (Some(Opaque::SchemaOrBool), _) => return Err(DecodeError::new("boolean or JSON schema expected")),
        (Some(Opaque::SchemaOrSchemas), Value::Array(schemas)) if !schemas.is_empty() => {
            each(Type::json_schema_props(), schemas, trail, unreported)?;
        }
        (Some(Opaque::SchemaOrStrings), Value::Array(names)) if !names.is_empty() => {
            if let Some(other) = names.iter().find(|name| !name.is_string()) {
                return Err(go::mismatch(go::json_kind(other), "string", trail));
            }
        }
        _ => *value = Value::Null,
    }
    Ok(())
}
