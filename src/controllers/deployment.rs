//! The Deployment controller: keeps a ReplicaSet for each pod template, and rolls pods from the old ones to the newest.

mod set;
mod sizes;
mod status;

use serde::Deserialize;
use serde_json::{Value, json};

use self::set::{DESIRED_REPLICAS, MAX_REPLICAS, OwnedReplicaSets, REVISION, ReplicaSet};
use self::sizes::Goal;
use self::status::{LastStep, Status};
use super::Next;
use super::replica_set::REPLICA_SET;
use super::workload::pod::Pod;
use super::workload::template::{self, HASH_LABEL, TemplateDigest, annotate};
use super::workload::time::{after, next_at};
use super::workload::{Metadata, OwnerKind, PODS, SyncContext, View, Wake, Workload};
use crate::cluster::Cluster;
use crate::kinds::workload::int_or_percent::Rollout;
use crate::status::Result;
use crate::store::Event;
use crate::unstructured::{self, put};

const SETS: &str = REPLICA_SET.resource;
/// How old one of its own ReplicaSets must be before a Deployment creates another for the same template. Otherwise a
/// webhook that mutates each new ReplicaSet would cause a hot loop of creations.
const REMAKE_SECONDS: i64 = 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: i64,
    selector: Value,
    template: Value,
    strategy: Rollout,
    min_ready_seconds: i64,
    revision_history_limit: i64,
    progress_deadline_seconds: i64,
    paused: bool,
}

pub struct DeploymentController;

impl Workload for DeploymentController {
    const COMPONENT: &'static str = "deployment-controller";
    const KIND: OwnerKind = OwnerKind { resource: "deployments.apps", api_version: "apps/v1", name: "Deployment" };

    fn related(cluster: &Cluster, event: &Event, wake: Wake) {
        match event.key.resource() {
            SETS => Self::KIND.wake_claimants(cluster, event, wake),
            // `Recreate` waits for terminating pods, which a ReplicaSet's status does not count.
            PODS => {
                let stopping = event.old.as_ref().filter(|old| old.meta().is_deleting());
                let set = stopping.and_then(|pod| cluster.store.peek(&REPLICA_SET.controller_of(pod)?));
                set.and_then(|set| Self::KIND.controller_of(&set)).into_iter().for_each(wake);
            }
            _ => {}
        }
    }

    async fn sync(&self, work: &SyncContext) -> Result<Next> {
        let View::<Spec, Status> { metadata, spec, status } = work.object.view()?;
        work.claim(SETS, &|_| true).await?;
        let (goal, identity) = (Goal::new(spec.replicas, &spec.strategy), TemplateDigest::of(&spec.template));
        let mut deployment =
            Deployment { work, metadata, spec, goal, identity, collisions: status.collision_count.unwrap_or(0) };
        let last_step = deployment.advance().await;
        deployment.conclude(&status, last_step).await
    }
}

struct Deployment<'a> {
    work: &'a SyncContext,
    metadata: Metadata,
    spec: Spec,
    goal: Goal,
    identity: TemplateDigest,
    collisions: i64,
}

