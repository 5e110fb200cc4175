//! Kubernetes' dialect of JSONPath, in which a custom resource's printer columns are written.
//!
//! It is not RFC 9535: a backslash escapes a dot in a name, `['a.b']` is two steps, and a step that does not fit the
//! value (an index past the end, a comparison of unlike types) makes the whole path find nothing.

mod parse;

use std::cmp::Ordering;

pub use parse::SyntaxError;
use serde_json::Value;

/// Unions and recursive descents multiply, so one search may visit only this many values.
const MOST_VISITS: usize = 200_000;

/// A parsed path, such as `.status.conditions[?(@.type=="Ready")].status`.
#[derive(Clone, Debug, PartialEq)]
pub struct JsonPath(Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Field(String),
    Wildcard,
    /// The value and every map and list inside it.
    Descend,
    Index(i64),
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        stride: usize,
    },
    Union(Vec<JsonPath>),
    Exists(JsonPath),
    Compare {
        left: Operand,
        accepted: &'static [Ordering],
        right: Operand,
    },
}

#[derive(Clone, Debug, PartialEq)]
enum Operand {
    Path(JsonPath),
    Literal(Value),
}

impl JsonPath {
    /// Reads a path without the braces that `kubectl -o jsonpath` puts around one.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        parse::path(text)
    }

    /// The values that the path leads to, in order. A printer column shows the first.
    pub fn find<'v>(&self, root: &'v Value) -> Vec<&'v Value> {
        Search { visits_left: MOST_VISITS }.follow(self, vec![root]).unwrap_or_default()
    }
}

/// One evaluation. Its methods return `None` when the path does not fit the value or costs too much.
struct Search {
    visits_left: usize,
}

impl Search {
    fn follow<'v>(&mut self, path: &JsonPath, from: Vec<&'v Value>) -> Option<Vec<&'v Value>> {
        self.visits_left = self.visits_left.checked_sub(path.0.len())?;
        path.0.iter().try_fold(from, |values, step| self.step(step, &values))
    }

    fn step<'v>(&mut self, step: &Step, values: &[&'v Value]) -> Option<Vec<&'v Value>> {
        let mut found = Vec::new();
        if let Step::Union(paths) = step {
            for path in paths {
                found.extend(self.follow(path, values.to_vec())?);
            }
            return Some(found);
        }
        for value in values {
            let before = found.len();
            self.select(step, value, &mut found)?;
            self.visits_left = self.visits_left.checked_sub(1 + found.len() - before)?;
        }
        Some(found)
    }

    fn select<'v>(&mut self, step: &Step, value: &'v Value, found: &mut Vec<&'v Value>) -> Option<()> {
        match step {
            Step::Field(name) => found.extend(value.get(name)),
            Step::Wildcard => found.extend(children(value)),
            Step::Descend => self.descend(value, found)?,
            Step::Index(_) | Step::Slice { .. } if value.is_null() => {}
            Step::Index(index) => {
                let items = value.as_array()?;
                found.push(items.get(position(*index, items)?)?);
            }
            Step::Slice { start, end, stride } => {
                let items = value.as_array()?;
                let start = position(start.unwrap_or(0), items)?;
                let end = end.map_or(Some(items.len()), |end| position(end, items))?;
                if start != end {
                    found.extend(items.get(start..end)?.iter().step_by(*stride));
                }
            }
            Step::Exists(path) => {
                for item in value.as_array()? {
                    if self.follow(path, vec![item]).is_some_and(|values| !values.is_empty()) {
                        found.push(item);
                    }
                }
            }
            Step::Compare { left, accepted, right } => {
                for item in value.as_array()? {
                    if let (Some(left), Some(right)) = (self.operand(left, item)?, self.operand(right, item)?)
                        && accepted.contains(&compare(left, right)?)
                    {
                        found.push(item);
                    }
                }
            }
            Step::Union(_) => found.extend(self.step(step, &[value])?),
        }
        Some(())
    }

    fn descend<'v>(&mut self, value: &'v Value, found: &mut Vec<&'v Value>) -> Option<()> {
        self.visits_left = self.visits_left.checked_sub(1)?;
        if children(value).next().is_some() {
            found.push(value);
        }
        children(value).try_for_each(|child| self.descend(child, found))
    }

    /// The one value that a side of a comparison stands for, if it has one.
    fn operand<'v>(&mut self, operand: &'v Operand, item: &'v Value) -> Option<Option<&'v Value>> {
        self.visits_left = self.visits_left.checked_sub(1)?;
        match operand {
            Operand::Literal(value) => Some(Some(value)),
            Operand::Path(path) => self.follow(path, vec![item]).filter(|all| all.len() < 2).map(|mut all| all.pop()),
        }
    }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

