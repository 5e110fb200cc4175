//! Brings an incoming object into a resource's normal form: its type, namespace, known fields and defaults.

use serde_json::Value;

use super::Resource;
use crate::schema::decode::{DecodeError, Nulls, normalize_with};
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status, Subject};
use crate::unstructured;

/// Brings an object into normal form and fills in its defaults. Returns the complaints about fields that it dropped.
pub fn normalize_and_default(form: &Resource, object: &mut Value) -> Result<Vec<String>, DecodeError> {
    normalize_and_default_with(form, object, Nulls::Dropped)
}

pub fn normalize_and_default_with(
    form: &Resource,
    object: &mut Value,
    nulls: Nulls,
) -> Result<Vec<String>, DecodeError> {
    let unknown = normalize_with(&form.schema(), object, nulls)?;
    if !form.is_stored_form() {
        *object = form.to_stored(object.take());
    }
    form.strategy.set_defaults(object);
    if !form.is_stored_form() {
        *object = form.to_served(object.take());
    }
    Ok(unknown)
}

/// Fills in a missing `kind` and `apiVersion`, and refuses wrong ones. Returns the kind and the version.
pub fn check_type<'a>(form: &'a Resource, object: &mut Value) -> Result<(&'a str, &'a str)> {
    let expected = &form.info.kind;
    if !object.is_object() {
        return Err(Status::bad_request(format_args!("the body must be an object of the kind {expected}")));
    }
    if form.defined.is_some() && unstructured::text(object, "kind") != expected {
        return Err(wrong_custom_kind(form, object));
    }
    unstructured::set_if_zero(object, "kind", expected.as_str());
    unstructured::set_if_zero(object, "apiVersion", form.api_version.as_str());
    unstructured::set(object, "metadata", serde_json::Map::new());
    let (kind, api_version) = (unstructured::text(object, "kind"), unstructured::text(object, "apiVersion"));
    if kind != expected {
        return Err(Status::bad_request(format_args!(
            "{kind} in version {api_version:?} cannot be handled as a {expected}"
        )));
    }
    // kubectl before 1.22, and the drain libraries of its time, send an Eviction as `policy/v1beta1`.
    if api_version != form.api_version && (kind, api_version) != ("Eviction", "policy/v1beta1") {
        return Err(Status::bad_request(format_args!(
            "the API version in the data ({api_version}) does not match the expected API version ({})",
            form.api_version
        )));
    }
    Ok((expected, &form.version))
}

/// A custom object must state its kind.
fn wrong_custom_kind(form: &Resource, object: &Value) -> Status {
    let (kind, expected, mut report) = (unstructured::text(object, "kind"), &form.info.kind, Report::default());
    if kind.is_empty() {
        let why = "Object 'Kind' is missing";
        return Status::bad_request(format_args!(
            "the object provided is unrecognized (must be of type {expected}): {why}"
        ));
    }
    report.invalid(&Path::new("kind"), kind, format!("must be {expected}"));
    Status::invalid(
        Subject { group: &form.group, kind, name: unstructured::text(object, "metadata.name") },
        &report.errors,
    )
}

/// Gives an object the request's namespace, and refuses one that names another.
pub fn set_namespace(namespace: &str, object: &mut Value) -> Result<()> {
    match (namespace, unstructured::text(object, "metadata.namespace")) {
        ("", _) => drop(unstructured::remove(object, "metadata.namespace")),
        (wanted, "") => unstructured::put(object, "metadata.namespace", wanted),
        (wanted, own) if wanted == own => {}
        _ => {
            let message = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(Status::bad_request(message));
        }
    }
    Ok(())
}
