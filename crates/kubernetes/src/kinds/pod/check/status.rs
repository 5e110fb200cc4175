//! Validates writes to a pod's status.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{ContainerStatus, PodSpec, PodStatus};
use serde_json::json;

use super::{security, windows};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::pod::Pod;
use crate::kinds::pod::containers::is_sidecar;
use crate::kinds::{address, names};
use crate::schema::field::{Fault, Path, Report};

pub fn update(pod: &Pod, old: &Pod, report: &mut Report) {
    let (status, path) = (&pod.status, Path::new("status"));
    for (path, condition) in status.conditions.at(&path.child("conditions")) {
        generation(condition.observed_generation, &path, report);
        report.check(&path.child("Type"), &condition.type_, names::qualified_name);
    }
    report.check_given(&path.child("nominatedNodeName"), status.nominated_node_name.text(), names::dns_subdomain);
    generation(status.observed_generation, &path, report);
    report.immutable(&path.child("qosClass"), status.qos_class.text(), old.status.qos_class.text());
    containers(status, &old.status, &pod.spec, report);
    resource_claims(status, &pod.spec, report);

    let pod_ips: Vec<_> = status.pod_ips.items().iter().map(|it| it.ip.as_str()).collect();
    addresses(&pod_ips, &path.child("podIPs"), report);
    let host_ips: Vec<_> = status.host_ips.items().iter().map(|it| it.ip.as_str()).collect();
    if let Some(first) = host_ips.first().filter(|first| **first != status.host_ip.text()) {
        report.invalid(&path.child("hostIPs[0].ip"), first, "must be equal to `hostIP`");
    }
    addresses(&host_ips, &path.child("hostIPs"), report);
}

fn generation(observed: Option<i64>, parent: &Path, report: &mut Report) {
    if observed.is_some_and(i64::is_negative) {
        report.invalid(&parent.child("observedGeneration"), observed, "must be a non-negative integer");
    }
}

fn containers(new: &PodStatus, old: &PodStatus, spec: &PodSpec, report: &mut Report) {
    let sidecars: HashSet<_> =
        spec.init_containers.items().iter().filter(|it| is_sidecar(it)).map(|it| &it.name).collect();
    let policy = spec.restart_policy.text();
    for (list, policy, new, old) in [
        ("status.containerStatuses", policy, &new.container_statuses, &old.container_statuses),
        ("status.initContainerStatuses", policy, &new.init_container_statuses, &old.init_container_statuses),
        (
            "status.ephemeralContainerStatuses",
            "Never",
            &new.ephemeral_container_statuses,
            &old.ephemeral_container_statuses,
        ),
    ] {
        let list = Path::new(list);
        let alive: HashSet<_> = new.items().iter().filter(|it| exit_code(it).is_none()).map(|it| &it.name).collect();
        for (path, old) in old.at(&list) {
            let is_final = exit_code(old).is_some_and(|code| policy == "Never" || (policy == "OnFailure" && code == 0));
            if is_final && !sidecars.contains(&old.name) && alive.contains(&old.name) {
                report.forbidden(&path.child("state"), "may not be transitioned to non-terminated state");
            }
        }
        for (path, container) in new.at(&list) {
            user(container, spec, &path.child("user.linux"), report);
        }
    }
}

fn exit_code(container: &ContainerStatus) -> Option<i32> {
    Some(container.state.as_ref()?.terminated.as_ref()?.exit_code)
}

fn user(container: &ContainerStatus, spec: &PodSpec, path: &Path, report: &mut Report) {
    let Some(user) = container.user.as_ref().and_then(|user| user.linux.as_ref()) else { return };
    if windows::is_windows(spec) {
        return report.forbidden(path, windows::NOT_ON_WINDOWS);
    }
    security::id(Some(user.uid), &path.child("uid"), report);
    security::id(Some(user.gid), &path.child("gid"), report);
    for (path, group) in user.supplemental_groups.at(&path.child("supplementalGroups")) {
        security::id(Some(*group), &path, report);
    }
}

fn resource_claims(status: &PodStatus, spec: &PodSpec, report: &mut Report) {
    let declared: HashSet<_> = spec.resource_claims.items().iter().map(|claim| &claim.name).collect();
    let mut seen = HashSet::new();
    for (path, claim) in status.resource_claim_statuses.at(&Path::new("status.resourceClaimStatuses")) {
        let path = path.child("name");
        if !declared.contains(&claim.name) {
            report.invalid(&path, &claim.name, "must match the name of an entry in `spec.resourceClaims`");
        }
        if !seen.insert(&claim.name) {
            report.duplicate(&path, &claim.name);
        }
        if let Some(name) = &claim.resource_claim_name {
            report.check(&path, name, names::dns_subdomain);
        }
    }
}

fn addresses(addresses: &[&str], list: &Path, report: &mut Report) {
    for (path, text) in addresses.at(list) {
        report.check(&path, text, address::ip);
        address::warn_of_ip(text, &path.child("ip"), report);
    }
    if addresses.len() < 2 {
        return;
    }
    if let Some((index, text)) = addresses.iter().enumerate().find(|(_, text)| address::parse_ip(text).is_none()) {
        let fault = format!("failed to check for dual stack with error:invalid IP[{index}]: {text}");
        report.add(Fault::Internal, list, None, fault);
    }
    let families: HashSet<_> =
        addresses.iter().filter_map(|text| address::parse_ip(text)).map(|ip| ip.is_ipv4()).collect();
    if families.len() != addresses.len() {
        let shown: Vec<_> = addresses.iter().map(|ip| json!({"IP": ip})).collect();
        report.invalid(list, shown, "may specify no more than one IP for each IP family");
    }
}
