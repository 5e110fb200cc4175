//! The rules for what all kinds have in common: `metadata`, labels, annotations, label selectors and conditions.

mod object;

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, LabelSelectorRequirement, ObjectMeta};
pub use object::{finalizer_name, validate};
use serde_json::{Value, json};

use super::optional::{OptionalList, OptionalMap};
use super::{Write, names};
use crate::schema::decode::time;
use crate::schema::field::{Path, Report};
use crate::unstructured;

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// Undoes changes to `metadata`, for the kinds whose status subresource does not accept any.
pub fn restore_on_status(object: &mut Value, old: Option<&Value>, write: &Write) {
    let Some(old) = old.filter(|_| write.is_status()) else { return };
    for field in ["metadata.labels", "metadata.annotations", "metadata.finalizers", "metadata.ownerReferences"] {
        unstructured::copy(object, field, old);
    }
}

pub fn labels<T: AsRef<str>>(labels: impl IntoIterator<Item = (T, T)>, path: &Path, report: &mut Report) {
    for (key, value) in labels {
        report.check(path, key.as_ref(), names::qualified_name);
        report.check(path, value.as_ref(), names::label_value);
    }
}

pub fn annotations<T: AsRef<str>>(annotations: impl IntoIterator<Item = (T, T)>, path: &Path, report: &mut Report) {
    let mut bytes = 0;
    for (key, value) in annotations {
        report.check(path, key.as_ref(), |key| names::qualified_name(&key.to_lowercase()));
        bytes += key.as_ref().len() + value.as_ref().len();
    }
    if bytes > MAX_ANNOTATION_BYTES {
        report.too_long(path, MAX_ANNOTATION_BYTES);
    }
}

/// The metadata in a template of claims, which may have only labels and annotations.
pub fn of_claim_template(metadata: &ObjectMeta, path: &Path, report: &mut Report) {
    annotations(metadata.annotations.entries(), &path.child("annotations"), report);
    labels(metadata.labels.entries(), &path.child("labels"), report);
    for field in json!(metadata).as_object().into_iter().flat_map(|fields| fields.keys()) {
        if !matches!(field.as_str(), "labels" | "annotations") {
            report.forbidden(&path.child(if field == "uid" { "uID" } else { field }), "cannot be set");
        }
    }
}

pub fn label_selector(selector: Option<&LabelSelector>, path: &Path, report: &mut Report) {
    let Some(selector) = selector else { return };
    labels(selector.match_labels.entries(), &path.child("matchLabels"), report);
    for (path, requirement) in selector.match_expressions.at(&path.child("matchExpressions")) {
        selector_requirement(requirement, &path, report);
    }
}

fn selector_requirement(requirement: &LabelSelectorRequirement, path: &Path, report: &mut Report) {
    selector_operator(&requirement.operator, requirement.values.items(), path, report);
    report.check(&path.child("key"), &requirement.key, names::qualified_name);
    for (path, value) in requirement.values.at(&path.child("values")) {
        report.check(&path, value, names::label_value);
    }
}

/// Checks that the operator of the requirement at `path` is known and suits its values.
pub fn selector_operator(operator: &str, values: &[String], path: &Path, report: &mut Report) {
    let list = path.child("values");
    match (operator, values) {
        ("In" | "NotIn", []) => report.required(&list, "must be specified when `operator` is 'In' or 'NotIn'"),
        ("Exists" | "DoesNotExist", [_, ..]) => {
            report.forbidden(&list, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
        }
        ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {}
        _ => report.invalid(&path.child("operator"), operator, "not a valid selector operator"),
    }
}

pub fn conditions(conditions: &[Condition], path: &Path, report: &mut Report) {
    let mut types = HashSet::new();
    for (path, condition) in conditions.at(path) {
        if !types.insert(&condition.type_) {
            report.duplicate(&path.child("type"), &condition.type_);
        }
        report.check(&path.child("type"), &condition.type_, names::qualified_name);
        report.one_of(&path.child("status"), &condition.status, &["False", "True", "Unknown"]);
        if let Some(generation @ ..0) = condition.observed_generation {
            report.invalid(&path.child("observedGeneration"), generation, "must be greater than or equal to zero");
        }
        if condition.last_transition_time.0 == time::ZERO {
            report.required(&path.child("lastTransitionTime"), "");
        }
        report.check_required(&path.child("reason"), &condition.reason, condition_reason);
        report.max_bytes(&path.child("reason"), &condition.reason, 1024);
        report.max_bytes(&path.child("message"), &condition.message, 32 * 1024);
    }
}

fn condition_reason(text: &str) -> Vec<String> {
    let is_well_formed = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && !text.ends_with([',', ':'])
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_,:".contains(&byte));
    if is_well_formed {
        return Vec::new();
    }
    let rule = "a condition reason must start with alphabetic character, optionally followed by a string of \
                alphanumeric characters or '_,:', and must end with an alphanumeric character or '_'";
    let examples = ["my_name", "MY_NAME", "MyName", "ReasonA,ReasonB", "ReasonA:ReasonB"];
    vec![names::pattern_fault(rule, "[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?", &examples)]
}
