//! What makes each kind different from the others: one [`Strategy`] a kind. No I/O and no tenants.

mod strategy;

pub use strategy::{Column, Kind, Policy, Propagation, SelectableField, Strategy, Subresource, Write};

/// The strategy of a built-in kind.
pub fn strategy(_group: &str, _version: &str, _kind: &str) -> Option<&'static dyn Strategy> {
    None
}
