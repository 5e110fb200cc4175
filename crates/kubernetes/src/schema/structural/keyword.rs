//! The keywords that have a value, and how a node finds its own. Most nodes have none or one.

use std::sync::Arc;

use serde_json::Value;

use super::rules::Rule;
use super::{Additional, Junction, Node, TYPES};

pub(super) type Branches = (Junction, Box<[Node]>);

#[derive(Debug)]
pub(super) enum Keyword {
    UnknownType(Box<str>),
    Format(Box<str>),
    Pattern(Box<str>),
    Default(Arc<Value>),
    Enum(Box<[Value]>),
    Required(Box<[String]>),
    Maximum(f64),
    Minimum(f64),
    MultipleOf(f64),
    MaxLength(i64),
    MinLength(i64),
    MaxItems(i64),
    MinItems(i64),
    MaxProperties(i64),
    MinProperties(i64),
    ListType(Box<str>),
    ListKeys(Box<[String]>),
    MapType(Box<str>),
    Rules(Box<[Rule]>),
    Items(Box<Node>),
    Additional(Additional),
    Junctions(Box<[Branches]>),
    /// The keywords that the node uses although no custom resource may.
    Unsupported(Box<[&'static str]>),
}

macro_rules! find {
    ($node:expr, $variant:ident) => {
        $node.keywords.iter().find_map(|own| if let Keyword::$variant(value) = own { Some(value) } else { None })
    };
}

impl Node {
    /// The `type` keyword.
    pub fn kind(&self) -> &str {
        match self.known_type {
            Some(at) => TYPES[usize::from(at)],
            None => find!(self, UnknownType).map_or("", |text| text),
        }
    }

    pub fn default_value(&self) -> Option<&Arc<Value>> {
        find!(self, Default)
    }

    pub(super) fn additional(&self) -> &Additional {
        find!(self, Additional).unwrap_or(&Additional::Unset)
    }

    pub fn format(&self) -> &str {
        find!(self, Format).map_or("", |text| text)
    }

    pub fn pattern(&self) -> &str {
        find!(self, Pattern).map_or("", |text| text)
    }

    pub(super) fn allowed(&self) -> &[Value] {
        find!(self, Enum).map_or(&[], |all| all)
    }

    pub fn required(&self) -> &[String] {
        find!(self, Required).map_or(&[], |all| all)
    }

    pub fn list_keys(&self) -> &[String] {
        find!(self, ListKeys).map_or(&[], |all| all)
    }

    pub(super) fn rules(&self) -> &[Rule] {
        find!(self, Rules).map_or(&[], |all| all)
    }

    pub(super) fn unsupported(&self) -> &[&'static str] {
        find!(self, Unsupported).map_or(&[], |all| all)
    }

    pub(super) fn junctions(&self) -> &[Branches] {
        find!(self, Junctions).map_or(&[], |all| all)
    }

    pub fn list_type(&self) -> Option<&str> {
        find!(self, ListType).map(AsRef::as_ref)
    }

    pub fn map_type(&self) -> Option<&str> {
        find!(self, MapType).map(AsRef::as_ref)
    }

    pub fn items(&self) -> Option<&Self> {
        find!(self, Items).map(AsRef::as_ref)
    }

    pub(super) fn maximum(&self) -> Option<f64> {
        find!(self, Maximum).copied()
    }

    pub(super) fn minimum(&self) -> Option<f64> {
        find!(self, Minimum).copied()
    }

    pub(super) fn multiple_of(&self) -> Option<f64> {
        find!(self, MultipleOf).copied()
    }

    pub(super) fn max_length(&self) -> Option<i64> {
        find!(self, MaxLength).copied()
    }

    pub(super) fn min_length(&self) -> Option<i64> {
        find!(self, MinLength).copied()
    }

    pub(super) fn max_items(&self) -> Option<i64> {
        find!(self, MaxItems).copied()
    }

    pub(super) fn min_items(&self) -> Option<i64> {
        find!(self, MinItems).copied()
    }

    pub(super) fn max_properties(&self) -> Option<i64> {
        find!(self, MaxProperties).copied()
    }

    pub(super) fn min_properties(&self) -> Option<i64> {
        find!(self, MinProperties).copied()
    }
}
