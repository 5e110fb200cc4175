//! The controllers' view of a pod, parsed once for each revision.

use std::cmp::Reverse;
use std::ops::Deref;
use std::sync::Arc;

use compact_str::CompactString;
use jiff::Timestamp;
use serde::Deserialize;

use super::condition::Conditions;
use super::time::after;
use super::{OwnerKind, PODS, View};
use crate::store::{Index, Object, Store, Term};

pub const POD: OwnerKind = OwnerKind { resource: PODS, api_version: "v1", name: "Pod" };
/// A terminated pod is replaced no sooner than this after its creation, so that a pod that a node rejects at once does
/// not cause a hot loop.
const SHORTEST_LIFE_SECONDS: i64 = 2;

/// A pod's phase. The variants are in the order in which pods are deleted on scale-down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Phase {
    Failed,
    Succeeded,
    #[default]
    Pending,
    Unknown,
    Running,
}

#[derive(Debug, Default)]
pub struct PodSummary {
    pub phase: Phase,
    /// Empty until it is scheduled.
    pub node: CompactString,
    /// The node on which a scheduler is making room for it.
    pub nominated_node: CompactString,
    /// Empty until a kubelet has started it.
    pub address: CompactString,
    pub created: Timestamp,
    pub ready_since: Option<Timestamp>,
    /// The highest restart count among the containers.
    restarts: i64,
    deletion_cost: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: CompactString,
    nominated_node_name: CompactString,
    #[serde(rename = "podIP")]
    pod_ip: CompactString,
    conditions: Conditions,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: i64,
}

impl PodSummary {
    pub fn of(pod: &Object) -> Arc<Self> {
        pod.memo(Self::read)
    }

    pub fn has_ended(&self) -> bool {
        self.phase <= Phase::Succeeded
    }

    fn read(pod: &Object) -> Self {
        let View::<Spec, Status> { metadata, spec, status } = pod.view().unwrap_or_default();
        Self {
            phase: serde_json::from_value(status.phase.as_str().into()).unwrap_or_default(),
            node: spec.node_name,
            nominated_node: status.nominated_node_name,
            address: status.pod_ip,
            created: metadata.creation_timestamp,
            ready_since: status.conditions.if_true("Ready").map(|ready| ready.last_transition_time.unwrap_or_default()),
            restarts: status.container_statuses.iter().map(|container| container.restart_count).max().unwrap_or(0),
            deletion_cost: metadata.number("controller.kubernetes.io/pod-deletion-cost").unwrap_or(0),
        }
    }
}

struct ByNode;

impl Index for ByNode {
    fn terms(pod: &Object) -> Vec<Term> {
        vec![Term::of(PodSummary::of(pod).node.as_str())]
    }
}

/// The pods that are bound to a node or, given `""`, to none.
pub fn on_node(store: &Store, node: &str) -> Vec<Pod> {
    store.index::<ByNode>(PODS).get(&[Term::of(node)]).into_iter().map(Pod::new).collect()
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub object: Arc<Object>,
    summary: Arc<PodSummary>,
}

impl Deref for Pod {
    type Target = PodSummary;

    fn deref(&self) -> &PodSummary {
        &self.summary
    }
}

impl Pod {
    pub fn new(object: Arc<Object>) -> Self {
        Self { summary: PodSummary::of(&object), object }
    }

    pub fn name(&self) -> &str {
        self.object.name()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.object.meta().labels.get(key)
    }

    pub fn is_deleting(&self) -> bool {
        self.object.meta().is_deleting()
    }

