//! Decides on which nodes to create a DaemonSet's pod, and which pods to delete.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::placement::Fit;
use crate::controllers::workload::history::REVISION_LABEL;
use crate::controllers::workload::pod::Pod;
use crate::controllers::workload::{amount, count};
use crate::kinds::workload::int_or_percent::Rollout;

/// A node, and the DaemonSet's pods on it.
pub struct NodePods<'a> {
    pub fit: Fit,
    pub pods: Vec<&'a Pod>,
}

impl<'a> NodePods<'a> {
    pub fn new(fit: Fit) -> Self {
        Self { fit, pods: Vec::new() }
    }

    /// The active pods, those that are scheduled and oldest first.
    pub fn live(&self) -> Vec<&'a Pod> {
        let mut live: Vec<_> = self.pods.iter().copied().filter(|pod| pod.is_active()).collect();
        live.sort_by_key(|pod| (pod.node.is_empty(), pod.created));
        live
    }
}

pub struct Rules<'a> {
    pub strategy: &'a Rollout,
    pub min_ready_seconds: i64,
    /// The hash of the newest revision.
    pub hash: &'a str,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct DaemonSetPlan<'a> {
    pub create: Vec<&'a str>,
    pub delete: Vec<&'a Pod>,
}

/// How many nodes an update may disturb at once.
enum UpdateLimit {
    OnDelete,
    /// The old pod is deleted before the new one is created.
    Unavailable(i64),
    /// The new pod is created before the old one is deleted.
    Surge(i64),
}

impl Rules<'_> {
    pub fn is_available(&self, pod: &Pod) -> bool {
        pod.is_available(self.min_ready_seconds, self.now)
    }

    pub fn is_updated(&self, pod: &Pod) -> bool {
        pod.label(REVISION_LABEL) == Some(self.hash)
    }

    fn update_limit(&self, nodes: i64) -> UpdateLimit {
        match self.strategy.rolling_update.as_ref().filter(|_| self.strategy.kind != "OnDelete") {
            None => UpdateLimit::OnDelete,
            Some(limits) if limits.max_surge.is_zero() => {
                UpdateLimit::Unavailable(limits.max_unavailable.ceiling_of(nodes).max(1))
            }
            Some(limits) => UpdateLimit::Surge(limits.max_surge.ceiling_of(nodes)),
        }
    }

    pub fn plan<'a>(&self, by_node: &'a BTreeMap<String, NodePods<'a>>) -> DaemonSetPlan<'a> {
        let update_limit = self.update_limit(count(by_node.values().filter(|node_pods| node_pods.fit == Fit::Wanted)));
        // `waiting` lists the nodes whose old pod is available, and `busy` counts the nodes in the middle of an update.
        let (mut plan, mut waiting, mut busy) = (DaemonSetPlan::default(), Vec::new(), 0);
        for (node, node_pods) in by_node {
            let may_stay = matches!(node_pods.fit, Fit::Wanted | Fit::NoSchedule);
            let is_spent = |pod: &&Pod| !may_stay || (pod.has_ended() && pod.replaceable_at(self.now).is_none());
            plan.delete.extend(node_pods.pods.iter().copied().filter(|pod| !pod.is_deleting()).filter(is_spent));
            if !may_stay {
                continue;
            }
            let (live, surges) = (node_pods.live(), matches!(update_limit, UpdateLimit::Surge(_)));
            let eligible = || live.iter().copied().take(if surges { usize::MAX } else { 1 });
            let (new, old) =
                (eligible().find(|pod| self.is_updated(pod)), eligible().find(|pod| !self.is_updated(pod)));
            let is_kept = |pod: &Pod| new.into_iter().chain(old).any(|kept| kept.name() == pod.name());
            plan.delete.extend(live.iter().copied().filter(|pod| !is_kept(pod)));
            if node_pods.fit != Fit::Wanted {
                continue;
            }
            let works = |pod: Option<&Pod>| pod.is_some_and(|pod| self.is_available(pod));
            match (old, new) {
                (None, None) if node_pods.pods.is_empty() => plan.create.push(node),
                (Some(old), Some(_)) if works(new) || !old.is_ready() => plan.delete.push(old),
                (Some(pod), None) if works(old) => waiting.push((node.as_str(), pod)),
                (Some(old), None) => match update_limit {
                    UpdateLimit::OnDelete => {}
                    UpdateLimit::Unavailable(_) => plan.delete.push(old),
                    UpdateLimit::Surge(_) => plan.create.push(node),
                },
                _ => {}
            }
            busy += i64::from(match update_limit {
                UpdateLimit::Surge(_) => !works(new) && (new.is_some() || !works(old)),
                _ => !works(new) && !works(old),
            });
        }
        match update_limit {
            UpdateLimit::OnDelete => {}
            UpdateLimit::Unavailable(most) => {
                plan.delete.extend(waiting.iter().take(amount(most - busy)).map(|(_, old)| old))
            }
            UpdateLimit::Surge(most) => {
                plan.create.extend(waiting.iter().take(amount(most - busy)).map(|(node, _)| node))
            }
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controllers::workload::time::second;

    #[test]
    fn each_node_gets_one_pod_and_updates_keep_their_pace() {
        let rolling = |unavailable, surge| json!({"rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": surge}});
        let (replacing, surging, manual) = (rolling(1, 0), rolling(0, 1), json!({"type": "OnDelete"}));
        for (strategy, pods, create, delete) in [
            (&replacing, "", "m n", ""),
            (&replacing, "a ready v1 @closed, b ready v2 @tainted, c ready v2 @gone", "m n", "c b"),
            (&replacing, "a ready v2 @m created=2, b ready v2 @m created=1, c failed v2 @n", "", "a c"),
            (&replacing, "a ready v1 @m, b ready v1 @n", "", "a"),
            (&replacing, "a ready v1 @m deleting, b ready v1 @n", "", ""),
            (&replacing, "a running v2 @m, b ready v1 @n", "", ""),
            (&replacing, "a ready v2 @m, b ready v1 @n", "", "b"),
            (&replacing, "a ready v1 @m, b running v1 @n", "", "b"),
            (&surging, "a ready v1 @m, b ready v1 @n", "m", ""),
            (&surging, "a ready v1 @m, c running v2 @m, b ready v1 @n", "", ""),
            (&surging, "a ready v1 @m, c ready v2 @m, b ready v1 @n", "n", "a"),
            (&surging, "a ready v1 @m, c running v2 @m, b running v1 @n", "n", ""),
            (&manual, "a ready v1 @m, b running v1 @n", "", ""),
        ] {
            let (strategy, samples) = (serde_json::from_value(strategy.clone()).unwrap(), Pod::samples(pods));
            let fits = [
                ("m", Fit::Wanted),
                ("n", Fit::Wanted),
                ("closed", Fit::NoSchedule),
                ("tainted", Fit::NoExecute),
                ("gone", Fit::Absent),
            ];
            let node_pods = |(node, fit): (&str, _)| {
                (node.into(), NodePods { fit, pods: samples.iter().filter(|pod| pod.node == node).collect() })
            };
            let by_node = fits.map(node_pods).into();
            let plan = Rules { strategy: &strategy, min_ready_seconds: 0, hash: "v2", now: second(100) }.plan(&by_node);
            assert_eq!((plan.create.join(" "), Pod::names(plan.delete)), (create.into(), delete.into()), "{pods}");
        }
    }
}
