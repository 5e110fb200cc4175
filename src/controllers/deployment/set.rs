//! A Deployment's ReplicaSets, and the annotations in which its history is kept.

use std::ops::Deref;
use std::sync::Arc;

use crate::controllers::replica_set::{Spec, Status};
use crate::controllers::workload::template::TemplateDigest;
use crate::controllers::workload::{Metadata, View, amount};
use crate::store::Object;

pub const REVISION: &str = "deployment.kubernetes.io/revision";
/// The Deployment's replica count when the ReplicaSet was last scaled, without and with its surge.
pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
const FORMER_REVISIONS: &str = "deployment.kubernetes.io/revision-history";
const MAX_FORMER_REVISIONS_BYTES: usize = 2000;
const NOT_INHERITED: [&str; 5] =
    [REVISION, FORMER_REVISIONS, DESIRED_REPLICAS, MAX_REPLICAS, "kubectl.kubernetes.io/last-applied-configuration"];

/// The annotations that a Deployment passes to its newest set.
pub fn inherited(deployment: &Metadata) -> impl Iterator<Item = (&String, &String)> {
    deployment.annotations.iter().filter(|(key, _)| !NOT_INHERITED.contains(&key.as_str()))
}

pub struct ReplicaSetSummary {
    pub metadata: Metadata,
    pub replicas: i64,
    pub min_ready_seconds: i64,
    pub status: Status,
    identity: TemplateDigest,
}

pub struct ReplicaSet {
    pub object: Arc<Object>,
    summary: Arc<ReplicaSetSummary>,
}

impl Deref for ReplicaSet {
    type Target = ReplicaSetSummary;

    fn deref(&self) -> &ReplicaSetSummary {
        &self.summary
    }
}

impl ReplicaSet {
    pub fn new(object: Arc<Object>) -> Self {
        let summary = object.memo(|object| {
            let View::<Spec, Status> { metadata, spec, status } = object.view().unwrap_or_default();
            let Spec { replicas, min_ready_seconds, template } = spec;
            ReplicaSetSummary { metadata, replicas, min_ready_seconds, status, identity: TemplateDigest::of(&template) }
        });
        Self { object, summary }
    }

    pub fn revision(&self) -> i64 {
        self.metadata.wide_number(REVISION).unwrap_or(0)
    }

    pub fn desired_replicas(&self) -> Option<i64> {
        self.metadata.number(DESIRED_REPLICAS)
    }

    pub fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.object.meta().generation
    }

    /// How many available pods the ReplicaSet is going to keep.
    pub fn available(&self) -> i64 {
        self.status.available_replicas.min(self.replicas)
    }

    /// How many pods the ReplicaSet has or is going to have, whichever is more.
    pub fn footprint(&self) -> i64 {
        self.status.replicas.max(self.replicas)
    }

    /// The annotations that this ReplicaSet lacks to be a Deployment's newest, with a revision of at least `revision`.
    pub fn lacking_annotations(&self, deployment: &Metadata, revision: i64) -> Vec<(String, String)> {
        let own = &self.metadata.annotations;
        let differing = inherited(deployment).filter(|(key, value)| own.get(*key) != Some(value));
        let mut lacking: Vec<_> = differing.map(|(key, value)| (key.clone(), value.clone())).collect();
        if self.revision() < revision {
            lacking.push((REVISION.into(), revision.to_string()));
            if let Some(former) = own.get(REVISION) {
                let all = own.get(FORMER_REVISIONS).map_or(former.clone(), |earlier| format!("{earlier},{former}"));
                let mut kept = all.as_str();
                while kept.len() > MAX_FORMER_REVISIONS_BYTES {
                    kept = kept.split_once(',').unwrap_or_default().1;
                }
                lacking.push((FORMER_REVISIONS.into(), kept.into()));
            }
        }
        lacking
    }
}

pub struct OwnedReplicaSets {
    /// The ReplicaSet with the Deployment's current template.
    pub new: Option<ReplicaSet>,
    /// The others, oldest first.
    pub old: Vec<ReplicaSet>,
}

