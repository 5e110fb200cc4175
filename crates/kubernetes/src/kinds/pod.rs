//! Pods, and the pod templates inside other kinds.

pub mod check;
mod columns;
pub mod containers;
mod defaults;
mod gated;
mod prepare;
pub mod profiles;
pub mod resources;
pub mod template;
pub mod warnings;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PodSpec, PodStatus};
use serde_json::Value;

use super::table::selectable;
use super::view::Object;
use super::{Column, Kind, Policy, SelectableField, Write, names};
use crate::schema::field::{Path, Report};

pub type Pod = Object<PodSpec, PodStatus>;

/// Whether a pod in this phase will never run again.
pub fn is_final(phase: &str) -> bool {
    matches!(phase, "Succeeded" | "Failed")
}

pub fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"].as_str().is_some_and(is_final)
}

pub struct Pods;

impl Kind for Pods {
    type View = Pod;

    const POLICY: Policy = Policy {
        check_name: names::subdomain_name,
        generation_follows: &["spec"],
        returns_deleted_object: true,
        ..Policy::DEFAULT
    };
    const COLUMNS: &'static [Column] = columns::COLUMNS;
    const FIELDS: &'static [SelectableField] = &[
        selectable!("spec.nodeName", "/spec/nodeName"),
        selectable!("spec.host", "/spec/nodeName"),
        selectable!("spec.restartPolicy", "/spec/restartPolicy"),
        selectable!("spec.schedulerName", "/spec/schedulerName"),
        selectable!("spec.serviceAccountName", "/spec/serviceAccountName"),
        selectable!("spec.hostNetwork", "/spec/hostNetwork"; "false"),
        selectable!("status.phase", "/status/phase"),
        selectable!("status.podIP", "/status/podIP"),
        // Kubernetes accepts this one, and matches it as empty whatever the pod's addresses are.
        selectable!("status.podIPs",),
        selectable!("status.nominatedNodeName", "/status/nominatedNodeName"),
    ];

    fn set_defaults(pod: &mut Value) {
        defaults::of_pod(pod);
    }

    fn prepare(pod: &mut Value, old: Option<&Value>, write: &Write) {
        match old {
            None => prepare::create(pod, write.now),
            Some(old) => prepare::update(pod, old, write.subresource),
        }
    }

    fn validate(pod: &Pod, old: Option<&Pod>, write: &Write, report: &mut Report) {
        check::write(pod, old, write.subresource, report);
        if old.is_none() && report.errors.is_empty() {
            warnings::of_name(&pod.metadata, "the Pod's hostname", report);
            warnings::all(&pod.metadata, &pod.spec, &Path::default(), report);
        }
    }

    fn cells(pod: &Pod, now: Timestamp) -> Vec<Value> {
        columns::cells(pod, now)
    }

    fn row_conditions(pod: &Value) -> Option<Value> {
        columns::conditions(pod["status"]["phase"].as_str()?)
    }
}
