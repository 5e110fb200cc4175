//! A CustomResourceDefinition's status: its accepted names, and whether it is established.

use std::collections::HashSet;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionStatus;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Names, is_within};
use crate::kinds::conditions;
use crate::kinds::optional::OptionalList;
use crate::unstructured;

pub const APPROVAL: &str = "api-approved.kubernetes.io";
/// The finalizer that keeps a CRD until its objects are deleted.
pub const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

pub fn is_established(status: &CustomResourceDefinitionStatus) -> bool {
    status.conditions.items().iter().any(|condition| condition.type_ == "Established" && condition.status == "True")
}

/// The names that the other resources of a group have.
#[derive(Default)]
pub struct TakenNames {
    resources: HashSet<String>,
    kinds: HashSet<String>,
}

impl TakenNames {
    pub fn add(&mut self, names: &Names) {
        self.resources
            .extend([&names.plural].into_iter().chain(&names.singular).chain(names.short_names.items()).cloned());
        self.kinds.extend([&names.kind].into_iter().chain(&names.list_kind).cloned());
    }
}

/// Accepts the names that are free, and establishes the definition once all are.
pub fn settle(definition: &mut Value, taken: &TakenNames, now: Timestamp) {
    let names =
        |path| unstructured::get(definition, path).and_then(|names| Names::deserialize(names).ok()).unwrap_or_default();
    let (wanted, mut accepted) = (names("spec.names"), names("status.acceptedNames"));
    let conflict = accept(&wanted, &mut accepted, taken);
    unstructured::put(definition, "status.acceptedNames", json!(accepted));
    let was_established = conditions::is_true(definition, "Established");
    let group = unstructured::text(definition, "spec.group");
    let annotation = definition["metadata"]["annotations"][APPROVAL].as_str().unwrap_or_default();
    if let Some(approval) = Approval::of(group, annotation) {
        let (is_approved, message) = (approval == Approval::Approved, approval.message(annotation));
        set(definition, "KubernetesAPIApprovalPolicyConformant", is_approved, approval.reason(), &message, now);
    }
    match &conflict {
        Some((reason, message)) => set(definition, "NamesAccepted", false, reason, message, now),
        None => set(definition, "NamesAccepted", true, "NoConflicts", "no conflicts found", now),
    }
    match conflict {
        _ if was_established => {}
        Some(_) => set(definition, "Established", false, "NotAccepted", "not all names are accepted", now),
        None => {
            set(definition, "Established", true, "InitialNamesAccepted", "the initial names have been accepted", now)
        }
    }
}

/// Returns the reason and the message of the last conflict.
fn accept(wanted: &Names, accepted: &mut Names, taken: &TakenNames) -> Option<(&'static str, String)> {
    let mut conflict = None;
    let mut is_free = |reason, wanted: &[String], own: &[String], taken: &HashSet<String>| {
        let own: HashSet<_> = own.iter().collect();
        let used = wanted.iter().filter(|name| taken.contains(*name) && !own.contains(name));
        let faults: Vec<_> = used.map(|name| format!("{name:?} is already in use")).collect();
        match faults.as_slice() {
            [] => {}
            [one] => conflict = Some((reason, one.clone())),
            many => conflict = Some((reason, format!("[{}]", many.join(", ")))),
        }
        faults.is_empty()
    };
    let one = std::slice::from_ref;
    if is_free("PluralConflict", one(&wanted.plural), one(&accepted.plural), &taken.resources) {
        accepted.plural.clone_from(&wanted.plural);
    }
    if is_free("SingularConflict", wanted.singular.as_slice(), accepted.singular.as_slice(), &taken.resources) {
        accepted.singular.clone_from(&wanted.singular);
    }
    if is_free("ShortNamesConflict", wanted.short_names.items(), accepted.short_names.items(), &taken.resources) {
        accepted.short_names.clone_from(&wanted.short_names);
    }
    if is_free("KindConflict", one(&wanted.kind), one(&accepted.kind), &taken.kinds) {
        accepted.kind.clone_from(&wanted.kind);
    }
    if is_free("ListKindConflict", wanted.list_kind.as_slice(), accepted.list_kind.as_slice(), &taken.kinds) {
        accepted.list_kind.clone_from(&wanted.list_kind);
    }
    accepted.categories.clone_from(&wanted.categories);
    conflict
}

/// The first deletion of a definition only starts the removal of its objects.
pub fn begin_deletion(definition: &mut Value, now: Timestamp) {
    unstructured::put(definition, "metadata.deletionTimestamp", unstructured::timestamp(now));
    if !unstructured::each(definition, "metadata.finalizers").any(|finalizer| finalizer == CLEANUP_FINALIZER) {
        unstructured::push(definition, "metadata.finalizers", CLEANUP_FINALIZER);
    }
    let message = "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon";
    set(definition, "Terminating", true, "InstanceDeletionPending", message, now);
}

pub fn note_deletion_in_progress(definition: &mut Value, now: Timestamp) {
    set(definition, "Terminating", true, "InstanceDeletionInProgress", "CustomResource deletion is in progress", now);
}

pub fn finish_deletion(definition: &mut Value, now: Timestamp) {
    set(definition, "Terminating", false, "InstanceDeletionCompleted", "removed all instances", now);
    if let Some(Value::Array(finalizers)) = unstructured::get_mut(definition, "metadata.finalizers") {
        finalizers.retain(|finalizer| finalizer != CLEANUP_FINALIZER);
    }
}

fn set(definition: &mut Value, condition: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
    let status = if holds { "True" } else { "False" };
    conditions::set(
        definition,
        json!({"type": condition, "status": status, "reason": reason, "message": message}),
        now,
    );
}

/// The state of the `api-approved.kubernetes.io` annotation, which a CRD in one of Kubernetes' own groups needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Approval {
    Approved,
    Bypassed,
    Missing,
    Invalid,
}

impl Approval {
    /// Returns `None` for a group that needs no approval.
    pub fn of(group: &str, annotation: &str) -> Option<Self> {
        (is_within(group, "k8s.io") || is_within(group, "kubernetes.io")).then(|| match annotation {
            "" => Self::Missing,
            _ if annotation.starts_with("unapproved") => Self::Bypassed,
            _ if url::Url::parse(annotation).is_ok_and(|url| url.has_host()) => Self::Approved,
            _ => Self::Invalid,
        })
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Approved => "ApprovedAnnotation",
            Self::Bypassed => "UnapprovedAnnotation",
            Self::Missing => "MissingAnnotation",
            Self::Invalid => "InvalidAnnotation",
        }
    }

    pub fn message(self, annotation: &str) -> String {
        let form = match self {
            Self::Approved => return format!("approved in {annotation}"),
            Self::Bypassed => return format!("not approved: {annotation:?}"),
            Self::Missing => "",
            Self::Invalid => r#" with either a URL or a reason starting with "unapproved""#,
        };
        format!(
            "protected groups must have approval annotation {APPROVAL:?}{form}, see \
             https://github.com/kubernetes/enhancements/pull/1111"
        )
    }
}
