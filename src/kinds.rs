//! What makes each kind different from the others: one [`Strategy`] a kind. No I/O and no tenants.

pub mod address;
mod checks;
pub mod defaults;
pub mod metadata;

pub mod optional;
mod plain;
pub mod pod;
mod strategy;
pub mod table;
pub mod view;

pub use crate::schema::names;
pub use strategy::{Column, Kind, Policy, Propagation, SelectableField, Strategy, Subresource, Write};

/// The strategy of a kind that has no rules of its own, and no columns but its name and time of creation.
pub static PLAIN: &dyn Strategy = &plain::Plain;

/// The group, version, kind and strategy of every built-in kind that is stored.
static KINDS: &[(&str, &str, &str, &dyn Strategy)] = &[("", "v1", "Pod", &pod::Pods)];

/// The strategy of a built-in kind.
pub fn strategy(group: &str, version: &str, kind: &str) -> Option<&'static dyn Strategy> {
    KINDS.iter().find(|row| (row.2, row.1, row.0) == (kind, version, group)).map(|row| row.3)
}