impl Deployment<'_> {
    fn sets(&self) -> OwnedReplicaSets {
        OwnedReplicaSets::new(self.work.members(SETS).into_iter().map(ReplicaSet::new).collect(), self.identity)
    }

    /// Takes one step of the rollout. The events of its writes trigger the next step.
    async fn advance(&mut self) -> Result<LastStep> {
        if self.work.is_deleting() {
            return Ok(LastStep::NotAdvanced);
        }
        let sets = self.sets();
        if let Some(new) = &sets.new {
            self.refresh(new, sets.next_revision()).await?;
        }
        if self.spec.paused || sizes::is_rescaled(self.goal, &sets) {
            self.resize(sizes::rescale(self.goal, &sets)).await?;
            return Ok(LastStep::NotAdvanced);
        }
        if self.goal.recreates && (sets.old.iter().any(|set| set.replicas > 0) || self.has_old_pods(&sets)) {
            self.resize(sets.old.iter().filter(|set| set.replicas > 0).map(|set| (set, 0)).collect()).await?;
            return Ok(LastStep::Rolling);
        }
        match &sets.new {
            Some(new) => self.resize(sizes::roll(self.goal, new, &sets.old)).await.map(|()| LastStep::Rolling),
            None => Ok(self.create(&sets).await),
        }
    }

    fn has_old_pods(&self, sets: &OwnedReplicaSets) -> bool {
        let mut pods = sets.old.iter().flat_map(|set| self.work.controlled_by(PODS, set.object.uid()));
        // A set that has not seen its new size may still be creating pods.
        sets.old.iter().any(|set| !set.is_observed()) || pods.any(|pod| !Pod::new(pod).has_ended())
    }

    /// Copies the Deployment's annotations to the newest ReplicaSet, and after a rollback gives it the newest revision.
    async fn refresh(&self, new: &ReplicaSet, revision: i64) -> Result<()> {
        let annotations = new.lacking_annotations(&self.metadata, revision);
        if !annotations.is_empty() || new.min_ready_seconds != self.spec.min_ready_seconds {
            let change = |set: &mut Value| {
                annotations.iter().for_each(|(key, value)| annotate(set, key, value));
                put(set, "spec.minReadySeconds", self.spec.min_ready_seconds);
            };
            self.work.update(&new.object, "", &change).await?;
        }
        Ok(())
    }

    fn set_size(&self, set: &mut Value, replicas: i64) {
        put(set, "spec.replicas", replicas);
        annotate(set, DESIRED_REPLICAS, self.goal.replicas);
        annotate(set, MAX_REPLICAS, self.goal.most());
    }

    async fn resize(&self, sizes: Vec<(&ReplicaSet, i64)>) -> Result<()> {
        for (set, size) in sizes {
            if size != set.replicas || (size > 0 && set.desired_replicas() != Some(self.goal.replicas)) {
                self.work.update(&set.object, "", &|stored| self.set_size(stored, size)).await?;
                self.announce(set.object.name(), set.replicas, size).await;
            }
        }
        Ok(())
    }

    async fn announce(&self, set: &str, from: i64, to: i64) {
        if from != to {
            let message =
                format!("Scaled {} replica set {set} from {from} to {to}", if to > from { "up" } else { "down" });
            self.work.events().normal(&self.work.object, "ScalingReplicaSet", message).await;
        }
    }

    async fn create(&mut self, sets: &OwnedReplicaSets) -> LastStep {
        let work = self.work;
        let (name, hash) = loop {
            let hash = self.identity.hash(self.collisions);
            let name = template::hashed_name(work.name(), &hash);
            let Some(taken) = work.get(SETS, &name).map(ReplicaSet::new) else { break (name, hash) };
            let until = after(taken.metadata.creation_timestamp, REMAKE_SECONDS);
            if work.controls(&taken.object) && until > work.now {
                return LastStep::Waiting(until);
            }
            self.collisions += 1;
        };
        let (mut template, mut selector) = (self.spec.template.clone(), self.spec.selector.clone());
        template::label(&mut template, HASH_LABEL, &hash);
        unstructured::merge(&mut selector, "matchLabels", [(HASH_LABEL.to_owned(), hash.into())]);
        let mut set = json!({
            "metadata": {"name": name, "labels": template["metadata"]["labels"]},
            "spec": {"selector": selector, "template": template, "minReadySeconds": self.spec.min_ready_seconds},
        });
        set::inherited(&self.metadata).for_each(|(key, value)| annotate(&mut set, key, value));
        annotate(&mut set, REVISION, sets.next_revision());
        let size = sizes::grown(self.goal, None, &sets.old);
        self.set_size(&mut set, size);
        match work.create_member(SETS, set).await {
            Ok(_) => {
                self.announce(&name, 0, size).await;
                LastStep::Created(name)
            }
            Err(mut refusal) => {
                refusal.message = format!("Failed to create new replica set {name:?}: {refusal}");
                work.events().warning(&work.object, status::CREATE_ERROR, refusal.message.clone()).await;
                LastStep::Refused(refusal)
            }
        }
    }

    /// Writes the status after a step, and trims the revision history once the rollout is complete or paused.
    async fn conclude(&self, old: &Status, last_step: Result<LastStep>) -> Result<Next> {
        let (work, sets) = (self.work, self.sets());
        let taken = last_step.as_ref().unwrap_or(&LastStep::Rolling);
        let mut status = old.next(work.name(), &self.spec, &sets, taken, work.now);
        status.observed_generation = work.generation();
        status.collision_count = Some(self.collisions).filter(|collisions| *collisions > 0);
        let revision = sets.new.as_ref().map(|new| new.revision());
        if status != *old || revision.is_some_and(|revision| self.metadata.wide_number(REVISION) != Some(revision)) {
            // An annotation that is written through the `status` subresource does not raise the generation.
            let change = |deployment: &mut Value| {
                put(deployment, "status", json!(status));
                revision.into_iter().for_each(|revision| annotate(deployment, REVISION, revision));
            };
            work.update_unchanged(&work.object, "status", &change).await?;
        }
        if !work.is_deleting() && (self.spec.paused || status.is_complete(self.spec.replicas)) {
            let expired = sets.expired(self.spec.revision_history_limit);
            let deletions: Vec<_> = expired.into_iter().map(|set| work.delete(&set.object, None)).collect();
            work.batch(deletions).await?;
        }
        match last_step? {
            LastStep::Refused(refusal) => Err(refusal),
            LastStep::Waiting(until) => Ok(next_at([until])),
            _ if work.is_deleting() => Ok(Next::Never),
            _ => Ok(next_at(status.deadline(&self.spec))),
        }
    }
}
