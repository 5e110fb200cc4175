//! Imitates the behaviour of Go's JSON package that clients can see: number formatting and type error messages.

use serde_json::Value;

use super::DecodeError;
use super::trail::Trail;
use crate::schema::types::{Scalar, Shape, Type};

/// Go writes a whole float without a fraction, so the next reader sees an integer.
pub fn float(value: f64) -> Value {
    let is_whole = value.fract() == 0.0 && value.abs() < i64::MAX as f64;
    if is_whole { (value as i64).into() } else { value.into() }
}

pub fn json_kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// The error for a value that cannot be put in a place of type `ty`.
pub fn wrong_type(value: &Value, ty: &Type, trail: &Trail) -> DecodeError {
    let found = match (value, ty.shape()) {
        (Value::Number(number), Shape::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::IntOrString)) => {
            format!("number {number}")
        }
        _ => json_kind(value).to_owned(),
    };
    mismatch(&found, &declared_name(trail).map_or_else(|| type_name(ty), str::to_owned), trail)
}

pub fn mismatch(found: &str, wanted: &str, trail: &Trail) -> DecodeError {
    let steps = std::iter::successors(Some(trail), |step| step.parent());
    let mut fields: Vec<_> = steps
        .filter_map(|step| if let Trail::Field(_, owner, field) = step { Some((owner, field)) } else { None })
        .collect();
    fields.reverse();
    let place = match fields.last() {
        Some((owner, _)) => {
            let path: Vec<_> = fields.iter().map(|(_, field)| field.name.as_str()).collect();
            format!("struct field {}.{}", owner.name.rsplit('.').next().unwrap_or_default(), path.join("."))
        }
        None => "value".to_owned(),
    };
    DecodeError(format!("json: cannot unmarshal {found} into Go {place} of type {wanted}"))
}

fn declared_name(trail: &Trail) -> Option<&'static str> {
    match trail {
        Trail::Root => None,
        Trail::Field(_, _, field) => field.encoding.go_type,
        Trail::Key(parent, _) | Trail::Index(parent, _) => Some(declared_name(parent)?.split_once(']')?.1),
    }
}

fn type_name(ty: &Type) -> String {
    match ty.shape() {
        Shape::Scalar(Scalar::Bool) => "bool".to_owned(),
        Shape::Scalar(Scalar::Int32 | Scalar::IntOrString) => "int32".to_owned(),
        Shape::Scalar(Scalar::Int64) => "int64".to_owned(),
        Shape::Scalar(Scalar::Double) => "float64".to_owned(),
        Shape::Scalar(Scalar::Bytes) => "[]uint8".to_owned(),
        Shape::Scalar(Scalar::String | Scalar::Time | Scalar::MicroTime | Scalar::Quantity) => "string".to_owned(),
        Shape::Struct(fields) => {
            let package_at = fields.name.rmatch_indices('.').nth(1).map_or(0, |(dot, _)| dot + 1);
            fields.name[package_at..].to_owned()
        }
        Shape::Map(value) => format!("map[string]{}", type_name(value)),
        Shape::List(list) => format!("[]{}", type_name(&list.item)),
        Shape::Untyped => "v1.JSON".to_owned(),
    }
}
