//! Finds where two masked replies differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::template::plain;
use crate::wire::Reply;

/// The marks of a message that comes from Go's libraries, or that shows Go's types.
static GO_INTERNALS: LazyLock<Regex> = LazyLock::new(|| {
    let marks = [
        r"cannot unmarshal|invalid character '|unexpected end of JSON|json parse error|yaml: |proto: |illegal base64",
        r"strconv\.|parsing time|time: |ParseAddr|netip\.|error parsing regexp|x509: |asn1: |parse \x22|schema: error",
        r"\w\.[A-Z]\w*[({]|&\w+\{|\*\w+\.[A-Z]|\[\]\w+\{|map\[|0xc0|%!|unable to decode|StorageError|unknown conversion|provided is unrecognized|pkg/\S+\.go",
    ];
    Regex::new(&marks.join("|")).expect("a regex")
});

#[derive(Debug)]
pub struct Difference {
    /// `code`, `content-type`, `warnings`, or a path from `body`.
    pub at: String,
    pub reference: String,
    pub lodger: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Long values are shown from just before the place where they part.
        let same = self.reference.chars().zip(self.lodger.chars()).take_while(|(a, b)| a == b).count();
        let show = |text: &str| text.chars().skip(same.saturating_sub(150)).take(450).collect::<String>();
        write!(
            formatter,
            "  {}\n    reference: {}\n    lodger:    {}",
            self.at,
            show(&self.reference),
            show(&self.lodger)
        )
    }
}

pub fn compare(reference: &Reply, lodger: &Reply) -> Vec<Difference> {
    if reference.code != lodger.code {
        return vec![Difference { at: "code".into(), reference: reference.summary(), lodger: lodger.summary() }];
    }
    let mut found = Vec::new();
    walk("content-type", Some(&json!(reference.content_type)), Some(&json!(lodger.content_type)), &mut found);
    walk("warnings", Some(&json!(reference.warnings)), Some(&json!(lodger.warnings)), &mut found);
    walk("body", Some(&reference.body), Some(&lodger.body), &mut found);
    found
}

fn walk(at: &str, reference: Option<&Value>, lodger: Option<&Value>, found: &mut Vec<Difference>) {
    match (reference, lodger) {
        _ if reference == lodger => {}
        (Some(Value::Object(left)), Some(Value::Object(right))) => {
            let is_failure = left.get("status").is_some_and(|status| status == "Failure");
            let (left, right) = if is_failure { (&restate(left), &restate(right)) } else { (left, right) };
            for key in left.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
                walk(&format!("{at}.{key}"), left.get(key), right.get(key), found);
            }
        }
        (Some(Value::Array(left)), Some(Value::Array(right))) if left.len() == right.len() => {
            for (index, (left, right)) in left.iter().zip(right).enumerate() {
                walk(&format!("{at}.{index}"), Some(left), Some(right), found);
            }
        }
        (Some(Value::Array(left)), Some(Value::Array(right))) => {
            let only = |these: &[Value], those: &[Value]| {
                let own: Vec<_> = these.iter().filter(|item| !those.contains(item)).collect();
                format!("{} items, and only here {}", these.len(), json!(own))
            };
            found.push(Difference { at: at.into(), reference: only(left, right), lodger: only(right, left) });
        }
        (Some(Value::String(message)), Some(Value::String(_)))
            if at.contains("message") && GO_INTERNALS.is_match(message) => {}
        _ => {
            let show = |value: Option<&Value>| value.map_or("nothing".into(), Value::to_string);
            found.push(Difference { at: at.into(), reference: show(reference), lodger: show(lodger) });
        }
    }
}

/// A failure with its causes as a set, keyed by field and type, since their order and repeats are Go's accidents.
fn restate(status: &serde_json::Map<String, Value>) -> serde_json::Map<String, Value> {
    let mut status = status.clone();
    let causes = status.get_mut("details").and_then(Value::as_object_mut).and_then(|details| details.remove("causes"));
    let mut grouped = BTreeMap::<_, BTreeSet<_>>::new();
    for cause in causes.iter().filter_map(Value::as_array).flatten() {
        let part = |key| cause.get(key).map(plain).unwrap_or_default();
        grouped.entry(format!("{} {}", part("field"), part("reason"))).or_default().insert(essence(&part("message")));
    }
    if let Some(Value::String(message)) = status.get_mut("message")
        && let Some(end) = message.find(" is invalid: ").filter(|_| !grouped.is_empty())
    {
        // The rest repeats the causes.
        message.truncate(end);
    }
    let messages = |messages| json!({"message": Vec::from_iter(messages).join(" | ")});
    status.insert("causes".into(), grouped.into_iter().map(|(cause, all)| (cause, messages(all))).collect());
    status
}

/// A cause's message without what shows Go's internal form of an object: a composite value, or a diff below it.
fn essence(message: &str) -> String {
    let line = message.lines().next().unwrap_or_default();
    let Some((fault, rest)) = line.split_once(": ") else { return line.into() };
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
    let is_composite = |value: Value| match value {
        Value::String(quoted) => ["{\"", "[{", "map["].iter().any(|start| quoted.starts_with(start)),
        other => !other.is_number() && !other.is_boolean(),
    };
    if values.next().is_some_and(|value| value.is_ok_and(is_composite)) {
        format!("{fault}{}", &rest[values.byte_offset()..])
    } else {
        line.into()
    }
}

#[test]
fn causes_are_compared_by_field_type_and_message() {
    let invalid = |field: &str, reason: &str, message: &str| {
        let causes = json!([{"field": field, "reason": reason, "message": message}]);
        Reply { code: 422, body: json!({"status": "Failure", "details": {"causes": causes}}), ..Reply::default() }
    };
    let reference = invalid("spec", "FieldValueInvalid", r#"Invalid value: {"Go":1}: field is immutable"#);
    let count = |field, reason, message| compare(&reference, &invalid(field, reason, message)).len();
    assert_eq!(count("spec", "FieldValueInvalid", "Invalid value: null: field is immutable"), 0);
    assert_eq!(count("spec", "FieldValueInvalid", "Invalid value: null: is fixed"), 1);
    assert_eq!(count("spec", "FieldValueForbidden", "Invalid value: null: field is immutable"), 2);
    assert_eq!(count("status", "FieldValueInvalid", "Invalid value: null: field is immutable"), 2);
}
