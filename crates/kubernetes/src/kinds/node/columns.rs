//! The table of Nodes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::Node;
use crate::kinds::Column;
use crate::kinds::optional::{OptionalList, OptionalMap};
use crate::kinds::table::{self, AGE, NAME};

pub const COLUMNS: &[Column] = &[
    NAME,
    Column::text("Status", "Whether the node can take pods."),
    Column::text("Roles", "The roles in its labels."),
    AGE,
    Column::text("Version", "Its kubelet's version."),
    Column::wide("Internal-IP", "Its address inside the cluster."),
    Column::wide("External-IP", "Its address outside the cluster."),
    Column::wide("OS-Image", "Its operating system."),
    Column::wide("Kernel-Version", "Its kernel."),
    Column::wide("Container-Runtime", "What runs its containers."),
];

pub fn cells(Node { metadata, spec, status }: &Node, now: Timestamp) -> Vec<Value> {
    let readiness = match status.conditions.items().iter().rfind(|condition| condition.type_ == "Ready") {
        Some(ready) if ready.status == "True" => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    let roles = metadata.labels.entries().iter().filter_map(|(key, value)| match key.as_str() {
        "kubernetes.io/role" => Some(value.as_str()),
        _ => key.strip_prefix("node-role.kubernetes.io/"),
    });
    let roles = Vec::from_iter(roles.filter(|role| !role.is_empty()).collect::<BTreeSet<_>>());
    let address = |kind: &str| {
        status.addresses.items().iter().find(|address| address.type_ == kind).map_or("<none>", |found| &found.address)
    };
    let info = status.node_info.clone().unwrap_or_default();
    table::cells![
        table::name(metadata),
        [readiness, if spec.unschedulable == Some(true) { ",SchedulingDisabled" } else { "" }].concat(),
        table::or_none(&roles.join(",")),
        table::age(metadata, now),
        info.kubelet_version,
        address("InternalIP"),
        address("ExternalIP"),
        table::or(&info.os_image, "<unknown>"),
        table::or(&info.kernel_version, "<unknown>"),
        table::or(&info.container_runtime_version, "<unknown>"),
    ]
}
