//! Sets of fields, and their `FieldsV1` form.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde_json::{Map, Value};

use crate::schema::patch::go;

/// One step of a path, spelled as in `FieldsV1`: `f:name`, `k:{"port":80}`, `v:"value"` or `i:0`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathElement(String);

impl PathElement {
    pub fn field(name: &str) -> Self {
        Self(["f:", name].concat())
    }

    /// The item of a keyed list that has these key fields.
    pub fn keyed(keys: Map<String, Value>) -> Self {
        Self(["k:", &go::json(&Value::Object(keys))].concat())
    }

    /// The item of a set that has this value.
    pub fn member(value: &Value) -> Self {
        Self(["v:", &go::json(value)].concat())
    }

    pub fn index(index: usize) -> Self {
        Self(format!("i:{index}"))
    }

    pub fn field_name(&self) -> Option<&str> {
        self.0.strip_prefix("f:")
    }

    /// Respells what a client wrote, so that equal steps are equal strings. Kinds of step that a later version of the
    /// format may add give `None`.
    fn parse(text: &str) -> Result<Option<Self>, InvalidFields> {
        let invalid = || InvalidFields(text.to_owned());
        Ok(match text.split_at_checked(2).ok_or_else(invalid)? {
            ("f:", _) => Some(Self(text.to_owned())),
            ("k:", keys) => Some(Self::keyed(serde_json::from_str(keys).map_err(|_| invalid())?)),
            ("v:", value) => Some(Self::member(&serde_json::from_str(value).map_err(|_| invalid())?)),
            ("i:", index) => Some(Self::index(index.parse().map_err(|_| invalid())?)),
            (other, _) if other.ends_with(':') => None,
            _ => return Err(invalid()),
        })
    }

    fn payload(&self) -> Value {
        self.0.get(2..).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// Orders steps by what they mean rather than by their spelling, so that port 80 comes before port 443.
    fn reading_order(&self) -> Vec<(Option<i64>, String)> {
        let rank = |value: &Value| (value.as_i64(), go::GoValue(value).to_string());
        match (self.field_name(), self.payload()) {
            (Some(name), _) => vec![(None, name.to_owned())],
            (None, Value::Object(keys)) => keys.iter().flat_map(|(name, v)| [(None, name.clone()), rank(v)]).collect(),
            (None, value) => vec![rank(&value)],
        }
    }
}

/// The form that errors use: `.name`, `[port=80]`, `[="value"]` or `[0]`.
impl Display for PathElement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.field_name(), self.payload()) {
            (Some(name), _) => write!(f, ".{name}"),
            (None, value) if self.0.starts_with("v:") => write!(f, "[={value}]"),
            (None, Value::Object(keys)) => {
                let keys: Vec<_> = keys.iter().map(|(name, value)| format!("{name}={value}")).collect();
                write!(f, "[{}]", keys.join(","))
            }
            (None, index) => write!(f, "[{index}]"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("invalid path element {0:?} in fieldsV1")]
pub struct InvalidFields(String);

/// A set of paths below some value, as a tree. A path can be in the set without those that it leads through.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSet {
    /// Whether the path to this node is itself in the set.
    pub(super) included: bool,
    /// None of these is empty.
    below: BTreeMap<PathElement, FieldSet>,
}

impl FieldSet {
    /// The set of just the value itself.
    pub fn whole() -> Self {
        Self { included: true, below: BTreeMap::new() }
    }

    /// The set of one path of field names.
    pub fn of(path: &[&str]) -> Self {
        path.iter().rev().fold(Self::whole(), |inner, name| {
            let mut outer = Self::default();
            outer.put(|| PathElement::field(name), inner);
            outer
        })
    }

    pub fn is_empty(&self) -> bool {
        !self.included && self.is_leaf()
    }

    pub fn is_leaf(&self) -> bool {
        self.below.is_empty()
    }

    pub fn get(&self, step: &PathElement) -> Option<&Self> {
        self.below.get(step)
    }

    pub fn contains(&self, path: &[&str]) -> bool {
        path.iter().try_fold(self, |set, name| set.get(&PathElement::field(name))).is_some_and(|set| set.included)
    }

    /// Adds `inner` one step down. The step is not spelled unless it is needed.
    pub fn put(&mut self, step: impl FnOnce() -> PathElement, inner: Self) {
        if !inner.is_empty() {
            self.below.entry(step()).or_default().add(inner);
        }
    }

    /// Lets `edit` change what lies one step down.
    pub fn edit(&mut self, mut edit: impl FnMut(&PathElement, &mut Self)) {
        self.below.retain(|step, inner| {
            edit(step, inner);
            !inner.is_empty()
        });
    }

