//! JSON values written as Go programs write them, for the errors and stored strings that clients compare.

use std::fmt::{self, Display};

use serde_json::Value;

/// Formats a value as Go's `%v` does: `map[a:[1 x] b:<nil>]`.
pub struct GoValue<'a>(pub &'a Value);

/// [`GoValue`], for a list.
pub struct GoList<'a>(pub &'a [Value]);

impl Display for GoValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Null => f.write_str("<nil>"),
            Value::String(text) => f.write_str(text),
            Value::Array(items) => GoList(items).fmt(f),
            Value::Object(map) => {
                let pairs: Vec<_> = map.iter().map(|(name, value)| format!("{name}:{}", GoValue(value))).collect();
                write!(f, "map[{}]", pairs.join(" "))
            }
            other => other.fmt(f),
        }
    }
}

impl Display for GoList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = self.0.iter().map(|item| GoValue(item).to_string()).collect();
        write!(f, "[{}]", items.join(" "))
    }
}

/// A value as `%#v` shows it: `[]interface {}{1, "x"}`.
pub fn source(value: &Value) -> String {
    let parts: Vec<_> = match value {
        Value::Null => return "interface {}(nil)".to_owned(),
        Value::Array(items) => items.iter().map(source).collect(),
        Value::Object(map) => map.iter().map(|(name, value)| format!("{name:?}:{}", source(value))).collect(),
        scalar => return scalar.to_string(),
    };
    format!("{}{{{}}}", type_name(value), parts.join(", "))
}

/// The type that a value has once Go has decoded it.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "<nil>",
        Value::Bool(_) => "bool",
        Value::Number(number) if number.is_f64() => "float64",
        Value::Number(_) => "int64",
        Value::String(_) => "string",
        Value::Array(_) => "[]interface {}",
        Value::Object(_) => "map[string]interface {}",
    }
}

/// What Go's decoder says of a value that does not fit the type `wanted`.
pub fn mismatch(value: &Value, wanted: &str) -> String {
    let found = match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    format!("json: cannot unmarshal {found} into Go {wanted}")
}

/// Compact JSON with the characters escaped that Go escapes for the sake of HTML.
pub fn json(value: &Value) -> String {
    const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
    let text = value.to_string();
    if !text.contains(ESCAPED) {
        return text;
    }
    ESCAPED.into_iter().fold(text, |text, c| text.replace(c, &format!("\\u{:04x}", u32::from(c))))
}
