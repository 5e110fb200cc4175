//! Validates resource names, such as `cpu`, `requests.storage` and `example.com/gpu`.

use super::names;
use crate::schema::field::{Path, Report};
use crate::schema::quantity::Quantity;

pub const HUGE_PAGES: &str = "hugepages-";
const OF_CONTAINERS: &[&str] = &["cpu", "memory", "ephemeral-storage"];

/// The objects that a quota can count by a short name.
pub const COUNTED: &[&str] = &[
    "pods",
    "resourcequotas",
    "services",
    "services.nodeports",
    "services.loadbalancers",
    "replicationcontrollers",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
];

/// Whether Kubernetes itself defines the resource.
pub fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

/// Whether this is an extended resource: one that a third party defines, and that a quota can name.
pub fn is_extended(name: &str) -> bool {
    !is_native(name) && !name.starts_with("requests.") && names::qualified_name(&format!("requests.{name}")).is_empty()
}

pub fn is_huge_pages(name: &str) -> bool {
    name.starts_with(HUGE_PAGES)
}

pub fn is_standard_for_containers(name: &str) -> bool {
    OF_CONTAINERS.contains(&name) || is_huge_pages(name)
}

pub fn is_standard(name: &str) -> bool {
    let requested = name.strip_prefix("requests.").unwrap_or(name);
    is_standard_for_containers(requested)
        || requested == "storage"
        || COUNTED.contains(&name)
        || name.strip_prefix("limits.").is_some_and(|limited| OF_CONTAINERS.contains(&limited))
}

/// What is wrong with the name of a resource, wherever it is used.
pub fn any(name: &str) -> Vec<String> {
    let mut faults = names::qualified_name(name);
    if faults.is_empty() && !name.contains('/') && !is_standard(name) {
        faults.push("must be a standard resource type or fully qualified".to_owned());
    }
    faults
}

/// What is wrong with the name of a resource that a container uses.
pub fn of_container(name: &str) -> Vec<String> {
    let mut faults = any(name);
    if !name.contains('/') && !is_standard_for_containers(name) {
        faults.push("must be a standard resource for containers".to_owned());
    } else if !is_native(name) && !is_extended(name) {
        faults.push("doesn't follow extended resource name standard".to_owned());
    }
    faults
}

/// A quantity must not be negative, and counts of objects and devices must be integers.
pub fn check_amount(name: &str, amount: Quantity, path: &Path, report: &mut Report) {
    if amount.is_negative() {
        report.invalid(path, amount, "must be greater than or equal to 0");
    }
    if !amount.is_whole() && (COUNTED.contains(&name) || is_extended(name)) {
        report.invalid(path, amount, "must be an integer");
    }
}
