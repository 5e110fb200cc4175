//! Conversions between the standard types.

use crate::schema::cel::budget::Meter;
use crate::schema::cel::{Error, Result, Value};
use crate::schema::formats::go_float;

pub const SIGNATURES: &str = "
    type: A -> type
    dyn: A -> dyn
    bool: bool|string -> bool
    bytes: bytes|string -> bytes
    double: double|int|uint|string -> double
    int: int|uint|double|string|duration|timestamp -> int
    uint: uint|int|double|string -> uint
    string: string|bool|int|uint|double|bytes|duration|timestamp|IP|CIDR -> string";

pub fn call<'a>(name: &str, arguments: &[Value<'a>], _: &Meter) -> Result<Value<'a>> {
    let [value] = arguments else { return Err(Error::NoOverload) };
    let converted = match (name, value) {
        ("type", _) => Some(Value::Type(value.type_name())),
        _ if name == "dyn" || name == value.type_name() => Some(value.clone()),
        ("bool", Value::String(text)) => match &**text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true.into()),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false.into()),
            _ => None,
        },
        ("bytes", Value::String(text)) => Some(Value::Bytes(text.as_bytes().into())),
        ("double", Value::Int(number)) => Some(Value::Double(*number as f64)),
        ("double", Value::Uint(number)) => Some(Value::Double(*number as f64)),
        ("double", Value::String(text)) => text.parse().ok().map(Value::Double),
        ("int", Value::String(text)) => text.parse().ok().map(Value::Int),
        ("uint", Value::String(text)) => text.parse().ok().map(Value::Uint),
        ("int", _) => Some(Value::Int(whole(value)?.try_into().map_err(|_| Error::failed("integer overflow"))?)),
        ("uint", _) => {
            Some(Value::Uint(whole(value)?.try_into().map_err(|_| Error::failed("unsigned integer overflow"))?))
        }
        ("string", _) => Some(text(value)?.into()),
        _ => return Err(Error::NoOverload),
    };
    converted.ok_or_else(|| Error::failed(format_args!("type conversion error from 'string' to '{name}'")))
}

fn whole(value: &Value) -> Result<i128> {
    Ok(match value {
        Value::Int(number) => (*number).into(),
        Value::Uint(number) => (*number).into(),
        Value::Double(number) if number.is_nan() => i128::MAX,
        Value::Double(number) => *number as i128,
        Value::Duration(duration) => duration.as_nanos(),
        Value::Timestamp(time) => time.as_nanosecond().div_euclid(1_000_000_000),
        _ => return Err(Error::NoOverload),
    })
}

/// A scalar as `string()` gives it.
pub(super) fn text(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Double(number) => go_float(*number),
        Value::Bytes(bytes) => String::from_utf8(bytes.to_vec())
            .map_err(|_| Error::failed("invalid UTF-8 in bytes, cannot convert to string"))?,
        Value::Duration(duration) => format!("{}s", duration.as_secs_f64()),
        Value::Timestamp(time) => time.to_string(),
        Value::Ip(address) => address.to_string(),
        Value::Cidr(range) => range.to_string(),
        _ => return Err(Error::NoOverload),
    })
}

/// Formats a map key for an error message.
pub fn describe_key(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{:.256}", &**text),
        _ => text(value).unwrap_or_else(|_| value.type_name().to_owned()),
    }
}
