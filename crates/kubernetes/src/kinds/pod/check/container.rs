//! Validates containers, including the differences for init and ephemeral containers.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Container, ResourceRequirements};

use super::{PodContext, environment, forbid_set, mounts, network, probes, requirements, security};
use crate::kinds::names;
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::pod::containers::{from_ephemeral, is_sidecar};
use crate::schema::field::{Path, Report};

pub fn all(pod: &PodContext, spec_path: &Path, report: &mut Report) {
    let mut seen = HashSet::new();
    let list = spec_path.child("containers");
    if pod.spec.containers.is_empty() {
        report.required(&list, "");
    }
    for (path, container) in pod.spec.containers.at(&list) {
        any(container, pod, &path, report);
        if !seen.insert(container.name.as_str()) {
            report.duplicate(&path.child("name"), &container.name);
        }
        probes::all(container, pod.spec, &path, report);
    }
    network::distinct_host_ports(&pod.spec.containers, &list, report);

    let list = spec_path.child("initContainers");
    for (path, container) in pod.spec.init_containers.at(&list) {
        any(container, pod, &path, report);
        if seen.contains(container.name.as_str()) {
            report.duplicate(&path.child("name"), &container.name);
        }
        seen.extend(Some(container.name.as_str()).filter(|name| !name.is_empty()));
        // Init containers run one at a time, so each may use the same host ports.
        network::distinct_host_ports(std::slice::from_ref(container), &list, report);
        if is_sidecar(container) {
            probes::all(container, pod.spec, &path, report);
        } else {
            let why = "may not be set for init containers without restartPolicy=Always";
            forbid_set(&probes::fields(container), &path, why, report);
        }
    }
    ephemeral(pod, &seen, &spec_path.child("ephemeralContainers"), report);
}

fn ephemeral(pod: &PodContext, lasting_names: &HashSet<&str>, list: &Path, report: &mut Report) {
    const WHY: &str = "cannot be set for an Ephemeral Container";
    let mut seen = HashSet::new();
    for (path, sent) in pod.spec.ephemeral_containers.at(list) {
        let container = from_ephemeral(sent);
        any(&container, pod, &path, report);
        if lasting_names.contains(sent.name.as_str()) || !seen.insert(&sent.name) {
            report.duplicate(&path.child("name"), &sent.name);
        }
        if let Some(target) = sent.target_container_name.given().filter(|target| !lasting_names.contains(target)) {
            report.not_found(&path.child("targetContainerName"), target);
        }
        let has_resources = sent.resources.as_ref().is_some_and(|it| *it != ResourceRequirements::default());
        let fields = [
            ("ports", sent.ports.is_some()),
            ("resources", has_resources),
            ("resizePolicy", sent.resize_policy.is_some()),
        ];
        forbid_set(&fields, &path, WHY, report);
        forbid_set(&probes::fields(&container), &path, WHY, report);
        for (path, mount) in sent.volume_mounts.at(&path.child("volumeMounts")) {
            let fields =
                [("subPath", mount.sub_path.given().is_some()), ("subPathExpr", mount.sub_path_expr.given().is_some())];
            forbid_set(&fields, &path, WHY, report);
        }
    }
}

fn any(container: &Container, pod: &PodContext, path: &Path, report: &mut Report) {
    report.check_required(&path.child("name"), &container.name, names::dns_label);
    report.require(&path.child("image"), container.image.text());
    report.required_one_of(
        &path.child("terminationMessagePolicy"),
        container.termination_message_policy.text(),
        &["File", "FallbackToLogsOnError"],
    );
    network::ports(container, path, report);
    environment::of_container(container, path, report);
    mounts::of_container(container, pod, path, report);
    let pull_policy = container.image_pull_policy.text();
    report.required_one_of(&path.child("imagePullPolicy"), pull_policy, &["Always", "IfNotPresent", "Never"]);
    if let Some(resources) = &container.resources {
        requirements::of_container(resources, &pod.claims, &path.child("resources"), report);
    }
    resize_policy(container, pod.spec.restart_policy.text(), &path.child("resizePolicy"), report);
    if let Some(context) = &container.security_context {
        security::of_container(context, pod.spec, &path.child("securityContext"), report);
    }
}

fn resize_policy(container: &Container, pod_restart_policy: &str, list: &Path, report: &mut Report) {
    let mut seen = HashSet::new();
    for (path, policy) in container.resize_policy.at(list) {
        if !seen.insert(&policy.resource_name) {
            report.duplicate(&path, &policy.resource_name);
        }
        report.required_one_of(list, &policy.resource_name, &["cpu", "memory"]);
        report.required_one_of(list, &policy.restart_policy, &["NotRequired", "RestartContainer"]);
        if pod_restart_policy == "Never" && policy.restart_policy != "NotRequired" {
            report.invalid(list, &policy.restart_policy, "must be 'NotRequired' when `restartPolicy` is 'Never'");
        }
    }
}
