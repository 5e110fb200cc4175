//! Finds a node on which a pod fits once pods of lower priority have left, and the fewest that have to.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::slice;

use serde::Deserialize;

use super::cache::NodeUsage;
use super::filter::{Candidate, Rejection, Topology};
use super::node::Node;
use super::pod_info::PodInfo;
use crate::cluster::selectors;
use crate::controllers::workload::{Unread, View};
use crate::store::Store;

pub struct Victims {
    pub pods: Vec<PodInfo>,
    /// How many of them a disruption budget protects.
    violations: usize,
}

impl Victims {
    /// The least is the best: no budget broken, then the lowest priorities, the fewest pods, and the newest.
    pub fn cost(&self) -> impl Ord + use<> {
        let highest = self.pods.iter().map(|pod| pod.priority).max();
        let sum: i64 = self.pods.iter().map(|pod| i64::from(pod.priority) - i64::from(i32::MIN)).sum();
        let oldest = self.pods.iter().filter(|pod| Some(pod.priority) == highest).map(|pod| pod.created).min();
        (self.violations, highest, sum, self.pods.len(), Reverse(oldest))
    }
}

pub fn no_victims() -> Rejection {
    Rejection::new("No preemption victims found for incoming pod", false)
}

/// Leaves the topology as it was.
pub fn victims_on(
    candidate: &Candidate,
    topology: &mut Topology,
    node: &Node,
    usage: &NodeUsage,
) -> Result<Victims, Rejection> {
    let mut lower: Vec<_> = usage.pods.iter().filter(|pod| pod.priority < candidate.pod.priority).cloned().collect();
    if lower.is_empty() {
        return Err(no_victims());
    }
    let (store, spec, mut usage) = (candidate.store, candidate.spec, usage.clone());
    lower.iter().for_each(|pod| usage.remove(pod));
    topology.count(store, spec, node, &lower, -1);
    if let Err(rejection) = candidate.check(node, &usage, topology) {
        topology.count(store, spec, node, &lower, 1);
        return Err(rejection);
    }
    // As many as possible stay: first those that a budget protects, and the most important first.
    lower.sort_by_key(|pod| (Reverse(pod.priority), pod.created));
    let mut lower = with_protection(store, lower);
    lower.sort_by_key(|(_, is_protected)| !is_protected);
    let mut victims = Victims { pods: Vec::new(), violations: 0 };
    for (pod, is_protected) in lower {
        usage.add(pod.clone());
        topology.count(store, spec, node, slice::from_ref(&pod), 1);
        if candidate.check(node, &usage, topology).is_err() {
            usage.remove(&pod);
            topology.count(store, spec, node, slice::from_ref(&pod), -1);
            victims.violations += usize::from(is_protected);
            victims.pods.push(pod);
        }
    }
    topology.count(store, spec, node, &victims.pods, 1);
    Ok(victims)
}

/// Tells of each pod whether its loss, after those before it, would break a disruption budget.
fn with_protection(store: &Store, pods: Vec<PodInfo>) -> Vec<(PodInfo, bool)> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Status {
        disruptions_allowed: i64,
    }
    let mut allowed = HashMap::new();
    let judge = |pod: PodInfo| {
        let mut is_protected = false;
        for budget in selectors::selecting(store, "poddisruptionbudgets.policy", pod.key.namespace(), pod.labels.iter())
        {
            let stored = || budget.view::<View<Unread, Status>>().map_or(0, |own| own.status.disruptions_allowed);
            let left = allowed.entry(budget.key().clone()).or_insert_with(stored);
            *left -= 1;
            is_protected |= *left < 0;
        }
        (pod, is_protected)
    };
    pods.into_iter().map(judge).collect()
}
