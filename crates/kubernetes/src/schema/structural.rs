//! The structural schema of a custom resource: checks of the schema, and defaulting and validation of objects.

mod check;
mod defaults;
mod field_path;
mod keyword;
mod lists;
mod properties;
mod read;
mod rules;
mod shape;
mod sizes;
mod to_type;
mod usage;
mod validate;

use serde_json::Value;

pub use self::field_path::FieldPath;
use self::keyword::Keyword;
pub use self::properties::Properties;
use super::cel::SchemaNode;
use super::field::Path;

const TYPES: &[&str] = &["array", "boolean", "integer", "number", "object", "string"];

/// One node of an `openAPIV3Schema`. Descriptions are not kept, and a keyword that it lacks takes no room.
#[derive(Debug, Default)]
pub struct Node {
    pub properties: Properties,
    keywords: Box<[Keyword]>,
    /// An index into [`TYPES`].
    known_type: Option<u8>,
    nullable: bool,
    exclusive_maximum: bool,
    exclusive_minimum: bool,
    unique_items: bool,
    has_title: bool,
    has_description: bool,
    preserves_unknown: Option<bool>,
    embedded: bool,
    pub int_or_string: bool,
    /// Whether this node or any node within it has CEL rules.
    has_rules: bool,
    /// The same for `pattern`.
    has_patterns: bool,
    /// Whether a value here is a whole object, with `apiVersion`, `kind` and `metadata`.
    pub is_resource: bool,
    /// The length of its shortest value as JSON.
    least_bytes: u64,
}

/// What `additionalProperties` says.
#[derive(Debug)]
enum Additional {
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
    fn keyword(self) -> &'static str {
        match self {
            Self::Any => "anyOf",
            Self::One => "oneOf",
            Self::All => "allOf",
            Self::Not => "not",
        }
    }
}

impl Node {
    /// Its children and its branches.
    fn within(&self) -> impl Iterator<Item = &Self> {
        let children = self.properties.iter().map(|(_, node)| node).chain(self.items()).chain(self.values());
        children.chain(self.junctions().iter().flat_map(|(_, branches)| branches))
    }

    /// Whether it has CEL rules or regular expressions, which are compiled when they are first needed.
    pub fn has_expressions(&self) -> bool {
        self.has_rules || self.has_patterns
    }

    /// The schema of a map's values.
    pub fn values(&self) -> Option<&Self> {
        if let Additional::Typed(values) = self.additional() { Some(values) } else { None }
    }

    /// The schema of what lies under a key, whether this is a struct or a map.
    pub fn member(&self, key: &str) -> Option<&Self> {
        self.properties.get(key).or_else(|| self.values())
    }

    /// Where that member of the value at `path` is.
    fn member_path(&self, path: &Path, key: &str) -> Path {
        if self.properties.contains_key(key) { path.child(key) } else { path.key(key) }
    }

    /// The schemas of the values within this one's, each with its place in the schema.
    fn children<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (Path, &'a Self)> {
        let properties = self.properties.iter().map(|(name, node)| (path.child("properties").key(name), node));
        let items = self.items().map(|items| (path.child("items"), items));
        properties.chain(items).chain(self.values().map(|values| (path.child("additionalProperties"), values)))
    }

    /// The schemas in its junctions, each with its place in the schema.
    fn branches<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (Junction, Path, &'a Self)> {
        self.junctions().iter().flat_map(move |(junction, branches)| {
            branches.iter().enumerate().map(move |(index, branch)| {
                let place = path.child(junction.keyword());
                (*junction, if *junction == Junction::Not { place } else { place.index(index) }, branch)
            })
        })
    }

    /// Whether `additionalProperties` is `true`.
    fn allows_any_key(&self) -> bool {
        matches!(self.additional(), Additional::Allowed(true))
    }

    fn keeps_unknown(&self) -> bool {
        self.preserves_unknown == Some(true)
    }

    fn is_list_of(&self, list_type: &str) -> bool {
        self.list_type() == Some(list_type)
    }

    /// Visits the objects and lists that the schema describes, parents first.
    pub fn walk(&self, value: &Value, path: &Path, visit: &mut dyn FnMut(&Self, &Value, &Path)) {
        visit(self, value, path);
        match (value, self.items()) {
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
        Node::kind(self)
    }

    fn format(&self) -> &str {
        Node::format(self)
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
        self.list_type().is_some_and(|list_type| list_type != "atomic")
    }

    fn list_keys(&self) -> &[String] {
        Node::list_keys(self)
    }

    fn property(&self, name: &str) -> Option<&dyn SchemaNode> {
        Some(self.properties.get(name)?)
    }

    fn items(&self) -> Option<&dyn SchemaNode> {
        Some(Node::items(self)?)
    }

    fn values(&self) -> Option<&dyn SchemaNode> {
        Some(Node::values(self)?)
    }

    fn most_size(&self) -> Option<u64> {
        Node::most_size(self)
    }
}
