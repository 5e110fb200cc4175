//! Refuses to create objects in a missing or terminating namespace, and to delete the system's namespaces.

use serde_json::Value;

use crate::cluster::{Attributes, Operation};
use crate::status::{Result, Status, Subject};
use crate::store::Key;

/// The status cause that tells controllers to stop retrying.
pub const NAMESPACE_TERMINATING: &str = "NamespaceTerminating";

const PERMANENT: [&str; 3] = ["default", "kube-system", "kube-public"];

pub fn check_write(attributes: &Attributes, object: &Value) -> Result<()> {
    let name = attributes.key.namespace();
    // An object that has outlived its namespace can still have its finalizers removed.
    let is_leaving = attributes.old.is_some_and(|old| old.pointer("/metadata/deletionTimestamp").is_some());
    if name.is_empty() || is_leaving {
        return Ok(());
    }
    let namespace = attributes.store.peek(&Key::new("namespaces", "", name));
    let namespace = namespace.ok_or_else(|| Status::not_found(Subject { group: "", kind: "namespaces", name }))?;
    if attributes.operation == Operation::Create && namespace.meta().is_deleting() {
        let why = format!("unable to create new content in namespace {name} because it is being terminated");
        let cause = format!("namespace {name} is being terminated");
        return Err(attributes.forbidden(Some(object), why).with_cause(
            NAMESPACE_TERMINATING,
            cause,
            "metadata.namespace",
        ));
    }
    Ok(())
}

pub fn check_delete(attributes: &Attributes) -> Result<()> {
    if attributes.key.resource() == "namespaces" && PERMANENT.contains(&attributes.key.name()) {
        return Err(attributes.forbidden(None, "this namespace may not be deleted"));
    }
    Ok(())
}
