//! The types that the checker reasons with.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use super::escape::unescape;
use super::schema_node::SchemaNode;
use crate::schema::types::{self, Scalar, Shape};

#[derive(Clone, Debug)]
pub enum Type<'s> {
    /// Anything, to be checked when it is evaluated.
    Dyn,
    /// A type without parts, such as `int` or `kubernetes.Quantity`.
    Named(&'static str),
    List(Arc<Self>),
    Map(Arc<Self>, Arc<Self>),
    Optional(Arc<Self>),
    /// An object with the properties of a schema.
    Object(&'s dyn SchemaNode),
    Record(Arc<ObjectType<'s>>),
    /// An object of one of Kubernetes' own types, which may contain themselves.
    Builtin(&'s types::Struct),
    /// In a signature, any one type. Elsewhere, one that nothing has determined, as of the items of `[]`.
    Parameter(u8),
}

/// An object whose fields the caller declares.
#[derive(Clone, Debug)]
pub struct ObjectType<'s> {
    pub name: &'static str,
    pub fields: BTreeMap<String, Type<'s>>,
}

impl<'s> Type<'s> {
    pub const BOOL: Self = Self::Named("bool");
    pub const INT: Self = Self::Named("int");
    pub const STRING: Self = Self::Named("string");
    pub const NULL: Self = Self::Named("null");
    pub const AUTHORIZER: Self = Self::Named("kubernetes.authorization.Authorizer");
    pub const RESOURCE_CHECK: Self = Self::Named("kubernetes.authorization.ResourceCheck");
    pub(super) const DURATION: Self = Self::Named("duration");
    pub const TIMESTAMP: Self = Self::Named("timestamp");
    pub(super) const UNKNOWN: Self = Self::Parameter(0);

    pub fn list(item: Self) -> Self {
        Self::List(Arc::new(item))
    }

    /// Only scalars can be keys, and keeping no other type there keeps types from doubling with each macro.
    pub fn map(key: Self, value: Self) -> Self {
        let key = if matches!(key, Self::Named(_) | Self::Parameter(_)) { key } else { Self::Dyn };
        Self::Map(Arc::new(key), Arc::new(value))
    }

    pub fn optional(value: Self) -> Self {
        Self::Optional(Arc::new(value))
    }

    pub fn record<'n>(name: &'static str, fields: impl IntoIterator<Item = (&'n str, Self)>) -> Self {
        let fields = fields.into_iter().map(|(field, own)| (field.to_owned(), own)).collect();
        Self::Record(Arc::new(ObjectType { name, fields }))
    }

    /// The type of the values that a schema describes.
    pub fn of(node: &'s dyn SchemaNode) -> Self {
        match (node.kind(), node.format()) {
            _ if node.is_int_or_string() => Self::Dyn,
            ("boolean", _) => Self::BOOL,
            ("integer", _) => Self::INT,
            ("number", _) => Self::Named("double"),
            ("string", "byte") => Self::Named("bytes"),
            ("string", "duration") => Self::DURATION,
            ("string", "date" | "date-time") => Self::TIMESTAMP,
            ("string", _) => Self::STRING,
            ("array", _) => Self::list(node.items().map_or(Self::Dyn, Self::of)),
            ("object", _) => {
                node.values().map_or(Self::Object(node), |values| Self::map(Self::STRING, Self::of(values)))
            }
            _ => Self::Dyn,
        }
    }

    /// The type of the values of a built-in type.
    pub fn described(own: &'s types::Type) -> Self {
        match own.shape() {
            Shape::Scalar(Scalar::String) => Self::STRING,
            Shape::Scalar(Scalar::Bool) => Self::BOOL,
            Shape::Scalar(Scalar::Int32 | Scalar::Int64) => Self::INT,
            Shape::Scalar(Scalar::Double) => Self::Named("double"),
            Shape::Scalar(Scalar::Bytes) => Self::Named("bytes"),
            Shape::Scalar(Scalar::Time | Scalar::MicroTime) => Self::TIMESTAMP,
            Shape::Scalar(Scalar::Quantity | Scalar::IntOrString) | Shape::Untyped => Self::Dyn,
            Shape::Struct(fields) => Self::Builtin(fields),
            Shape::Map(value) => Self::map(Self::STRING, Self::described(value)),
            Shape::List(list) => Self::list(Self::described(&list.item)),
        }
    }

    /// The type of a field of an object or a record.
    pub(super) fn field(&self, name: &str) -> Option<Self> {
        match self {
            Self::Record(record) => record.fields.get(name).cloned(),
            Self::Builtin(fields) => fields.field(&unescape(name)).map(|field| Self::described(&field.ty)),
            Self::Object(node) => {
                let declared = node.property(&unescape(name));
                let is_named = |metadata: &dyn SchemaNode| metadata.property("name").is_some();
                match name {
                    "apiVersion" | "kind" if node.is_resource() => Some(Self::STRING),
                    "metadata"
                        if node.is_resource() && declared.is_none_or(|own| !node.is_embedded() || !is_named(own)) =>
                    {
                        Some(Self::record("metadata", [("name", Self::STRING), ("generateName", Self::STRING)]))
                    }
                    _ => declared.map(Self::of),
                }
            }
            _ => None,
        }
    }

    /// The type that describes the values of both, unless they cannot be alike.
    pub(super) fn join(&self, other: &Self) -> Option<Self> {
        let may_be_null = |own: &Self| match own {
            Self::Named(name) => name.contains('.') || ["duration", "timestamp"].contains(name),
            _ => matches!(own, Self::Object(_) | Self::Record(_) | Self::Builtin(_) | Self::Optional(_)),
        };
        Some(match (self, other) {
            (Self::Dyn, _) | (_, Self::Dyn) => Self::Dyn,
            (Self::Parameter(_), known) | (known, Self::Parameter(_)) => known.clone(),
            (Self::Named("null"), known) | (known, Self::Named("null")) if may_be_null(known) => known.clone(),
            (Self::Named(one), Self::Named(two)) if one == two => self.clone(),
            (Self::Object(one), Self::Object(two)) if std::ptr::addr_eq(*one, *two) => self.clone(),
            (Self::Record(one), Self::Record(two)) if one.name == two.name => self.clone(),
            (Self::Builtin(one), Self::Builtin(two)) if one.name == two.name => self.clone(),
            (Self::List(one), Self::List(two)) => Self::list(one.join(two)?),
            (Self::Optional(one), Self::Optional(two)) => Self::optional(one.join(two)?),
            (Self::Map(key, value), Self::Map(other_key, other)) => Self::map(key.join(other_key)?, value.join(other)?),
            _ => return None,
        })
    }

    pub(super) fn depth(&self) -> usize {
        match self {
            Self::List(inner) | Self::Map(_, inner) | Self::Optional(inner) => 1 + inner.depth(),
            _ => 0,
        }
    }
}

impl Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dyn | Self::Parameter(_) => f.write_str("dyn"),
            Self::Named(name) => f.write_str(name),
            Self::List(item) => write!(f, "list({item})"),
            Self::Map(key, value) => write!(f, "map({key}, {value})"),
            Self::Optional(value) => write!(f, "optional_type({value})"),
            Self::Object(_) => f.write_str("object"),
            Self::Builtin(fields) => f.write_str(fields.name),
            Self::Record(record) => f.write_str(record.name),
        }
    }
}
