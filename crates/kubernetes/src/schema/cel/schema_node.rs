//! The interface through which CEL reads an OpenAPI schema.

use std::fmt::Debug;

/// One node of the schema that gives JSON values their CEL types and their largest sizes.
pub trait SchemaNode: Debug + Sync {
    /// The `type` keyword.
    fn kind(&self) -> &str;

    fn format(&self) -> &str;

    fn is_int_or_string(&self) -> bool;

    /// Whether a value is a whole object, with `apiVersion`, `kind` and `metadata`.
    fn is_resource(&self) -> bool;

    /// Whether a value is such an object inside another.
    fn is_embedded(&self) -> bool;

    /// Whether this is a resource whose schema omits some of `apiVersion`, `kind` and the name fields of `metadata`.
    fn implies_identity(&self) -> bool;

    /// Whether it is a set or a list with keys, whose order means nothing.
    fn is_unordered(&self) -> bool;

    fn list_keys(&self) -> &[String];

    fn property(&self, name: &str) -> Option<&dyn SchemaNode>;

    /// The schema of a list's items.
    fn items(&self) -> Option<&dyn SchemaNode>;

    /// The schema of a map's values.
    fn values(&self) -> Option<&dyn SchemaNode>;

    /// The schema of the value under a key, in a struct or a map.
    fn member(&self, key: &str) -> Option<&dyn SchemaNode> {
        self.property(key).or_else(|| self.values())
    }

    /// The most bytes, items or entries of a value. Nothing if it has no type, and 0 if its type has no size.
    fn most_size(&self) -> Option<u64>;
}

/// The size of the largest request, which bounds a value whose schema sets no limit.
pub const REQUEST_BYTES: u64 = 3 << 20;
/// The longest string that a request can hold.
pub const MOST_TEXT: u64 = REQUEST_BYTES - 2;
