//! Checks that an applied configuration fits its schema well enough to be merged.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::parts::item_step;
use super::set::PathElement;
use crate::schema::patch::go::{self, GoValue};
use crate::schema::types::{List, ListKind, Scalar, Shape, Type};

/// Each fault repeats its whole path, so a report of all could be far larger than the request.
const MOST_BYTES_REPORTED: usize = 64 << 10;

/// Says what is wrong with `config`, if anything is.
pub fn check(ty: &Type, config: &Value) -> Result<(), String> {
    let mut check = Check::default();
    check.value(ty, config);
    match check.faults.as_slice() {
        [] => Ok(()),
        [only] => Err(only.clone()),
        many => Err(format!("errors:\n  {}", many.join("\n  "))),
    }
}

#[derive(Default)]
struct Check {
    path: Vec<PathElement>,
    faults: Vec<String>,
    bytes: usize,
}

impl Check {
    fn fault(&mut self, what: &str) {
        if self.bytes < MOST_BYTES_REPORTED {
            let path: String = self.path.iter().map(PathElement::to_string).collect();
            self.bytes += path.len() + what.len();
            self.faults.push(if path.is_empty() { what.to_owned() } else { format!("{path}: {what}") });
        }
    }

    fn at(&mut self, step: PathElement, check: impl FnOnce(&mut Self)) {
        self.path.push(step);
        check(self);
        self.path.pop();
    }

    fn value(&mut self, ty: &Type, value: &Value) {
        let expected = |what: &str| format!("expected {what}, got &{{{}}}", GoValue(value));
        match (ty.shape(), value) {
            (Shape::Untyped, _) | (_, Value::Null) => {}
            (Shape::Struct(_) | Shape::Map(_), Value::Object(fields)) => self.fields(ty, fields),
            (Shape::Struct(_) | Shape::Map(_), _) => self.fault(&expected("map")),
            (Shape::List(list), Value::Array(items)) => self.items(list, items),
            (Shape::List(_), _) => self.fault(&expected("list")),
            (Shape::Scalar(scalar), _) => match scalar {
                Scalar::Bool if !value.is_boolean() => self.fault(&expected("boolean")),
                Scalar::Int32 | Scalar::Int64 | Scalar::Double if !value.is_number() => {
                    self.fault(&format!("expected numeric (int or float), got {}", go::type_name(value)));
                }
                Scalar::String | Scalar::Bytes if !value.is_string() => {
                    self.fault(&format!(
                        "expected string, got &value.valueUnstructured{{Value:{}}}",
                        go::source(value)
                    ));
                }
                _ if value.is_array() || value.is_object() => self.fault(&expected("any scalar")),
                _ => {}
            },
        }
    }

    fn fields(&mut self, ty: &Type, fields: &Map<String, Value>) {
        for (name, value) in fields {
            match ty.child(name) {
                Some(ty) => self.at(PathElement::field(name), |check| check.value(ty, value)),
                None => return self.at(PathElement::field(name), |check| check.fault("field not declared in schema")),
            }
        }
    }

    fn items(&mut self, list: &List, items: &[Value]) {
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            if let Some(why) = lacks_identity(&list.kind, item) {
                return self.fault(&format!("element {index}: {why}"));
            }
            let step = if list.kind == ListKind::Atomic { PathElement::index(index) } else { item_step(list, item) };
            if !seen.insert(step.clone()) {
                self.fault(&format!("duplicate entries for key {step}"));
            }
            self.at(step, |check| check.value(&list.item, item));
        }
    }
}

fn lacks_identity(kind: &ListKind, item: &Value) -> Option<String> {
    let why = match (kind, item) {
        (ListKind::Atomic, _) => return None,
        (ListKind::Set, Value::Object(_)) => "associative list without keys has an element that's a map type",
        (ListKind::Set, Value::Array(_)) => "not supported: associative list with lists as elements",
        (ListKind::Set, Value::Null) => "associative list without keys has an element that's an explicit null",
        (ListKind::Set, _) => return None,
        (ListKind::Map(keys), Value::Object(fields)) => {
            return keys.iter().all(|key| key.default.is_none() && !fields.contains_key(&key.name)).then(|| {
                let names: Vec<_> = keys.iter().map(|key| format!("{:?}", key.name)).collect();
                format!(
                    "associative list with keys has an element that omits all key fields [{}] \
                     (and doesn't have default values for any key fields)",
                    names.join(" ")
                )
            });
        }
        (ListKind::Map(_), Value::Null) => "associative list with keys may not have a null element",
        (ListKind::Map(_), _) => "associative list with keys may not have non-map elements",
    };
    Some(why.to_owned())
}