/// Negative indexes count from the end.
fn position(index: i64, items: &[Value]) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { items.len().checked_sub(distance) } else { Some(distance) }
}

fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ if left.is_f64() && right.is_f64() => left.as_f64().partial_cmp(&right.as_f64()),
        _ => Some(left.as_i64()?.cmp(&right.as_i64()?)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn find(path: &str, object: &Value) -> Value {
        json!(JsonPath::parse(path).unwrap().find(object))
    }

    #[test]
    fn paths_find_what_kubectl_finds() {
        let object = json!({
            "labels": {"a.b/c": "dotted", "a": {"b": "nested"}},
            "n": [0, 1, 2, 3],
            "c": [{"type": "A", "age": 1, "ok": true}, {"type": "B)", "age": 5, "why": "late"}],
        });
        for (path, expected) in [
            (r".labels.a\.b/c", json!(["dotted"])),
            (r".labels['a\.b/c']", json!(["dotted"])),
            (".labels['a.b']", json!(["nested"])),
            ("$.labels.a.*", json!(["nested"])),
            (".missing.deeper[0]", json!([])),
            (".n[1]", json!([1])),
            (".n[-1]", json!([3])),
            (".n[4]", json!([])),
            (".n[*]", json!([0, 1, 2, 3])),
            (".n[1:3]", json!([1, 2])),
            (".n[-2:]", json!([2, 3])),
            (".n[::2]", json!([0, 2])),
            (".n[2:9]", json!([])),
            (".n[3, 0]", json!([3, 0])),
            (".c[*]['type','age']", json!(["A", "B)", 1, 5])),
            ("..age", json!([1, 5])),
            (r#".c[?(@.type=="A")].age"#, json!([1])),
            (".c[?(@.type == 'B)')].age", json!([5])),
            (".c[?(@.type != 'A')].age", json!([5])),
            (".c[?(@.age>=5)].why", json!(["late"])),
            (".c[?(@.age<5)].type", json!(["A"])),
            (".c[?(@.ok==true)].type", json!(["A"])),
            (".c[?(@.why)].age", json!([5])),
            (".c[?(@.age=='1')].type", json!([])),
        ] {
            assert_eq!(find(path, &object), expected, "{path}");
        }
    }

    #[test]
    fn a_syntax_error_names_its_cause() {
        for (path, expected) in [
            (".a[0", "unterminated array"),
            (".a[x]", "invalid array index x"),
            (".a[::0]", "invalid array index ::0"),
            (".a[?(@.b==1]", "unterminated filter"),
            (".a[?(@.b=1)]", "unrecognized filter operator ="),
            (".a....b", "invalid multiple recursive descent"),
            (".a b", "unrecognized character in action: 'b'"),
        ] {
            assert_eq!(JsonPath::parse(path).unwrap_err().to_string(), expected, "{path}");
        }
    }

    #[test]
    fn a_path_that_multiplies_its_results_is_cut_off() {
        let nested = (0..60).fold(json!(1), |inner, _| json!([inner]));
        assert_eq!(find(&"[0,0]".repeat(3), &nested).as_array().unwrap().len(), 8);
        assert_eq!(find(&"[0,0]".repeat(60), &nested), json!([]));
    }
}
