//! Decodes request bodies, and normalizes values to the form that kube-apiserver would store.

mod budget;
mod go;
mod json;
mod order;
mod prune;
pub mod time;
mod trail;
mod typed;
mod yaml;
mod yaml_scalar;

use serde_json::Value;

pub use self::budget::ValueBudget;
pub use self::json::{json, json_at_depth};
pub use self::order::put_in_order;
use self::trail::{Complaints, Trail};
pub use self::yaml::{to_yaml, yaml, yaml_stream};
use super::types::Schema;

/// How many objects and lists may nest. Everything that walks a value recurses, so this bounds the stack; it leaves
/// room for managed fields and an enclosing list under the 128 levels that `serde_json` will read back.
pub const MAX_DEPTH: usize = 120;

/// A parsed body.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub value: Value,
    /// A message for each duplicate key, worded for `fieldValidation`.
    pub duplicates: Vec<String>,
}

/// Why a body cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    pub(super) fn new(message: impl ToString) -> Self {
        Self(message.to_string())
    }

    pub(super) fn too_deep() -> Self {
        Self(format!("exceeded max depth of {MAX_DEPTH}"))
    }
}

/// Makes `value` what kube-apiserver would return after decoding and storing it, defaults aside, and returns a
/// complaint for each unknown field that it removed.
///
/// For a built-in kind a value of the wrong type is an error, and after success the `k8s-openapi` struct can be
/// deserialized. For its sake the few times that it insists on (such as a `Condition`'s `lastTransitionTime`)
/// are Go's zero time, `0001-01-01T00:00:00Z`, when they are unset. For a custom schema only `metadata` is
/// checked; other wrong types are left for validation.
pub fn normalize(schema: &Schema, value: &mut Value) -> Result<Vec<String>, DecodeError> {
    normalize_with(schema, value, Nulls::Dropped)
}

/// What becomes of a null in a field of a custom object that is not nullable and has no default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nulls {
    Dropped,
    /// For validation to refuse, as it does after a server-side apply.
    Kept,
}

/// As [`normalize`].
pub fn normalize_with(schema: &Schema, value: &mut Value, nulls: Nulls) -> Result<Vec<String>, DecodeError> {
    let mut unknown = Complaints::default();
    if !schema.is_custom() {
        typed::normalize(schema.root(), value, &Trail::Root, &mut unknown)?;
    } else if value.is_object() {
        prune::prune(schema.root(), value, nulls, &Trail::Root, &mut unknown)?;
    } else {
        return Err(go::mismatch(go::json_kind(value), "map[string]interface {}", &Trail::Root));
    }
    Ok(unknown.into())
}

#[cfg(test)]
mod tests;
