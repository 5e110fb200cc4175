//! Decides which of a StatefulSet's pods to create or delete next.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Spec;
use crate::controllers::workload::MAX_WRITES;
use crate::controllers::workload::history::REVISION_LABEL;
use crate::controllers::workload::pod::Pod;

pub(super) struct Observed<'a> {
    pub spec: &'a Spec,
    pub pods: &'a BTreeMap<i64, &'a Pod>,
    /// The name of the newest revision.
    pub latest: &'a str,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct StatefulSetPlan<'a> {
    pub create: Vec<i64>,
    pub delete: Vec<&'a Pod>,
}

impl<'a> Observed<'a> {
    pub fn plan(&self) -> StatefulSetPlan<'a> {
        let mut plan = if self.spec.pod_management_policy == "Parallel" { self.all_at_once() } else { self.in_order() };
        plan.delete.retain(|pod| !pod.is_deleting());
        plan
    }

    fn all_at_once(&self) -> StatefulSetPlan<'a> {
        let missing = self.spec.ordinals().filter(|ordinal| !self.pods.contains_key(ordinal));
        let spent = self.pods.range(self.spec.ordinals()).map(|(_, pod)| *pod).filter(|pod| self.is_replaceable(pod));
        StatefulSetPlan {
            create: missing.take(MAX_WRITES).collect(),
            delete: spent.chain(self.surplus().rev()).chain(self.outdated()).collect(),
        }
    }

    fn in_order(&self) -> StatefulSetPlan<'a> {
        let only = |pod: Option<&'a Pod>| StatefulSetPlan { create: Vec::new(), delete: pod.into_iter().collect() };
        for ordinal in self.spec.ordinals() {
            match self.pods.get(&ordinal).copied() {
                None => return StatefulSetPlan { create: vec![ordinal], delete: Vec::new() },
                Some(pod) if self.is_healthy(pod) => {}
                Some(pod) => return only(self.is_replaceable(pod).then_some(pod)),
            }
        }
        // The last surplus pod may be deleted if it is healthy, or if it is the only unhealthy one.
        let mut surplus = self.surplus();
        match surplus.next_back() {
            Some(last) => only((self.is_healthy(last) || surplus.all(|pod| self.is_healthy(pod))).then_some(last)),
            None => only(self.outdated()),
        }
    }

    fn is_healthy(&self, pod: &Pod) -> bool {
        pod.is_active() && pod.is_available(self.spec.min_ready_seconds, self.now)
    }

    fn is_replaceable(&self, pod: &Pod) -> bool {
        pod.has_ended() && pod.replaceable_at(self.now).is_none()
    }

    fn surplus(&self) -> impl DoubleEndedIterator<Item = &'a Pod> {
        let wanted = self.spec.ordinals();
        self.pods.iter().filter(move |(ordinal, _)| !wanted.contains(ordinal)).map(|(_, pod)| *pod)
    }

    /// The pod with the highest ordinal that has an old revision, once all pods above it are healthy.
    fn outdated(&self) -> Option<&'a Pod> {
        for ordinal in (self.spec.partition()?..self.spec.ordinals().end).rev() {
            let pod = *self.pods.get(&ordinal).filter(|pod| pod.is_active())?;
            if pod.label(REVISION_LABEL) != Some(self.latest) {
                return Some(pod);
            } else if !self.is_healthy(pod) {
                break;
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controllers::workload::time::second;

    #[test]
    fn pods_come_and_go_in_order() {
        let (ordered, parallel) = (json!({"replicas": 2}), json!({"replicas": 2, "podManagementPolicy": "Parallel"}));
        let partitioned = json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
        for (spec, pods, create, delete) in [
            (&ordered, "", &[0][..], ""),
            (&ordered, "0 running v2", &[], ""),
            (&ordered, "0 ready v2", &[1], ""),
            (&ordered, "0 ready v2 deleting", &[], ""),
            (&ordered, "0 failed v2, 1 ready v2", &[], "0"),
            (&ordered, "0 failed v2 created=99, 1 ready v2", &[], ""),
            (&ordered, "0 ready v1, 1 ready v1, 2 ready v1, 3 ready v1", &[], "3"),
            (&ordered, "0 ready v1, 1 ready v1, 2 ready v1, 3 ready v1 deleting", &[], ""),
            (&ordered, "0 ready v2, 1 ready v2, 2 ready v2, 3 pending v2", &[], "3"),
            (&ordered, "0 ready v2, 1 ready v2, 2 pending v2, 3 pending v2", &[], ""),
            (&ordered, "0 ready v1, 1 ready v1", &[], "1"),
            (&ordered, "0 ready v1, 1 running v2", &[], ""),
            (&ordered, "0 ready v1, 1 ready v2", &[], "0"),
            (&partitioned, "0 ready v1, 1 ready v2", &[], ""),
            (&json!({"replicas": 1, "updateStrategy": {"type": "OnDelete"}}), "0 ready v1", &[], ""),
            (&json!({"replicas": 2, "minReadySeconds": 10}), "0 ready v2 since=95", &[], ""),
            (&json!({"replicas": 1, "ordinals": {"start": 5}}), "0 ready v2", &[5], ""),
            (&json!({"replicas": 1, "ordinals": {"start": 5}}), "0 ready v2, 5 ready v2", &[], "0"),
            (&parallel, "2 pending v2, 3 ready v2", &[0, 1], "3 2"),
            (&parallel, "0 pending v1, 1 pending v1", &[], "1"),
            (&parallel, "0 ready v1, 1 pending v2", &[], ""),
        ] {
            let (spec, samples) = (serde_json::from_value(spec.clone()).unwrap(), Pod::samples(pods));
            let by_ordinal = samples.iter().map(|pod| (pod.name().parse().unwrap(), pod)).collect();
            let plan = Observed { spec: &spec, pods: &by_ordinal, latest: "v2", now: second(100) }.plan();
            assert_eq!((&plan.create[..], Pod::names(plan.delete).as_str()), (create, delete), "{pods}");
        }
    }
}
