//! The scheduler of a tenant with simulated nodes. It decides for a round of pods at a time, and then makes all of the
//! round's writes together.

mod affinity;
mod affinity_term;
mod cache;
mod claims;
mod filter;
mod node;
mod pod_info;
mod preemption;
mod round;
mod score;
mod spread;

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use serde_json::{Value, json};

use self::cache::Cache;
use self::round::{Decision, Outcome};
use super::report::{pod_events, report};
use super::volumes;
use crate::admission::plugins::storage::{CLAIMS, STORAGE_CLASSES, VOLUMES};
use crate::api::DeleteOptions;
use crate::cluster::Cluster;
use crate::controllers::workload::pod::{self, PodSummary};
use crate::controllers::workload::{NODES, PODS};
use crate::controllers::{Controller, Next, system_client};
use crate::kinds::conditions;
use crate::limits::expect_long_work;
use crate::status::{Optional, Result, Status};
use crate::store::{Event, Key, Object};
use crate::unstructured;

/// What decides, beside pods, whether a pod fits.
const INPUTS: &[&str] = &[NODES, CLAIMS, VOLUMES, STORAGE_CLASSES, "namespaces"];
const MANAGER: &str = "kube-scheduler";
/// A round in a tenant with more objects may take too long for a thread that serves requests.
const MANY_OBJECTS: u64 = 2000;

pub struct Scheduler;

fn queue_key() -> Key {
    Key::new(PODS, "", "queue")
}

impl Controller for Scheduler {
    const NAME: &'static str = pod_info::SCHEDULER_NAME;

    fn changed(&self, _: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        if event.key.resource() == PODS || INPUTS.contains(&event.key.resource()) {
            wake(queue_key());
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        if !pod::on_node(&cluster.store, "").is_empty() {
            wake(queue_key());
        }
    }

    async fn sync(&self, cluster: &Arc<Cluster>, _: &Key) -> Result<Next> {
        let store = &cluster.store;
        if store.space().objects > MANY_OBJECTS {
            expect_long_work().await;
        }
        let (decisions, next) = store.project(PODS, |cache: &mut Cache| round::decide(store, cache));
        let carried_out = join_all(decisions.iter().map(|decision| Box::pin(carry_out(cluster, decision)))).await;
        let outcome = carried_out.into_iter().collect::<Result<()>>();
        outcome.inspect_err(|_| store.project(PODS, |cache: &mut Cache| cache.queue.has_changed = true)).map(|()| next)
    }
}

async fn carry_out(cluster: &Arc<Cluster>, Decision { pod, outcome }: &Decision) -> Result<()> {
    match outcome {
        Outcome::Bind { node, claims } => bind(cluster, pod, node, claims).await,
        Outcome::Wait { message, nominated, victims, is_reported } => {
            if !is_reported || PodSummary::of(pod).nominated_node != nominated {
                mark_unschedulable(cluster, pod, message, nominated).await?;
            }
            try_join_all(victims.iter().map(|victim| Box::pin(preempt(cluster, pod, victim, nominated))))
                .await
                .map(drop)
        }
    }
}

async fn bind(cluster: &Arc<Cluster>, pod: &Object, node: &str, claims: &[Key]) -> Result<()> {
    for claim in claims {
        if !Box::pin(volumes::sync_claim(cluster, claim, Some(node))).await? {
            return Err(Status::unavailable(format_args!("{claim} could not be bound")));
        }
    }
    let assign = |pod: &mut Value| {
        unstructured::put(pod, "spec.nodeName", node);
        unstructured::remove(pod, "status.nominatedNodeName");
        conditions::set(pod, json!({"type": "PodScheduled", "status": "True"}), Timestamp::now());
    };
    let Some(bound) = report(cluster, MANAGER, pod, "status", assign).await? else { return changed_meanwhile(cluster) };
    if let Some(events) = pod_events(cluster, Scheduler::NAME) {
        let message = format!("Successfully assigned {} to {node}", pod.key().path());
        Box::pin(events.normal(&bound, "Scheduled", message)).await;
    }
    Ok(())
}

/// A pod that was written during its round is tried again.
fn changed_meanwhile(cluster: &Cluster) -> Result<()> {
    cluster.store.project(PODS, |cache: &mut Cache| cache.queue.has_changed = true);
    Ok(())
}

async fn mark_unschedulable(cluster: &Arc<Cluster>, pod: &Object, message: &str, nominated: &str) -> Result<()> {
    let condition = json!({
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message,
        "observedGeneration": pod.meta().generation,
    });
    let mark = |pod: &mut Value| {
        unstructured::put(pod, "status.nominatedNodeName", nominated);
        conditions::set(pod, condition.clone(), Timestamp::now());
    };
    let Some(marked) = report(cluster, MANAGER, pod, "status", mark).await? else { return changed_meanwhile(cluster) };
    if let Some(events) = pod_events(cluster, Scheduler::NAME) {
        Box::pin(events.warning(&marked, "FailedScheduling", message)).await;
    }
    Ok(())
}

async fn preempt(cluster: &Arc<Cluster>, preemptor: &Object, victim: &Key, node: &str) -> Result<()> {
    let Some(victim) = cluster.store.get(victim) else { return Ok(()) };
    let message = format!("{}: preempting to accommodate a higher priority pod", Scheduler::NAME);
    let condition =
        json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": message});
    let mark = |pod: &mut Value| {
        conditions::set(pod, condition.clone(), Timestamp::now());
        Ok(())
    };
    let client = system_client(cluster);
    client.update(&victim, "status", mark).await.optional()?;
    client.delete(victim.key(), &DeleteOptions::only(&victim)).await.optional()?;
    if let Some(events) = pod_events(cluster, Scheduler::NAME) {
        events.normal(&victim, "Preempted", format!("Preempted by pod {} on node {node}", preemptor.uid())).await;
    }
    Ok(())
}
