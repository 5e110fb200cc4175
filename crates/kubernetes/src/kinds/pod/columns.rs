//! A pod's row in `kubectl get`.

use std::collections::HashSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus};
use serde_json::{Value, json};

use super::containers::is_sidecar;
use super::{Pod, is_final};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::{Column, table};

pub const COLUMNS: &[Column] = &[
    table::NAME,
    Column::text("Ready", "How many of the pod's containers are ready."),
    Column::text("Status", "The state of the pod's containers, in a word."),
    Column::text("Restarts", "How often its containers have restarted, and when one last did."),
    table::AGE,
    Column::wide("IP", "The pod's first address."),
    Column::wide("Node", "The node that the pod is bound to."),
    Column::wide("Nominated Node", "The node on which room is being made for the pod."),
    Column::wide("Readiness Gates", "How many of its readiness gates are open."),
];

pub fn cells(pod: &Pod, now: Timestamp) -> Vec<Value> {
    let init_containers = pod.spec.init_containers.items();
    let sidecars: HashSet<_> = init_containers.iter().filter(|init| is_sidecar(init)).map(|init| &init.name).collect();
    let is_running_sidecar = |init: &ContainerStatus| sidecars.contains(&init.name) && init.started == Some(true);

    let inits = pod.status.init_container_statuses.items();
    let blocking = inits.iter().position(|init| !has_succeeded(init) && !is_running_sidecar(init));
    let reached = &inits[..blocking.map_or(inits.len(), |index| index + 1)];
    let is_initialized = blocking.is_none() || holds(pod, "Initialized");
    let mains = if is_initialized { pod.status.container_statuses.items() } else { &[] };

    let ready_sidecars = reached.iter().filter(|init| init.ready && is_running_sidecar(init) && !has_succeeded(init));
    let ready_mains = mains.iter().filter(|main| is_serving(main)).count();
    let restarted = reached.iter().filter(|init| !is_initialized || sidecars.contains(&init.name)).chain(mains);
    let blocked = blocking.map(|index| blocked_by(&inits[index], index, init_containers.len()));
    table::cells![
        table::name(&pod.metadata),
        format!("{}/{}", ready_sidecars.count() + ready_mains, sidecars.len() + pod.spec.containers.len()),
        summary(pod, mains.iter().find_map(trouble).or(blocked), ready_mains > 0),
        restarts(restarted, now),
        table::age(&pod.metadata, now),
        table::or_none(pod.status.pod_ip.text()),
        table::or_none(pod.spec.node_name.text()),
        table::or_none(pod.status.nominated_node_name.text()),
        readiness_gates(pod),
    ]
}

/// Marks the row of a pod that has ended.
pub fn conditions(phase: &str) -> Option<Value> {
    let message = match phase {
        "Succeeded" => "The pod has completed successfully.",
        "Failed" => "The pod failed.",
        _ => return None,
    };
    Some(json!([{"type": "Completed", "status": "True", "reason": phase, "message": message}]))
}

fn summary(pod: &Pod, of_containers: Option<String>, is_serving: bool) -> String {
    let (phase, reason) = (pod.status.phase.text(), pod.status.reason.text());
    let is_deleted = pod.metadata.deletion_timestamp.is_some();
    let mut conditions = pod.status.conditions.items().iter();
    match of_containers.as_deref() {
        _ if is_deleted && reason == "NodeLost" => "Unknown",
        _ if is_deleted && !is_final(phase) => "Terminating",
        Some("Completed") if is_serving && holds(pod, "Ready") => "Running",
        Some("Completed") if is_serving => "NotReady",
        Some(word) => word,
        None if conditions.any(|it| it.type_ == "PodScheduled" && it.reason.text() == "SchedulingGated") => {
            "SchedulingGated"
        }
        None => table::or(reason, phase),
    }
    .to_owned()
}

fn holds(pod: &Pod, condition: &str) -> bool {
    pod.status.conditions.items().iter().find(|it| it.type_ == condition).is_some_and(|it| it.status == "True")
}

fn end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

fn waits_for(container: &ContainerStatus) -> Option<&str> {
    container.state.as_ref()?.waiting.as_ref()?.reason.given()
}

fn has_succeeded(container: &ContainerStatus) -> bool {
    end(container).is_some_and(|end| end.exit_code == 0)
}

fn is_serving(container: &ContainerStatus) -> bool {
    let is_running = container.state.as_ref().is_some_and(|state| state.running.is_some());
    container.ready && is_running && trouble(container).is_none()
}

/// Why a container is not running.
fn trouble(container: &ContainerStatus) -> Option<String> {
    waits_for(container).map(str::to_owned).or_else(|| end(container).map(cause))
}

fn cause(end: &ContainerStateTerminated) -> String {
    match (end.reason.given(), end.signal) {
        (Some(reason), _) => reason.to_owned(),
        (None, Some(signal)) if signal != 0 => format!("Signal:{signal}"),
        _ => format!("ExitCode:{}", end.exit_code),
    }
}

fn blocked_by(init: &ContainerStatus, index: usize, count: usize) -> String {
    match (end(init), waits_for(init)) {
        (Some(end), _) => format!("Init:{}", cause(end)),
        (None, Some(reason)) if reason != "PodInitializing" => format!("Init:{reason}"),
        _ => format!("Init:{index}/{count}"),
    }
}

fn restarts<'a>(containers: impl Iterator<Item = &'a ContainerStatus> + Clone, now: Timestamp) -> String {
    let count: i64 = containers.clone().map(|container| i64::from(container.restart_count)).sum();
    let ends = containers.filter_map(|it| Some(it.last_state.as_ref()?.terminated.as_ref()?.finished_at.as_ref()?.0));
    match ends.max() {
        Some(last) if count != 0 => format!("{count} ({} ago)", table::since(Some(last), now)),
        _ => count.to_string(),
    }
}

fn readiness_gates(pod: &Pod) -> String {
    let met = pod.status.conditions.items().iter().filter(|condition| condition.status == "True");
    let met: HashSet<_> = met.map(|condition| &condition.type_).collect();
    match pod.spec.readiness_gates.items() {
        [] => "<none>".to_owned(),
        gates => format!("{}/{}", gates.iter().filter(|gate| met.contains(&gate.condition_type)).count(), gates.len()),
    }
}