    pub fn is_active(&self) -> bool {
        !self.has_ended() && !self.is_deleting()
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    /// When the pod will have been ready for `min_ready_seconds`, if that is in the future.
    pub fn available_at(&self, min_ready_seconds: i64, now: Timestamp) -> Option<Timestamp> {
        Some(after(self.ready_since?, min_ready_seconds)).filter(|moment| min_ready_seconds > 0 && *moment > now)
    }

    pub fn is_available(&self, min_ready_seconds: i64, now: Timestamp) -> bool {
        self.is_ready() && self.available_at(min_ready_seconds, now).is_none()
    }

    /// When a terminated pod may be replaced, if that is in the future.
    pub fn replaceable_at(&self, now: Timestamp) -> Option<Timestamp> {
        Some(after(self.created, SHORTEST_LIFE_SECONDS)).filter(|moment| self.has_ended() && *moment > now)
    }

    /// A sort key that puts the best pod to delete first. `neighbours` counts the related pods on the same node.
    pub fn deletion_rank(&self, neighbours: usize, now: Timestamp) -> impl Ord + use<> {
        // Ages count only by their order of magnitude, so that restarts can decide between pods of about one age.
        let age = |since: Timestamp| now.duration_since(since).as_nanos().checked_ilog2();
        let state = (!self.node.is_empty(), self.phase, self.is_ready(), self.deletion_cost, Reverse(neighbours));
        (state, self.ready_since.map(age), Reverse(self.restarts), Reverse(self.created))
    }
}

#[cfg(test)]
impl Pod {
    /// Reads pods such as `web-0 ready @node v2, web-1 failed deleting`. After the name come: a state, a node, a
    /// revision, `created=`, `since=`, `restarts=`, `cost=`, `exit=`, and for Jobs `tracked`, `index=` and `failures=`.
    pub fn samples(text: &str) -> Vec<Self> {
        text.split(',').filter(|pod| !pod.trim().is_empty()).map(Self::sample).collect()
    }

    fn sample(text: &str) -> Self {
        use serde_json::json;

        use crate::unstructured::{merge, put};

        let words: Vec<_> = text.split_whitespace().collect();
        let value = |key| words.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        let number = |key| value(key).map_or(0, |number| number.parse::<i64>().unwrap());
        let time = |key| super::time::second(number(key));
        let ended = value("exit").map(|_| json!({"exitCode": number("exit"), "finishedAt": time("since")}));
        let mut pod = json!({
            "metadata": {"name": words[0], "uid": words[0], "creationTimestamp": time("created")},
            "status": {
                "containerStatuses": [{"name": "main", "restartCount": number("restarts"), "state": {"terminated": ended}}],
                "conditions": [{
                    "type": "Ready", "status": if words.contains(&"ready") { "True" } else { "False" },
                    "lastTransitionTime": time("since"),
                }],
            },
        });
        let annotations = [
            ("cost", "controller.kubernetes.io/pod-deletion-cost"),
            ("index", "batch.kubernetes.io/job-completion-index"),
            ("failures", "batch.kubernetes.io/job-index-failure-count"),
        ];
        let given = annotations.into_iter().filter_map(|(word, key)| Some((key.into(), value(word)?.into())));
        merge(&mut pod, "metadata.annotations", given);
        for word in &words[1..] {
            match *word {
                "ready" | "running" => put(&mut pod, "status.phase", "Running"),
                "failed" => put(&mut pod, "status.phase", "Failed"),
                "succeeded" => put(&mut pod, "status.phase", "Succeeded"),
                "deleting" => put(&mut pod, "metadata.deletionTimestamp", json!(time("since"))),
                "tracked" => put(&mut pod, "metadata.finalizers", json!(["batch.kubernetes.io/job-tracking"])),
                "v1" | "v2" => put(&mut pod, "metadata.labels.controller-revision-hash", *word),
                _ if word.starts_with('@') => put(&mut pod, "spec.nodeName", &word[1..]),
                _ => assert!(*word == "pending" || word.contains('='), "{word}"),
            }
        }
        Self::new(Object::sample(PODS, &pod))
    }

    pub fn names<'a>(pods: impl IntoIterator<Item = &'a Self>) -> String {
        pods.into_iter().map(Self::name).collect::<Vec<_>>().join(" ")
    }
}
