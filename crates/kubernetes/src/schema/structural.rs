//! The structural schema of a custom resource: checks of the schema, and defaulting and validation of objects.

mod check;
mod defaults;
mod field_path;
mod keywords;
mod lists;
mod rules;
mod shape;
mod sizes;
mod validate;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use regex::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

pub use self::field_path::FieldPath;
use self::rules::Rule;
use super::cel::SchemaNode;
use super::field::Path;
use super::pattern;

/// One node of an `openAPIV3Schema`. Descriptions are not kept.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node {
    #[serde(rename = "type")]
    pub kind: String,
    pub format: String,
    nullable: bool,
    default: Option<Value>,
    #[serde(rename = "enum")]
    allowed: Vec<Value>,
    maximum: Option<f64>,
    exclusive_maximum: bool,
    minimum: Option<f64>,
    exclusive_minimum: bool,
    multiple_of: Option<f64>,
    max_length: Option<i64>,
    min_length: Option<i64>,
    pattern: String,
    max_items: Option<i64>,
    min_items: Option<i64>,
    unique_items: bool,
    max_properties: Option<i64>,
    min_properties: Option<i64>,
    required: Vec<String>,
    title: Option<IgnoredAny>,
    description: Option<IgnoredAny>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown: Option<bool>,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    embedded: bool,
    #[serde(rename = "x-kubernetes-int-or-string")]
    pub int_or_string: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    pub list_type: Option<String>,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    pub list_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: Option<String>,
    #[serde(rename = "x-kubernetes-validations")]
    rules: Vec<Rule>,
    /// Whether this node or any node within it has CEL rules.
    #[serde(skip)]
    has_rules: bool,
    /// The same for `pattern`.
    #[serde(skip)]
    has_patterns: bool,
    /// The length of its shortest value as JSON.
    #[serde(skip)]
    least_bytes: u64,
    #[serde(skip)]
    pub properties: BTreeMap<String, Box<Self>>,
    #[serde(skip)]
    pub items: Option<Box<Self>>,
    #[serde(skip)]
    additional: Additional,
    #[serde(skip)]
    junctions: Vec<(Junction, Vec<Self>)>,
    /// The keywords that it uses although no custom resource may.
    #[serde(skip)]
    unsupported: Vec<&'static str>,
    /// Whether a value here is a whole object, with `apiVersion`, `kind` and `metadata`.
    #[serde(skip)]
    pub is_resource: bool,
    #[serde(skip)]
    regex: OnceLock<Result<Regex, String>>,
}

/// What `additionalProperties` says.
#[derive(Debug, Default)]
enum Additional {
    #[default]
    Unset,
    Allowed(bool),
    Typed(Box<Node>),
}

/// A logical junctor, such as `allOf`, which combines further conditions on the same value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Junction {
    Any,
    One,
    All,
    Not,
}

impl Junction {
    const EACH: [Self; 4] = [Self::Any, Self::One, Self::All, Self::Not];

    fn keyword(self) -> &'static str {
        match self {
            Self::Any => "anyOf",
            Self::One => "oneOf",
            Self::All => "allOf",
            Self::Not => "not",
        }
    }
}

const UNSUPPORTED: [&str; 7] =
    ["id", "$schema", "$ref", "additionalItems", "patternProperties", "definitions", "dependencies"];

impl Node {
    /// Reads the schema of a whole object.
    pub fn root(schema: &Value) -> serde_json::Result<Box<Self>> {
        let mut root = Self::read(schema)?;
        root.is_resource = true;
        Ok(root)
    }

