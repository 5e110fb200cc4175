//! Bounds how many values a body may hold. In memory an object takes hundreds of times the two bytes that spell it.

use std::cell::Cell;

use serde_json::Value;

use super::DecodeError;

/// More than any storable object has, unless it consists of almost nothing but empty collections.
const MAX_COLLECTIONS: usize = 100_000;
const SCALARS_A_COLLECTION: usize = 8;

pub struct ValueBudget(Cell<usize>);

impl Default for ValueBudget {
    fn default() -> Self {
        Self(Cell::new(MAX_COLLECTIONS * SCALARS_A_COLLECTION))
    }
}

impl ValueBudget {
    pub fn scalar(&self) -> Result<(), DecodeError> {
        self.take(1)
    }

    /// Charges for an object or a list, or for a null, which may be read as either.
    pub fn collection(&self) -> Result<(), DecodeError> {
        self.take(SCALARS_A_COLLECTION)
    }

    /// Charges for a value and everything in it.
    pub fn value(&self, value: &Value) -> Result<(), DecodeError> {
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.value(item))?,
            Value::Object(members) => members.values().try_for_each(|member| self.value(member))?,
            Value::Null => {}
            _ => return self.scalar(),
        }
        self.collection()
    }

    fn take(&self, weight: usize) -> Result<(), DecodeError> {
        self.0.get().checked_sub(weight).map(|left| self.0.set(left)).ok_or_else(|| {
            let scalars = MAX_COLLECTIONS * SCALARS_A_COLLECTION;
            DecodeError(format!(
                "too many values: the limit is {MAX_COLLECTIONS} objects and lists, or {scalars} others"
            ))
        })
    }
}
