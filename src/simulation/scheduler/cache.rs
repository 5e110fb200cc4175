//! The pods on each node, and those that wait for one. It follows the store's pods.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use compact_str::CompactString;
use jiff::Timestamp;

use super::pod_info::{Amounts, PodInfo};
use crate::controllers::workload::pod::PodSummary;
use crate::store::{Key, Object, Projection, Revision, Term};

#[derive(Clone, Default)]
pub struct NodeUsage {
    pub pods: Vec<PodInfo>,
    pub requested: Amounts,
    /// The controllers of the pods, side by side so that they are quick to count.
    pub owners: Vec<Option<Term>>,
}

impl NodeUsage {
    pub fn add(&mut self, pod: PodInfo) {
        self.requested.add(&pod.requests, 1);
        self.owners.push(pod.owner);
        self.pods.push(pod);
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        if let Some(at) = self.pods.iter().position(|own| own.is(pod)) {
            self.requested.add(&pod.requests, -1);
            self.owners.swap_remove(at);
            self.pods.swap_remove(at);
        }
    }
}

/// The highest priority first, and then the oldest.
type Place = (Reverse<i32>, Timestamp, Key);

fn place_of(pod: &PodInfo) -> Place {
    (Reverse(pod.priority), pod.created, pod.key.clone())
}

#[derive(Default)]
pub struct Queue {
    active: BTreeMap<Place, PodInfo>,
    /// The pods that have had their turn, and get another when something has changed.
    parked: BTreeMap<Place, PodInfo>,
    pub has_changed: bool,
    /// The revision of the last change to the nodes or the volumes that it has seen.
    pub inputs: Revision,
    /// Keeps many pods that fit nowhere from taking all the time.
    pub no_retry_before: Option<Instant>,
}

impl Queue {
    pub fn next(&mut self) -> Option<PodInfo> {
        let (place, pod) = self.active.pop_first()?;
        self.parked.insert(place, pod.clone());
        Some(pod)
    }

    pub fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    /// Gives the parked pods another turn if that is due. Otherwise returns when it will be, if ever.
    pub fn retry(&mut self, now: Instant) -> Option<Instant> {
        let postponed = self.no_retry_before.filter(|time| *time > now && self.has_changed && !self.parked.is_empty());
        if postponed.is_none() && std::mem::take(&mut self.has_changed) {
            self.active.extend(std::mem::take(&mut self.parked));
        }
        postponed
    }
}

/// Where pods are, or are about to be.
#[derive(Default)]
pub struct Placement {
    pub nodes: HashMap<CompactString, NodeUsage>,
    /// By the node on which room is being made for them.
    pub nominated: HashMap<CompactString, NodeUsage>,
    priorities: BTreeMap<i32, usize>,
    pub with_anti_affinity: usize,
}

impl Placement {
    pub fn add(&mut self, pod: &PodInfo) {
        if !pod.node.is_empty() {
            *self.priorities.entry(pod.priority).or_default() += 1;
            self.with_anti_affinity += usize::from(!pod.anti_affinity.is_empty());
            self.nodes.entry(pod.node.clone()).or_default().add(pod.clone());
        } else if !pod.nominated_node.is_empty() {
            self.nominated.entry(pod.nominated_node.clone()).or_default().add(pod.clone());
        }
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        let (nodes, name) = match pod.node.is_empty() {
            true => (&mut self.nominated, &pod.nominated_node),
            false => (&mut self.nodes, &pod.node),
        };
        let Some(usage) = nodes.get_mut(name) else { return };
        usage.remove(pod);
        if usage.pods.is_empty() {
            nodes.remove(name);
        }
        if !pod.node.is_empty() {
            self.with_anti_affinity -= usize::from(!pod.anti_affinity.is_empty());
            self.priorities.entry(pod.priority).and_modify(|count| *count -= 1);
            self.priorities.retain(|_, count| *count > 0);
        }
    }

    pub fn has_below(&self, priority: i32) -> bool {
        self.priorities.range(..priority).next().is_some()
    }
}

#[derive(Default)]
pub struct Cache {
    /// The pods that have not ended.
    pods: HashMap<Key, PodInfo>,
    pub placement: Placement,
    pub queue: Queue,
    /// Where the next search for nodes begins, so that all of a large cluster gets its turn.
    pub next_node: usize,
    bytes: u64,
}

impl Cache {
    fn add(&mut self, pod: PodInfo, is_parked: bool) {
        self.placement.add(&pod);
        if pod.node.is_empty() && pod.is_ours && !pod.is_deleting {
            if is_parked { &mut self.queue.parked } else { &mut self.queue.active }.insert(place_of(&pod), pod.clone());
        }
        self.bytes += pod.bytes;
        self.pods.insert(pod.key.clone(), pod);
    }

    /// Also returns whether it was parked.
    fn take(&mut self, key: &Key) -> Option<(PodInfo, bool)> {
        let pod = self.pods.remove(key)?;
        self.placement.remove(&pod);
        self.bytes -= pod.bytes;
        let place = pod.node.is_empty().then(|| place_of(&pod));
        let was_parked = place
            .is_some_and(|own| self.queue.active.remove(&own).is_none() && self.queue.parked.remove(&own).is_some());
        Some((pod, was_parked))
    }
}

impl Projection for Cache {
    fn insert(&mut self, object: &Object) {
        if !PodSummary::of(object).has_ended() {
            let pod = PodInfo::new(object, None);
            self.queue.has_changed |= !pod.node.is_empty();
            self.add(pod, false);
        }
    }

    fn remove(&mut self, object: &Object) {
        self.queue.has_changed |=
            self.take(object.key()).is_some_and(|(pod, _)| !pod.node.is_empty() || !pod.nominated_node.is_empty());
    }

    fn update(&mut self, old: &Object, new: &Object) {
        let ([before, after], has_ended) = ([old, new].map(Object::meta), PodSummary::of(new).has_ended());
        if has_ended
            || (&before.uid, before.generation, &before.labels) != (&after.uid, after.generation, &after.labels)
        {
            self.remove(old);
            return self.insert(new);
        }
        let Some((last, was_parked)) = self.take(new.key()) else { return self.insert(new) };
        let pod = PodInfo::new(new, Some(&last));
        self.queue.has_changed |= (&pod.node, pod.is_deleting) != (&last.node, last.is_deleting);
        self.add(pod, was_parked);
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }
}