    /// Children are read here rather than by `serde`, whose frames are too large for the deepest schemas.
    fn read(schema: &Value) -> serde_json::Result<Box<Self>> {
        let mut node = Self::read_keywords(schema)?;
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            node.properties.insert(name.clone(), Self::read(property)?);
        }
        node.items = schema.get("items").filter(|items| items.is_object()).map(Self::read).transpose()?;
        node.additional = match &schema["additionalProperties"] {
            Value::Null => Additional::Unset,
            Value::Bool(allowed) => Additional::Allowed(*allowed),
            values => Additional::Typed(Self::read(values)?),
        };
        for junction in Junction::EACH {
            let Some(given) = schema.get(junction.keyword()) else { continue };
            let mut branches = Vec::new();
            for branch in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
                branches.push(*Self::read(branch)?);
            }
            node.junctions.push((junction, branches));
        }
        node.has_rules = !node.rules.is_empty() || node.within().any(|child| child.has_rules);
        node.has_patterns = !node.pattern.is_empty() || node.within().any(|child| child.has_patterns);
        node.least_bytes = node.measure();
        Ok(node)
    }

    #[inline(never)]
    fn read_keywords(schema: &Value) -> serde_json::Result<Box<Self>> {
        let mut node = Box::new(Self::deserialize(schema)?);
        node.is_resource = node.embedded;
        node.unsupported.extend(UNSUPPORTED.iter().filter(|keyword| schema.get(keyword).is_some()));
        node.unsupported.extend(schema["items"].is_array().then_some("items"));
        Ok(node)
    }

    /// Its children and its branches.
    fn within(&self) -> impl Iterator<Item = &Self> {
        let children = self.properties.values().chain(&self.items).map(AsRef::as_ref).chain(self.values());
        children.chain(self.junctions.iter().flat_map(|(_, branches)| branches))
    }

    /// Whether it has CEL rules or regular expressions, which are compiled when they are first needed.
    pub fn has_expressions(&self) -> bool {
        self.has_rules || self.has_patterns
    }

    /// The schema of a map's values.
    pub fn values(&self) -> Option<&Self> {
        if let Additional::Typed(values) = &self.additional { Some(values) } else { None }
    }

    /// The schema of what lies under a key, whether this is a struct or a map.
    pub fn member(&self, key: &str) -> Option<&Self> {
        self.properties.get(key).map(AsRef::as_ref).or_else(|| self.values())
    }

    /// Where that member of the value at `path` is.
    fn member_path(&self, path: &Path, key: &str) -> Path {
        if self.properties.contains_key(key) { path.child(key) } else { path.key(key) }
    }

    /// The schemas of the values within this one's, each with its place in the schema.
    fn children<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (Path, &'a Self)> {
        let properties = self.properties.iter().map(|(name, node)| (path.child("properties").key(name), &**node));
        let items = self.items.as_deref().map(|items| (path.child("items"), items));
        properties.chain(items).chain(self.values().map(|values| (path.child("additionalProperties"), values)))
    }

    /// The schemas in its junctions, each with its place in the schema.
    fn branches<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (Junction, Path, &'a Self)> {
        self.junctions.iter().flat_map(move |(junction, branches)| {
            branches.iter().enumerate().map(move |(index, branch)| {
                let place = path.child(junction.keyword());
                (*junction, if *junction == Junction::Not { place } else { place.index(index) }, branch)
            })
        })
    }

    fn regex(&self) -> Option<&Result<Regex, String>> {
        (!self.pattern.is_empty()).then(|| self.regex.get_or_init(|| pattern::compile(&self.pattern)))
    }

    fn keeps_unknown(&self) -> bool {
        self.preserves_unknown == Some(true)
    }

    fn is_list_of(&self, list_type: &str) -> bool {
        self.list_type.as_deref() == Some(list_type)
    }

    /// Visits the objects and lists that the schema describes, parents first.
    pub fn walk(&self, value: &Value, path: &Path, visit: &mut dyn FnMut(&Self, &Value, &Path)) {
        visit(self, value, path);
        match (value, &self.items) {
            (Value::Object(members), _) => {
                for (key, member) in members.iter().filter(|(_, member)| member.is_object() || member.is_array()) {
                    if let Some(node) = self.member(key) {
                        node.walk(member, &self.member_path(path, key), visit);
                    }
                }
            }
            (Value::Array(items), Some(node)) => {
                items.iter().enumerate().for_each(|(index, item)| node.walk(item, &path.index(index), visit));
            }
            _ => {}
        }
    }

    pub fn is_embedded(&self) -> bool {
        self.embedded
    }
}

impl SchemaNode for Node {
    fn kind(&self) -> &str {
        &self.kind
    }

    fn format(&self) -> &str {
        &self.format
    }

    fn is_int_or_string(&self) -> bool {
        self.int_or_string
    }

    fn is_resource(&self) -> bool {
        self.is_resource
    }

    fn is_embedded(&self) -> bool {
        self.embedded
    }

    fn implies_identity(&self) -> bool {
        Node::implies_identity(self)
    }

    fn is_unordered(&self) -> bool {
        self.list_type.as_deref().is_some_and(|list_type| list_type != "atomic")
    }

    fn list_keys(&self) -> &[String] {
        &self.list_keys
    }

    fn property(&self, name: &str) -> Option<&dyn SchemaNode> {
        Some(&**self.properties.get(name)?)
    }

    fn items(&self) -> Option<&dyn SchemaNode> {
        Some(self.items.as_deref()?)
    }

    fn values(&self) -> Option<&dyn SchemaNode> {
        Some(Node::values(self)?)
    }

    fn most_size(&self) -> Option<u64> {
        Node::most_size(self)
    }
}
