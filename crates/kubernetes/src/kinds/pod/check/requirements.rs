//! Validates resource requests and limits.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use k8s_openapi::api::core::v1::{PodSpec, ResourceClaim, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;

use super::windows;
use crate::kinds::names;
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::pod::resources::{self, ResourceAmounts, Side, is_pod_level};
use crate::kinds::resource_name::{self, HUGE_PAGES, is_huge_pages};
use crate::schema::field::{Fault, Path, Report};
use crate::schema::quantity::Quantity;

pub fn of_container(requirements: &ResourceRequirements, claims: &BTreeSet<&str>, path: &Path, report: &mut Report) {
    let check_name =
        |name: &str, path: &Path, report: &mut Report| report.check(path, name, resource_name::of_container);
    any(requirements, check_name, path, report);
    claim_references(requirements.claims.items(), claims, &path.child("claims"), report);
}

/// Overhead follows the rules for a container's limits.
pub fn overhead(overhead: &Option<BTreeMap<String, ApiQuantity>>, path: &Path, report: &mut Report) {
    let as_limits = ResourceRequirements { limits: overhead.clone(), ..ResourceRequirements::default() };
    of_container(&as_limits, &BTreeSet::new(), path, report);
}

pub(super) fn of_pod(spec: &PodSpec, claims: &BTreeSet<&str>, spec_path: &Path, report: &mut Report) {
    overhead(&spec.overhead, &spec_path.child("overhead"), report);
    let Some(requirements) = &spec.resources else { return };
    let path = spec_path.child("resources");
    if windows::is_windows(spec) {
        return report.forbidden(&path, "may not be set for a windows pod");
    }
    if requirements.claims.is_some() {
        report.forbidden(&path.child("claims"), "claims may not be set for Resources at pod-level");
    }
    any(requirements, pod_level_name, &path, report);
    claim_references(requirements.claims.items(), claims, &path.child("claims"), report);

    for side in [Side::Requests, Side::Limits] {
        let of_pod = side.of(Some(requirements));
        // Containers may overcommit the pod's limits, but huge pages are never shared.
        for (name, needed) in resources::of_containers(spec, side) {
            let is_binding = side == Side::Requests || is_huge_pages(name);
            if let Some(amount) = of_pod.get(name).filter(|amount| is_binding && needed > **amount) {
                let fault =
                    format!("must be greater than or equal to aggregate container {} of {needed}", side.field());
                report.invalid(&path.child(side.field()).key(name), amount, fault);
            }
        }
    }
    let pod_limits = Side::Limits.of(Some(requirements));
    for (path, container) in spec.containers.at(&path.child("containers")) {
        for (name, limit) in Side::Limits.of(container.resources.as_ref()) {
            if let Some(most) = pod_limits.get(name).filter(|most| limit > **most) {
                let fault = format!("must be less than or equal to pod limits of {most}");
                report.invalid(&path.key(name).child("limits"), limit, fault);
            }
        }
    }
}

fn pod_level_name(name: &str, path: &Path, report: &mut Report) {
    report.check(path, name, resource_name::any);
    if resource_name::any(name).is_empty() && !is_pod_level(name) {
        report.not_supported(path, name, &["cpu", HUGE_PAGES, "memory"]);
    }
}

fn any(
    requirements: &ResourceRequirements,
    check_name: fn(&str, &Path, &mut Report),
    path: &Path,
    report: &mut Report,
) {
    let (limits, requests) = (Side::Limits.of(Some(requirements)), Side::Requests.of(Some(requirements)));
    for (list, amounts) in [("limits", &limits), ("requests", &requests)] {
        for (name, amount) in amounts {
            let path = path.child(list).key(name);
            check_name(name, &path, report);
            resource_name::check_amount(name, *amount, &path, report);
            if name.strip_prefix(HUGE_PAGES).is_some_and(|size| !is_whole_pages(*amount, size)) {
                report.invalid(&path, amount, format!("{amount} is not positive integer multiple of {name}"));
            }
        }
    }
    requests_within_limits(&requests, &limits, path, report);
    let names = || limits.keys().chain(requests.keys());
    if names().any(|name| is_huge_pages(name)) && !names().any(|name| matches!(*name, "cpu" | "memory")) {
        report.forbidden(path, "HugePages require cpu or memory");
    }
}

fn is_whole_pages(amount: Quantity, page_size: &str) -> bool {
    page_size
        .parse::<Quantity>()
        .is_ok_and(|size| size.is_whole() && size.value() > 0 && amount.value() % size.value() == 0)
}

fn requests_within_limits(requests: &ResourceAmounts, limits: &ResourceAmounts, path: &Path, report: &mut Report) {
    for (name, request) in requests {
        let is_exclusive = is_huge_pages(name) || !resource_name::is_native(name);
        let (relation, limit) = match limits.get(name) {
            Some(limit) if is_exclusive && request != limit => ("equal to", limit),
            Some(limit) if request > limit => ("less than or equal to", limit),
            None if is_exclusive => {
                report.required(&path.child("limits"), "Limit must be set for non overcommitable resources");
                continue;
            }
            _ => continue,
        };
        report.invalid(&path.child("requests"), request, format!("must be {relation} {name} limit of {limit}"));
    }
}

/// A container uses either a whole claim or some of its requests, each once.
fn claim_references(references: &[ResourceClaim], declared: &BTreeSet<&str>, list: &Path, report: &mut Report) {
    /// The message lists the pod's claims, for every faulty reference.
    const MOST_LISTED: usize = 64;
    let mut used: HashMap<_, HashSet<_>> = HashMap::new();
    for (path, ResourceClaim { name, request }) in references.at(list) {
        if !report.require(&path, name) {
            continue;
        }
        let requests = used.entry(name).or_default();
        if requests.contains("") || (request.given().is_none() && !requests.is_empty()) {
            report.duplicate(&path, name);
        } else {
            report.check_given(&path.child("request"), request.text(), names::dns_label);
            if !requests.insert(request.text()) {
                report.duplicate(&path, format!("{name}/{}", request.text()));
            }
        }
        if !declared.contains(name.as_str()) {
            let listed = declared.iter().take(MOST_LISTED).copied().collect::<Vec<_>>().join(", ");
            let listed = if listed.is_empty() { " which is empty".to_owned() } else { format!(": {listed}") };
            let fault = format!("must be one of the names in pod.spec.resourceClaims{listed}");
            report.add(Fault::NotFound, &path, Some(format!("{name:?}")), fault);
        }
    }
}
