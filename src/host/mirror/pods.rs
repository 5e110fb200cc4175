//! Shows a tenant the status of its pods on the host, and their end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{Client, DeleteOptions, Origin};
use crate::cluster::Cluster;
use crate::host::messages::MessageTranslator;
use crate::host::origin::{HOST_CONDITIONS, KUBELET, require_revision};
use crate::host::rehoming;
use crate::host::translate::pod::HOSTS_VOLUME;
use crate::host::view::{meta, values_at};
use crate::kinds::conditions;
use crate::kinds::pod::has_ended;
use crate::status::{Optional, Result};
use crate::store::Object;
use crate::unstructured;

const STATUS_LISTS: [(&str, &str); 3] = [
    ("status.initContainerStatuses", "spec.initContainers.name"),
    ("status.containerStatuses", "spec.containers.name"),
    ("status.ephemeralContainerStatuses", "spec.ephemeralContainers.name"),
];

/// How much longer the tenant can take back its word that a pod has ended. A kubelet, too, acts on that only at its next sync.
pub fn time_to_undo_end(object: &Object) -> Option<Duration> {
    const DELAY: Duration = Duration::from_secs(5);
    struct Noticed(Instant);
    DELAY.checked_sub(object.memo(|_| Noticed(Instant::now())).0.elapsed())
}

fn kubelet(cluster: &Arc<Cluster>) -> Client {
    Client::new(cluster, KUBELET, Origin::Host)
}

/// Shows the tenant the host's pod, and starts deleting the tenant's if the host has, as a drain does.
pub async fn show_status(messages: MessageTranslator<'_>, object: &Object, live: &Value) -> Result<()> {
    let (mut live, cluster) = (live.clone(), messages.cluster);
    messages.within(&mut live["status"]);
    let report = |pod: &mut Value| {
        // A newer revision may have sent more to the host since `live` was read, and is reconciled next.
        if require_revision(pod, object).is_ok() {
            take_status(pod, &live);
        }
        Ok(())
    };
    kubelet(cluster).update(object, "status", report).await.optional()?;
    if meta(&live).is_deleting() && !object.meta().is_deleting() {
        delete(cluster, object, meta(&live).deletion_grace_seconds()).await?;
    }
    Ok(())
}

/// Gives a pod that has left the host a final phase, and then deletes it.
pub async fn show_gone(messages: MessageTranslator<'_>, object: &Object, last: Option<&Value>) -> Result<()> {
    let (mut last, cluster) = (last.filter(|last| has_ended(last)).cloned(), messages.cluster);
    last.iter_mut().for_each(|last| messages.within(&mut last["status"]));
    let report = |pod: &mut Value| {
        match &last {
            Some(last) => take_status(pod, last),
            None if !has_ended(pod) => fail(pod, Timestamp::now()),
            None => {}
        }
        Ok(())
    };
    kubelet(cluster).update(object, "status", report).await.optional()?;
    delete(cluster, object, Some(0)).await
}

/// Shows that the containers of a pod to which the tenant has given a final phase are being stopped.
pub async fn show_ended(cluster: &Arc<Cluster>, object: &Object) -> Result<()> {
    let report = |pod: &mut Value| {
        stop_containers(pod, "The pod was given a final phase", Timestamp::now());
        Ok(())
    };
    kubelet(cluster).update(object, "status", report).await.optional().map(drop)
}

pub async fn show_rejected(cluster: &Arc<Cluster>, object: &Object, reason: &str) -> Result<()> {
    const MESSAGE: &str = "Pod was rejected: its node lacks the resources or the ports that it asks for";
    let report = |pod: &mut Value| {
        let mut status = json!({"phase": "Failed", "reason": reason, "message": MESSAGE});
        unstructured::copy(&mut status, "qosClass", &pod["status"]);
        unstructured::put(pod, "status", status);
        Ok(())
    };
    kubelet(cluster).update(object, "status", report).await.optional().map(drop)
}

/// Shows a pod as one that waits to be made on the host.
pub async fn show_unscheduled(cluster: &Arc<Cluster>, object: &Object, is_asleep: bool) -> Result<()> {
    let report = |pod: &mut Value| {
        rehoming::unplace_pod(pod);
        if is_asleep {
            unstructured::put(pod, "status.reason", "Asleep");
            unstructured::put(pod, "status.message", "The pod starts when the tenant wakes");
        }
        Ok(())
    };
    kubelet(cluster).update(object, "status", report).await.optional().map(drop)
}

async fn delete(cluster: &Arc<Cluster>, object: &Object, grace_seconds: Option<i64>) -> Result<()> {
    match kubelet(cluster).delete(object.key(), &DeleteOptions { grace_seconds, ..DeleteOptions::only(object) }).await {
        Err(status) if !status.is_not_found() && !status.is_conflict() => Err(status),
        _ => Ok(()),
    }
}

