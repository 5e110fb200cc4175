//! The DaemonSet controller: runs a pod on each eligible node of the tenant.

mod placement;
mod plan;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::placement::{Fit, NodeConstraints};
use self::plan::{NodePods, Rules};
use super::Next;
use super::workload::condition::Conditions;
use super::workload::history::{History, REVISION_LABEL, REVISIONS};
use super::workload::pod::Pod;
use super::workload::template::{self, label};
use super::workload::time::next_at;
use super::workload::{NODES, OwnerKind, PODS, SyncContext, View, Wake, Workload, count};
use crate::cluster::Cluster;
use crate::kinds::workload::int_or_percent::Rollout;
use crate::status::Result;
use crate::store::{Event, Object};

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    template: Value,
    update_strategy: Rollout,
    min_ready_seconds: i64,
    revision_history_limit: i64,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    desired_number_scheduled: i64,
    current_number_scheduled: i64,
    updated_number_scheduled: i64,
    number_misscheduled: i64,
    number_ready: i64,
    number_available: i64,
    number_unavailable: i64,
    collision_count: Option<i64>,
    conditions: Conditions,
}

pub struct DaemonSetController;

impl Workload for DaemonSetController {
    const COMPONENT: &'static str = "daemonset-controller";
    const KIND: OwnerKind = OwnerKind { resource: "daemonsets.apps", api_version: "apps/v1", name: "DaemonSet" };

    fn related(cluster: &Cluster, event: &Event, wake: Wake) {
        match event.key.resource() {
            PODS | REVISIONS => Self::KIND.wake_claimants(cluster, event, wake),
            NODES => Self::KIND.wake_all(cluster, wake),
            _ => {}
        }
    }

    async fn sync(&self, work: &SyncContext) -> Result<Next> {
        if work.is_deleting() {
            return Ok(Next::Never);
        }
        let View::<Spec, Status> { metadata, spec, status: old } = work.object.view()?;
        let history = History::record(work, &spec.template, REVISION_LABEL, old.collision_count.unwrap_or(0)).await?;
        let hash = hash_of(&history.latest.object).unwrap_or_default();
        let (pods, nodes) = (work.claim_pods(&|_| true).await?, work.cluster.store.peek_all(NODES, ""));
        let placement = NodeConstraints::new(&spec.template)?;
        let mut by_node: BTreeMap<_, _> =
            nodes.iter().map(|node| (node.name().to_owned(), NodePods::new(placement.fit(node)))).collect();
        for pod in &pods {
            by_node.entry(placement::node_of(pod)).or_insert_with(|| NodePods::new(Fit::Absent)).pods.push(pod);
        }
        let rules =
            Rules { strategy: &spec.update_strategy, min_ready_seconds: spec.min_ready_seconds, hash, now: work.now };

        let status = Status {
            observed_generation: work.generation(),
            collision_count: Some(history.collisions).filter(|collisions| *collisions > 0),
            conditions: old.conditions.clone(),
            ..count_nodes(&rules, &by_node)
        };
        work.save_status(&old, &status).await?;
        let is_changed = old.desired_number_scheduled > 0 || old.observed_generation != status.observed_generation;
        if status.desired_number_scheduled == 0 && is_changed {
            work.events()
                .warning(&work.object, "NoNodes", placement::explain(by_node.values().map(|node_pods| node_pods.fit)))
                .await;
        }

        let plan = rules.plan(&by_node);
        work.delete_pods(&plan.delete).await?;
        let build = |node: &str| {
            let mut pod = template::pod(&spec.template, work.name());
            label(&mut pod, REVISION_LABEL, hash);
            label(&mut pod, "pod-template-generation", metadata.wide_number(TEMPLATE_GENERATION).unwrap_or(1));
            placement.pin(&mut pod, node);
            pod
        };
        work.report_refusal(&old.conditions, work.create_pods(plan.create, &build).await).await?;
        history.trim(work, spec.revision_history_limit, (&pods, ""), hash_of).await?;
        let due = |pod: &Pod| pod.replaceable_at(work.now).or(pod.available_at(spec.min_ready_seconds, work.now));
        Ok(next_at(pods.iter().filter_map(due)))
    }
}

fn hash_of(revision: &Object) -> Option<&str> {
    revision.meta().labels.get(REVISION_LABEL)
}

/// Computes the counts in the status. Each node is counted by its oldest pod.
fn count_nodes(rules: &Rules, by_node: &BTreeMap<String, NodePods>) -> Status {
    let wanted = || by_node.values().filter(|node_pods| node_pods.fit == Fit::Wanted);
    let pods = || wanted().filter_map(|node_pods| node_pods.live().first().copied());
    let number_available = count(pods().filter(|pod| rules.is_available(pod)));
    let is_misplaced =
        |node_pods: &&NodePods| !matches!(node_pods.fit, Fit::Wanted | Fit::Absent) && !node_pods.live().is_empty();
    Status {
        desired_number_scheduled: count(wanted()),
        current_number_scheduled: count(pods()),
        updated_number_scheduled: count(pods().filter(|pod| rules.is_updated(pod))),
        number_misscheduled: count(by_node.values().filter(is_misplaced)),
        number_ready: count(pods().filter(|pod| pod.is_ready())),
        number_available,
        number_unavailable: count(wanted()) - number_available,
        ..Status::default()
    }
}
