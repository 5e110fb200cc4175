//! What an unquoted or tagged scalar means in the YAML 1.1 dialect that Kubernetes reads.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{DecodeError, go};

pub fn plain(text: &str) -> Result<Value, DecodeError> {
    if is_not_finite(text) {
        return Err(DecodeError(format!("unsupported value: JSON has no {text}")));
    }
    Ok(non_string(text).unwrap_or_else(|| text.into()))
}

/// A scalar with a tag such as `!!int`. Tags that mean nothing to Kubernetes leave a string.
pub fn tagged(text: &str, tag: &str) -> Result<Value, DecodeError> {
    let checked = |fits: fn(&Value) -> bool| non_string(text).filter(fits);
    let value = match tag {
        "null" => checked(Value::is_null),
        "bool" => checked(Value::is_boolean),
        "int" => checked(|value| value.is_i64() || value.is_u64()),
        "float" => checked(Value::is_number),
        "binary" => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            bytes.ok().map(|bytes| String::from_utf8_lossy(&bytes).into())
        }
        _ => Some(text.into()),
    };
    value.ok_or_else(|| DecodeError(format!("cannot decode {text:?} as a !!{tag}")))
}

pub fn needs_quotes(text: &str) -> bool {
    text == "<<" || is_not_finite(text) || non_string(text).is_some()
}

fn is_not_finite(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN") || matches!(without_sign(text), ".inf" | ".Inf" | ".INF")
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn non_string(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some(false.into()),
        _ if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| digits.parse().ok().filter(|float: &f64| float.is_finite()).map(go::float))
        }
        _ => None,
    }
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = without_sign(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0_i64.checked_sub_unsigned(magnitude).map(Value::from) } else { Some(magnitude.into()) }
}