impl OwnedReplicaSets {
    pub fn new(mut old: Vec<ReplicaSet>, template: TemplateDigest) -> Self {
        // Creation times are whole seconds, within which many revisions can be made.
        old.sort_by_key(|set| (set.metadata.creation_timestamp, set.revision()));
        let new = old.iter().position(|set| set.identity == template).map(|at| old.remove(at));
        Self { new, old }
    }

    /// All ReplicaSets, with the newest last.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &ReplicaSet> {
        self.old.iter().chain(&self.new)
    }

    pub fn next_revision(&self) -> i64 {
        self.old.iter().map(ReplicaSet::revision).max().unwrap_or(0).saturating_add(1)
    }

    /// The empty sets that are beyond the history limit.
    pub fn expired(&self, limit: i64) -> Vec<&ReplicaSet> {
        let mut old: Vec<_> = self.old.iter().filter(|set| !set.object.meta().is_deleting()).collect();
        old.sort_by_key(|set| set.revision());
        old.truncate(old.len().saturating_sub(amount(limit)));
        old.retain(|set| set.footprint() == 0 && set.is_observed());
        old
    }
}

#[cfg(test)]
impl OwnedReplicaSets {
    /// Reads sets such as `a 3/2, new 1/0`: each has a size and a number of available pods. They were last resized when
    /// the Deployment's size was `desired`, or `most` with its surge.
    pub fn samples(text: &str, (desired, most): (i64, i64)) -> Self {
        use serde_json::json;

        let sets = text.split(", ").filter(|set| !set.is_empty()).zip(1..).map(|(set, revision): (_, i64)| {
            let (name, counts) = set.split_once(' ').unwrap();
            let counts: Vec<i64> = counts.split('/').map(|count| count.parse().unwrap()).collect();
            let annotations = json!({
                REVISION: revision.to_string(), DESIRED_REPLICAS: desired.to_string(), MAX_REPLICAS: most.to_string(),
            });
            let set = json!({
                "metadata": {"name": name, "annotations": annotations},
                "spec": {"replicas": counts[0], "template": name},
                "status": {"replicas": counts[0].max(counts[1]), "availableReplicas": counts[1]},
            });
            ReplicaSet::new(Object::sample(super::SETS, &set))
        });
        Self::new(sets.collect(), TemplateDigest::of(&json!("new")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_empty_sets_expire() {
        let sets = OwnedReplicaSets::samples("a 0/0, b 1/1, c 0/0, d 0/0, new 1/1", (1, 2));
        let expired = |limit| sets.expired(limit).iter().map(|set| set.object.name()).collect::<String>();
        assert_eq!([expired(0), expired(1), expired(3), expired(10)], ["acd", "ac", "a", ""]);
    }

    #[test]
    fn a_revision_has_64_bits() {
        let set = serde_json::json!({"metadata": {"name": "old", "annotations": {REVISION: "3546343826724305832"}}});
        let old = vec![ReplicaSet::new(crate::store::Object::sample("replicasets.apps", &set))];
        assert_eq!(OwnedReplicaSets { new: None, old }.next_revision(), 3_546_343_826_724_305_833);
    }

    #[test]
    fn a_set_that_comes_back_gets_the_next_revision() {
        let sets = OwnedReplicaSets::samples("new 0/0, b 1/1", (1, 2));
        let annotations = [(REVISION, "2"), ("cause", "undo")].map(|(key, value)| (key.into(), value.into())).into();
        let lacking =
            sets.new.as_ref().unwrap().lacking_annotations(&Metadata { annotations, ..Metadata::default() }, 3);
        let expected = [("cause", "undo"), (REVISION, "3"), (FORMER_REVISIONS, "1")];
        assert_eq!(
            (sets.next_revision(), lacking),
            (3, expected.map(|(key, value)| (key.into(), value.into())).into())
        );
    }
}