    /// Renames a field of the struct at `parent`.
    pub fn rename(&mut self, parent: &[&str], old: &str, new: &str) {
        if let Some(parent) = parent.iter().try_fold(self, |set, name| set.below.get_mut(&PathElement::field(name)))
            && let Some(inner) = parent.below.remove(&PathElement::field(old))
        {
            parent.put(|| PathElement::field(new), inner);
        }
    }

    pub fn add(&mut self, other: Self) {
        self.included |= other.included;
        if self.is_leaf() {
            self.below = other.below;
        } else {
            other.below.into_iter().for_each(|(step, inner)| self.put(|| step, inner));
        }
    }

    /// Removes exactly the paths of `other`; longer ones stay.
    pub fn subtract(&mut self, other: &Self) {
        self.included &= !other.included;
        if !other.is_leaf() {
            self.edit(|step, inner| other.get(step).into_iter().for_each(|theirs| inner.subtract(theirs)));
        }
    }

    pub fn without(mut self, other: &Self) -> Self {
        self.subtract(other);
        self
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = Self { included: self.included && other.included, below: BTreeMap::new() };
        for (step, inner) in &self.below {
            if let Some(theirs) = other.get(step) {
                both.put(|| step.clone(), inner.intersection(theirs));
            }
        }
        both
    }

    /// The number of paths.
    pub fn count(&self) -> usize {
        usize::from(self.included) + self.below.values().map(Self::count).sum::<usize>()
    }

    /// Visits each path as errors show it; at each level, those that end there come first.
    pub fn visit_paths(&self, path: &mut String, visit: &mut impl FnMut(&str)) {
        let mut steps: Vec<_> = self.below.iter().collect();
        steps.sort_by_cached_key(|(step, _)| step.reading_order());
        let length = path.len();
        for ending_here in [true, false] {
            for (step, inner) in &steps {
                path.push_str(&step.to_string());
                match ending_here {
                    true if inner.included => visit(path),
                    true => {}
                    false => inner.visit_paths(path, visit),
                }
                path.truncate(length);
            }
        }
    }

    pub fn from_fields_v1(fields: &Value) -> Result<Self, InvalidFields> {
        Self::decode(fields).map(|set| Self { included: false, ..set })
    }

    fn decode(fields: &Value) -> Result<Self, InvalidFields> {
        let map = match fields {
            Value::Object(map) => map,
            Value::Null => return Ok(Self::whole()),
            other => return Err(InvalidFields(other.to_string())),
        };
        let mut set = Self::default();
        for (text, inner) in map {
            if text == "." {
                set.included = true;
            } else if let Some(step) = PathElement::parse(text)? {
                set.put(|| step, Self::decode(inner)?);
            }
        }
        set.included |= set.is_leaf();
        Ok(set)
    }

    pub fn into_fields_v1(self) -> Value {
        let mut map = Map::new();
        if self.included && !self.is_leaf() {
            map.insert(".".to_owned(), Value::Object(Map::new()));
        }
        map.extend(self.below.into_iter().map(|(step, inner)| (step.0, inner.into_fields_v1())));
        Value::Object(map)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(fields: Value) -> FieldSet {
        FieldSet::from_fields_v1(&fields).unwrap()
    }

    #[test]
    fn a_clients_spelling_is_made_canonical() {
        let written = json!({"f:l": {r#"k:{"b": 1, "a": "<"}"#: {".": {}, "f:a": {}}, "z:later": {}}});
        let canonical = json!({"f:l": {r#"k:{"a":"\u003c","b":1}"#: {".": {}, "f:a": {}}}});
        assert_eq!(set(written).into_fields_v1(), canonical);
        for invalid in [json!({"name": {}}), json!({"k:[": {}}), json!({"f:a": 1}), json!({"é": {}})] {
            assert!(FieldSet::from_fields_v1(&invalid).is_err(), "{invalid}");
        }
    }

    #[test]
    fn a_path_is_independent_of_longer_ones() {
        let both = set(json!({"f:a": {".": {}, "f:b": {}}}));
        assert_eq!(both.clone().without(&FieldSet::of(&["a"])), FieldSet::of(&["a", "b"]));
        assert_eq!(both.clone().without(&FieldSet::of(&["a", "b"])), FieldSet::of(&["a"]));
        assert_eq!(both.intersection(&FieldSet::of(&["a"])), FieldSet::of(&["a"]));
        assert!(FieldSet::of(&["a"]).intersection(&FieldSet::of(&["a", "b"])).is_empty());
    }

    #[test]
    fn paths_are_listed_in_upstreams_order() {
        let fields = json!({"f:a": {r#"k:{"p":443}"#: {}, r#"k:{"p":80}"#: {}}, "f:b": {r#"v:"x""#: {}}, "f:z": {}});
        let mut paths = Vec::new();
        set(fields).visit_paths(&mut String::new(), &mut |path| paths.push(path.to_owned()));
        assert_eq!(paths, [".z", ".a[p=80]", ".a[p=443]", r#".b[="x"]"#]);
    }
}
