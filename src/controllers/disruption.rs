//! Maintains the status of PodDisruptionBudgets, which decides whether evictions are allowed.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Next;
use super::deployment::DeploymentController;
use super::replica_set::REPLICA_SET;
use super::workload::condition::{Condition, Conditions};

use super::workload::pod::Pod;
use super::workload::scale::Scalable;
use super::workload::time::{after, next_at};
use super::workload::{OwnerKind, PODS, SyncContext, View, Wake, Workload, count};
use crate::cluster::Cluster;
use crate::cluster::selectors::SpecSelector;
use crate::kinds::workload::int_or_percent::IntOrPercent;
use crate::status::{self, Result};
use crate::store::{Event, Owner};

/// How long a pod whose eviction was granted counts as gone although its deletion has not been seen.
const EVICTION_SECONDS: i64 = 120;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    min_available: Option<IntOrPercent>,
    max_unavailable: Option<IntOrPercent>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    expected_pods: i64,
    desired_healthy: i64,
    current_healthy: i64,
    disruptions_allowed: i64,
    disrupted_pods: BTreeMap<String, Timestamp>,
    conditions: Conditions,
}

pub struct DisruptionController;

impl Workload for DisruptionController {
    const COMPONENT: &'static str = "controllermanager";
    const KIND: OwnerKind =
        OwnerKind { resource: "poddisruptionbudgets.policy", api_version: "policy/v1", name: "PodDisruptionBudget" };

    fn related(cluster: &Cluster, event: &Event, wake: Wake) {
        if event.key.resource() == PODS {
            Self::KIND.wake_selectors(cluster, event, wake);
        }
    }

    async fn sync(&self, work: &SyncContext) -> Result<Next> {
        let View::<Spec, Status> { spec, status: old, .. } = work.object.view()?;
        let pods = work.selected_pods(SpecSelector::of(&work.object).get());
        let expected = if spec.counts_replicas() { replicas(work, &pods) } else { Ok(count(&pods)) };
        let mut status = match &expected {
            Ok(expected) => {
                Status { observed_generation: work.generation(), ..old.next(&spec, *expected, &pods, work.now) }
            }
            Err(_) => Status { disruptions_allowed: 0, ..old.clone() },
        };
        let allows = status.disruptions_allowed > 0;
        let (reason, message) = match &expected {
            Err(why) => ("SyncFailed", why.message.as_str()),
            Ok(_) => (if allows { "SufficientPods" } else { "InsufficientPods" }, ""),
        };
        let condition = Condition::new("DisruptionAllowed", allows, reason, message, work.now);
        status.conditions.set(Condition {
            observed_generation: Some(status.observed_generation).filter(|seen| *seen > 0),
            ..condition
        });
        work.save_status(&old, &status).await?;
        match &expected {
            _ if status == old => {}
            Err(why) => {
                let message = format!("Failed to calculate the number of expected pods: {why}");
                work.events().warning(&work.object, "CalculateExpectedPodCountFailed", message).await;
            }
            Ok(_) if pods.is_empty() => work.events().normal(&work.object, "NoPods", "No matching pods found").await,
            Ok(_) => {}
        }
        expected.map(|_| next_at(status.disrupted_pods.values().map(|granted| after(*granted, EVICTION_SECONDS))))
    }
}

impl Spec {
    /// Whether the budget is relative to the desired replicas of the pods' controllers, rather than to the existing
    /// pods.
    fn counts_replicas(&self) -> bool {
        self.max_unavailable.is_some() || self.min_available.as_ref().is_some_and(IntOrPercent::is_percentage)
    }
}

impl Status {
    fn next(&self, spec: &Spec, expected: i64, pods: &[Pod], now: Timestamp) -> Self {
        let (expected_pods, desired_healthy) = match (&spec.max_unavailable, &spec.min_available) {
            (Some(most), _) => (expected, (expected - most.ceiling_of(expected)).max(0)),
            (None, Some(least)) => (expected, least.ceiling_of(expected)),
            (None, None) => (0, 0),
        };
        let staying = || pods.iter().filter(|pod| !pod.is_deleting());
        let eviction = |pod: &Pod| {
            let granted = *self.disrupted_pods.get(pod.name())?;
            (pod.created <= granted && after(granted, EVICTION_SECONDS) > now).then(|| (pod.name().to_owned(), granted))
        };
        let disrupted_pods: BTreeMap<_, _> = staying().filter_map(eviction).collect();
        let current_healthy = count(staying().filter(|pod| pod.is_ready() && !disrupted_pods.contains_key(pod.name())));
        let disruptions_allowed = if expected_pods > 0 { (current_healthy - desired_healthy).max(0) } else { 0 };
        Self { expected_pods, desired_healthy, current_healthy, disruptions_allowed, disrupted_pods, ..self.clone() }
    }
}

/// The total replicas of the pods' controllers. A Deployment is counted in place of its ReplicaSets.
fn replicas(work: &SyncContext, pods: &[Pod]) -> Result<i64> {
    let find = |owner: &Owner| {
        let found = Scalable::find(work, &owner.api_version, &owner.kind, &owner.name)?;
        let is_it = found.object.uid() == owner.uid;
        is_it
            .then_some(found)
            .ok_or_else(|| status::Status::unavailable(format_args!("{} {:?} is gone", owner.kind, owner.name)))
    };
    let owners: HashMap<_, _> =
        pods.iter().filter_map(|pod| pod.object.meta().controller()).map(|owner| (&owner.uid, owner)).collect();
    let mut sizes = HashMap::new();
    for owner in owners.into_values() {
        let mut found = find(owner)?;
        let parent = found.object.meta().controller().filter(|parent| parent.kind == DeploymentController::KIND.name);
        if let Some(parent) = parent.filter(|_| owner.kind == REPLICA_SET.name) {
            found = find(parent)?;
        }
        sizes.insert(found.object.uid().to_owned(), found.replicas);
    }
    Ok(sizes.values().sum::<i64>().min(i32::MAX.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controllers::workload::time::second;

    #[test]
    fn what_is_healthy_beyond_the_need_may_be_disrupted() {
        let three = "a ready, b ready, c ready";
        for (spec, evicted_at, pods, expected) in [
            (json!({"minAvailable": 2}), 0, three, (2, 3, 1)),
            (json!({"minAvailable": "50%"}), 0, three, (2, 3, 1)),
            (json!({"maxUnavailable": "50%"}), 0, three, (1, 3, 2)),
            (json!({"maxUnavailable": 5}), 0, three, (0, 3, 3)),
            (json!({"maxUnavailable": 1}), 0, "a ready, b running, c ready deleting", (2, 1, 0)),
            (json!({"minAvailable": 2}), 900, three, (2, 2, 0)),
            (json!({"minAvailable": 2}), 900, "a ready created=950, b ready, c ready", (2, 3, 1)),
            (json!({}), 0, three, (0, 3, 0)),
        ] {
            let old = Status { disrupted_pods: [("a".into(), second(evicted_at))].into(), ..Status::default() };
            let new = old.next(&serde_json::from_value(spec.clone()).unwrap(), 3, &Pod::samples(pods), second(1000));
            assert_eq!((new.desired_healthy, new.current_healthy, new.disruptions_allowed), expected, "{spec} {pods}");
        }
    }
}
