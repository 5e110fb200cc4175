//! The workload kinds, which create and manage pods, and the validation that they share.

pub mod controller_revision;
pub mod cron_job;
pub mod daemon_set;
pub mod deployment;
pub mod disruption_budget;
pub mod int_or_percent;
pub mod job;
pub mod pod_template;
pub mod replica_set;
pub mod replication_controller;
pub mod stateful_set;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use super::optional::OptionalText;
use super::pod::template::Template;
use super::pod::warnings;
use super::{Column, Policy, Subresource, Write, metadata};
use crate::schema::field::{Path, Report};
use crate::schema::selector::Selector;

const POLICY: Policy = Policy { generation_follows: &["spec"], ..Policy::DEFAULT };
const TEMPLATE: &str = "spec.template";
const SELECTOR: Column = Column::wide("Selector", "The labels by which its pods are found.");

/// The old object, if this write is to the status.
fn status_write<'a, T>(old: Option<&'a T>, write: &Write) -> Option<&'a T> {
    old.filter(|_| write.subresource == Some(Subresource::Status))
}

/// Warnings are for valid objects, and are not repeated while the spec stays the same.
fn deserves_warnings(metadata: &ObjectMeta, old: Option<&ObjectMeta>, report: &Report) -> bool {
    report.errors.is_empty() && old.is_none_or(|old| old.generation != metadata.generation)
}

/// Warns of the template and, on create, of a name that will not suit the pods.
fn warn(metadata: &ObjectMeta, old: Option<&ObjectMeta>, template: &Template, path: &str, report: &mut Report) {
    if deserves_warnings(metadata, old, report) {
        if old.is_none() {
            warnings::of_name(metadata, "Pod names and hostnames", report);
        }
        template.warn(&Path::new(path), report);
    }
}

/// Checks `spec.selector`, which must select something. `kind` is as the message has it.
fn selector(selector: Option<&LabelSelector>, kind: &str, report: &mut Report) {
    let path = Path::new("spec.selector");
    metadata::label_selector(selector, &path, report);
    if selector == Some(&LabelSelector::default()) {
        report.invalid(&path, selector, format!("empty selector is invalid for {kind}"));
    }
}

/// Checks that a selector selects the pods of `spec.template`, and returns whether it is well formed.
fn selects_template(selector: Option<&LabelSelector>, template: &Template, report: &mut Report) -> bool {
    let mut syntax = Report::default();
    metadata::label_selector(selector, &Path::default(), &mut syntax);
    if !syntax.errors.is_empty() {
        return false;
    }
    let selector = selector.and_then(|selector| Selector::from_api(selector).ok());
    if !selector.is_some_and(|selector| selector.matches(&template.metadata.labels)) {
        mismatch(template, report);
    }
    true
}

fn mismatch(template: &Template, report: &mut Report) {
    let path = Path::new("spec.template.metadata.labels");
    report.invalid(&path, &template.metadata.labels, "`selector` does not match template `labels`");
}

/// Checks the selector and template of a ReplicaSet or a Deployment.
fn replicated(selected_by: Option<&LabelSelector>, template: &Template, report: &mut Report) {
    let path = Path::new("spec.selector");
    if selected_by.is_none() {
        report.required(&path, "");
    }
    selector(selected_by, "deployment", report);
    if selects_template(selected_by, template, report) {
        template.check(&Path::new(TEMPLATE), report);
        runs_forever(template, "ReplicaSet", report);
    } else {
        report.invalid(&path, selected_by, "invalid label selector");
    }
}

fn runs_forever(template: &Template, kind: &str, report: &mut Report) {
    let path = Path::new("spec.template.spec");
    report.one_of(&path.child("restartPolicy"), template.spec.restart_policy.text(), &["Always"]);
    if template.spec.active_deadline_seconds.is_some() {
        report.forbidden(
            &path.child("activeDeadlineSeconds"),
            format!("activeDeadlineSeconds in {kind} is not Supported"),
        );
    }
}

/// Checks that none of the named numbers under `parent` is negative.
fn counts<N: Into<i64> + Copy>(parent: &str, numbers: &[(&str, Option<N>)], report: &mut Report) {
    for (field, number) in numbers {
        if let Some(number) = number.map(Into::into).filter(|number: &i64| number.is_negative()) {
            report.non_negative(&Path::new(parent).child(field), number);
        }
    }
}

/// The numbers in the status of any kind that has replicas. Each kind has some of them.
#[derive(Debug, Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaCounts {
    observed_generation: i64,
    replicas: i32,
    fully_labeled_replicas: i32,
    current_replicas: i32,
    updated_replicas: i32,
    ready_replicas: i32,
    available_replicas: i32,
    unavailable_replicas: i32,
    collision_count: Option<i32>,
}

impl ReplicaCounts {
    /// `parts` are the kind's own counts that `replicas` includes, and `ready` is how its messages name `readyReplicas`.
    fn check(&self, old: &Self, parts: &[&str], ready: &str, report: &mut Report) {
        let path = Path::new("status");
        report.non_negative(&path.child("observedGeneration"), self.observed_generation);
        report.non_negative(&path.child("replicas"), self.replicas);
        report.non_negative(&path.child("unavailableReplicas"), self.unavailable_replicas);
        for (field, part) in [
            ("fullyLabeledReplicas", self.fully_labeled_replicas),
            ("currentReplicas", self.current_replicas),
            ("updatedReplicas", self.updated_replicas),
            ("readyReplicas", self.ready_replicas),
            ("availableReplicas", self.available_replicas),
        ] {
            report.non_negative(&path.child(field), part);
            let is_counted = parts.contains(&field) || matches!(field, "readyReplicas" | "availableReplicas");
            if is_counted && part > self.replicas {
                report.invalid(&path.child(field), part, "cannot be greater than status.replicas");
            }
        }
        if self.available_replicas > self.ready_replicas {
            let fault = format!("cannot be greater than {ready}");
            report.invalid(&path.child("availableReplicas"), self.available_replicas, fault);
        }
        collisions(self.collision_count, old.collision_count, report);
    }
}

fn collisions(count: Option<i32>, old: Option<i32>, report: &mut Report) {
    let path = Path::new("status.collisionCount");
    report.non_negative(&path, count.unwrap_or_default());
    if count < old {
        report.invalid(&path, count.unwrap_or_default(), "cannot be decremented");
    }
}
