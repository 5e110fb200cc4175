//! Reads a schema from its JSON text, one node at a time. A tree of the whole text would take thirty times its size.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Result, Value};

use super::rules::Rule;
use super::{Additional, Junction, Keyword, Node, Properties, TYPES};

/// One node as it is written, with the nodes within it still as text.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Declared<'a> {
    #[serde(rename = "type")]
    kind: Option<Box<str>>,
    format: Option<Box<str>>,
    pattern: Option<Box<str>>,
    nullable: bool,
    default: Option<Arc<Value>>,
    #[serde(rename = "enum")]
    allowed: Option<Box<[Value]>>,
    required: Option<Box<[String]>>,
    maximum: Option<f64>,
    minimum: Option<f64>,
    multiple_of: Option<f64>,
    max_length: Option<i64>,
    min_length: Option<i64>,
    max_items: Option<i64>,
    min_items: Option<i64>,
    max_properties: Option<i64>,
    min_properties: Option<i64>,
    exclusive_maximum: bool,
    exclusive_minimum: bool,
    unique_items: bool,
    title: Option<IgnoredAny>,
    description: Option<IgnoredAny>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown: Option<bool>,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    embedded: bool,
    #[serde(rename = "x-kubernetes-int-or-string")]
    int_or_string: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: Option<Box<str>>,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_keys: Option<Box<[String]>>,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: Option<Box<str>>,
    #[serde(rename = "x-kubernetes-validations")]
    rules: Option<Box<[Rule]>>,
    #[serde(borrow)]
    properties: Option<BTreeMap<Box<str>, &'a RawValue>>,
    items: Option<&'a RawValue>,
    additional_properties: Option<&'a RawValue>,
    any_of: Option<Vec<&'a RawValue>>,
    one_of: Option<Vec<&'a RawValue>>,
    all_of: Option<Vec<&'a RawValue>>,
    not: Option<&'a RawValue>,
    id: Option<IgnoredAny>,
    #[serde(rename = "$schema")]
    schema: Option<IgnoredAny>,
    #[serde(rename = "$ref")]
    reference: Option<IgnoredAny>,
    additional_items: Option<IgnoredAny>,
    pattern_properties: Option<IgnoredAny>,
    definitions: Option<IgnoredAny>,
    dependencies: Option<IgnoredAny>,
}

impl Node {
    /// Reads the schema of a whole object.
    pub fn root(schema: &Value) -> Result<Box<Self>> {
        Self::parse(to_raw_value(schema)?.get())
    }

    /// As [`Self::root`], from JSON text.
    pub fn parse(schema: &str) -> Result<Box<Self>> {
        Ok(Box::new(Self { is_resource: true, ..Self::read(schema)? }))
    }

    /// Children are read here rather than by `serde`, whose frames are too large for the deepest schemas.
    fn read(text: &str) -> Result<Self> {
        let mut declared = Declared::parse(text)?;
        let within = declared.properties.take().unwrap_or_default();
        let (mut properties, mut keywords) = (Vec::with_capacity(within.len()), Vec::new());
        for (name, property) in within {
            properties.push((name, Self::read(property.get())?));
        }
        if let Some(items) = declared.items.filter(|items| items.get().starts_with('{')) {
            keywords.push(Keyword::Items(Box::new(Self::read(items.get())?)));
        }
        if let Some(values) = declared.additional_properties {
            keywords.push(Keyword::Additional(match values.get().parse() {
                Ok(allowed) => Additional::Allowed(allowed),
                Err(_) => Additional::Typed(Box::new(Self::read(values.get())?)),
            }));
        }
        let mut junctions = Vec::new();
        for (junction, given) in declared.take_junctions() {
            junctions.push((junction, given.iter().map(|branch| Self::read(branch.get())).collect::<Result<_>>()?));
        }
        keywords.extend((!junctions.is_empty()).then(|| Keyword::Junctions(junctions.into())));
        Ok(declared.into_node(Properties(properties.into()), keywords))
    }
}

impl<'a> Declared<'a> {
    /// A schema that is only `true` or `false` declares nothing.
    #[inline(never)]
    fn parse(text: &'a str) -> Result<Box<Self>> {
        if text.parse::<bool>().is_ok() { Ok(Box::default()) } else { serde_json::from_str(text) }
    }

    fn take_junctions(&mut self) -> Vec<(Junction, Vec<&'a RawValue>)> {
        let all = [
            (Junction::Any, self.any_of.take()),
            (Junction::One, self.one_of.take()),
            (Junction::All, self.all_of.take()),
            (Junction::Not, self.not.map(|branch| vec![branch])),
        ];
        all.into_iter().filter_map(|(junction, branches)| Some((junction, branches?))).collect()
    }

    fn unsupported(&self) -> Box<[&'static str]> {
        let all = [
            ("id", self.id),
            ("$schema", self.schema),
            ("$ref", self.reference),
            ("additionalItems", self.additional_items),
            ("patternProperties", self.pattern_properties),
            ("definitions", self.definitions),
            ("dependencies", self.dependencies),
            ("items", self.items.filter(|items| items.get().starts_with('[')).map(|_| IgnoredAny)),
        ];
        all.into_iter().filter_map(|(keyword, given)| given.map(|_| keyword)).collect()
    }

    /// `nested` has the keywords that hold other nodes.
    #[inline(never)]
    fn into_node(self, properties: Properties, nested: Vec<Keyword>) -> Node {
        let known_type = (0..).zip(TYPES).find(|(_, name)| self.kind.as_deref() == Some(name)).map(|(at, _)| at);
        let own = [
            Some(self.unsupported()).filter(|all| !all.is_empty()).map(Keyword::Unsupported),
            self.kind.filter(|_| known_type.is_none()).map(Keyword::UnknownType),
            self.format.map(Keyword::Format),
            self.pattern.map(Keyword::Pattern),
            self.default.map(Keyword::Default),
            self.allowed.map(Keyword::Enum),
            self.required.map(Keyword::Required),
            self.maximum.map(Keyword::Maximum),
            self.minimum.map(Keyword::Minimum),
            self.multiple_of.map(Keyword::MultipleOf),
            self.max_length.map(Keyword::MaxLength),
            self.min_length.map(Keyword::MinLength),
            self.max_items.map(Keyword::MaxItems),
            self.min_items.map(Keyword::MinItems),
            self.max_properties.map(Keyword::MaxProperties),
            self.min_properties.map(Keyword::MinProperties),
            self.list_type.map(Keyword::ListType),
            self.list_keys.map(Keyword::ListKeys),
            self.map_type.map(Keyword::MapType),
            self.rules.map(Keyword::Rules),
        ];
        let mut node = Node {
            properties,
            keywords: own.into_iter().flatten().chain(nested).collect(),
            known_type,
            nullable: self.nullable,
            exclusive_maximum: self.exclusive_maximum,
            exclusive_minimum: self.exclusive_minimum,
            unique_items: self.unique_items,
            has_title: self.title.is_some(),
            has_description: self.description.is_some(),
            preserves_unknown: self.preserves_unknown,
            embedded: self.embedded,
            int_or_string: self.int_or_string,
            is_resource: self.embedded,
            ..Node::default()
        };
        node.has_rules = !node.rules().is_empty() || node.within().any(|child| child.has_rules);
        node.has_patterns = !node.pattern().is_empty() || node.within().any(|child| child.has_patterns);
        node.least_bytes = node.measure();
        node
    }
}