/// Replaces the status with the host's, less what the host's admission added and plus the tenant's own conditions.
fn take_status(pod: &mut Value, live: &Value) {
    let mut new = json!({"status": live["status"]});
    for (statuses, containers) in STATUS_LISTS {
        let own = values_at(pod, containers);
        if let Some(Value::Array(statuses)) = unstructured::get_mut(&mut new, statuses) {
            statuses.retain(|status| own.contains(&&status["name"]));
        }
        for status in unstructured::each(&mut new, statuses) {
            if let Some(Value::Array(mounts)) = status.get_mut("volumeMounts") {
                mounts.retain(|mount| mount["name"] != HOSTS_VOLUME);
            }
        }
    }
    let is_hosts = |condition: &Value| {
        let condition_type = unstructured::text(condition, "type");
        HOST_CONDITIONS.contains(&condition_type)
            || (condition_type == "DisruptionTarget" && conditions::find(live, condition_type).is_some())
    };
    // Until the host has looked at the pod, the tenant's own word that it is gated stands.
    let is_unreported =
        |condition: &Value| condition["type"] == "PodScheduled" && conditions::find(live, "PodScheduled").is_none();
    let own = values_at(pod, "status.conditions")
        .into_iter()
        .filter(|condition| !is_hosts(condition) || is_unreported(condition));
    let hosts = values_at(live, "status.conditions").into_iter().filter(|condition| is_hosts(condition));
    unstructured::put(&mut new, "status.conditions", own.chain(hosts).cloned().collect::<Value>());
    // The two pods count their generations apart: what has seen the host's newest has seen the tenant's.
    let behind = |seen: &Value| meta(live).generation().unwrap_or(0) - seen.as_i64().unwrap_or(0);
    let generation = meta(pod).generation().unwrap_or(1);
    unstructured::walk(&mut new, "status.observedGeneration", &mut |seen| {
        *seen = (generation - behind(seen)).max(1).into()
    });
    for condition in unstructured::each(&mut new, "status.conditions").filter(|condition| is_hosts(condition)) {
        unstructured::walk(condition, "observedGeneration", &mut |seen| {
            *seen = (generation - behind(seen)).max(1).into()
        });
    }
    unstructured::copy(&mut new, "status.qosClass", pod);
    unstructured::copy(pod, "status", &new);
    if let Some(node) = unstructured::get(live, "spec.nodeName") {
        unstructured::put(pod, "spec.nodeName", node.clone());
    }
}

fn fail(pod: &mut Value, now: Timestamp) {
    const MESSAGE: &str = "The pod is no longer on the host cluster";
    unstructured::put(pod, "status.phase", "Failed");
    if !meta(pod).is_deleting() {
        unstructured::put(pod, "status.reason", "RemovedFromHost");
        unstructured::put(pod, "status.message", MESSAGE);
        conditions::set(
            pod,
            json!({"type": "DisruptionTarget", "status": "True", "reason": "RemovedFromHost", "message": MESSAGE}),
            now,
        );
    }
    stop_containers(pod, MESSAGE, now);
}

fn stop_containers(pod: &mut Value, message: &str, now: Timestamp) {
    let reason = if unstructured::text(pod, "status.phase") == "Succeeded" { "PodCompleted" } else { "PodFailed" };
    for condition_type in ["Ready", "ContainersReady"] {
        conditions::set(pod, json!({"type": condition_type, "status": "False", "reason": reason}), now);
    }
    for (statuses, _) in STATUS_LISTS {
        for status in unstructured::each(pod, statuses).filter(|status| status["state"].get("terminated").is_none()) {
            let ended = json!({"exitCode": 137, "reason": "ContainerStatusUnknown", "message": message});
            unstructured::put(status, "state", json!({"terminated": ended}));
            unstructured::put(status, "ready", false);
            unstructured::put(status, "started", false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tenant_sees_its_own_containers_and_conditions_only() {
        let condition = |name: &str, status: &str| json!({"type": name, "status": status});
        let mut pod = json!({
            "metadata": {"generation": 2},
            "spec": {"containers": [{"name": "web"}]},
            "status": {"qosClass": "BestEffort", "podIP": "6.6.6.6", "conditions": [condition("a/gate", "True"), condition("Ready", "True")]},
        });
        let live = json!({
            "metadata": {"generation": 5},
            "spec": {"nodeName": "n"},
            "status": {
                "qosClass": "Burstable", "podIP": "10.0.0.1", "observedGeneration": 5,
                "conditions": [condition("Ready", "False"), condition("mesh/ready", "True")],
                "containerStatuses": [{"name": "sidecar"}, {"name": "web"}],
            },
        });
        take_status(&mut pod, &live);
        let expected = json!({
            "qosClass": "BestEffort", "podIP": "10.0.0.1", "observedGeneration": 2,
            "conditions": [condition("a/gate", "True"), condition("Ready", "False")],
            "containerStatuses": [{"name": "web"}],
        });
        assert_eq!((&pod["status"], &pod["spec"]["nodeName"]), (&expected, &json!("n")));
    }
}
