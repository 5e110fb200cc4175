//! One reconciliation of one object, and its writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::{BoxFuture, join_all};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::condition::{Condition, Conditions};
use super::pod::Pod;
use super::{OwnerKind, PODS, time};
use crate::api::{Client, DeleteOptions};
use crate::cluster::{Cluster, selectors};
use crate::controllers::events::{Recorder, Severity};
use crate::controllers::system_client;
use crate::kinds::Propagation;
use crate::memory::{MIB, parsed_size};
use crate::schema::selector::Selector;
use crate::status::{Optional, Result};
use crate::store::{Key, Object};
use crate::unstructured;

/// The most writes of one sort in one reconciliation. Their events requeue the object, behind other work, for the rest.
pub const MAX_WRITES: usize = 512;
const LARGEST_BATCH: usize = 128;
/// How large the objects of one batch may be together, once they are parsed.
const BATCH_BYTES: u64 = 2 * MIB;
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

pub struct SyncContext {
    pub cluster: Arc<Cluster>,
    pub object: Arc<Object>,
    pub kind: OwnerKind,
    /// The current time in whole seconds, which is the precision of times in objects.
    pub now: Timestamp,
    component: &'static str,
    client: Client,
    /// The parsed size of the largest member that has been looked up.
    member_bytes: AtomicU64,
}

/// What a batch of writes does, which decides the reasons of its Events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    Delete,
}

impl Action {
    pub fn failure(self) -> &'static str {
        match self {
            Self::Create => "FailedCreate",
            Self::Delete => "FailedDelete",
        }
    }

    fn success(self) -> &'static str {
        match self {
            Self::Create => "SuccessfulCreate",
            Self::Delete => "SuccessfulDelete",
        }
    }
}

impl SyncContext {
    pub(super) fn new(cluster: &Arc<Cluster>, component: &'static str, kind: OwnerKind, object: Arc<Object>) -> Self {
        let (client, now) = (system_client(cluster), time::whole(Timestamp::now()));
        Self { cluster: cluster.clone(), object, kind, now, component, client, member_bytes: AtomicU64::new(0) }
    }

    pub fn name(&self) -> &str {
        self.object.name()
    }

    pub fn generation(&self) -> i64 {
        self.object.meta().generation
    }

    pub fn is_deleting(&self) -> bool {
        self.object.meta().is_deleting()
    }

    /// An object in the same namespace.
    pub fn get(&self, resource: &str, name: &str) -> Option<Arc<Object>> {
        self.cluster.store.get(&Key::new(resource, self.object.namespace(), name))
    }

    /// The pods in the same namespace that a selector matches.
    pub fn selected_pods(&self, selector: Option<&Selector>) -> Vec<Pod> {
        let select = |selector| selectors::selected(&self.cluster.store, PODS, self.object.namespace(), selector);
        selector.map(select).into_iter().flatten().map(Pod::new).collect()
    }

    /// Makes later batches small enough for writes to these objects, or of what they are templates for.
    pub(super) fn sizing_batches(&self, members: Vec<Arc<Object>>) -> Vec<Arc<Object>> {
        if let Some(largest) = members.iter().max_by_key(|member| member.size()) {
            self.member_bytes.fetch_max(parsed_size(largest.json()), Ordering::Relaxed);
        }
        members
    }

    /// What a workload creates is about as large as the workload, which holds its template.
    fn largest_batch(&self) -> usize {
        batch_size(parsed_size(self.object.json()).max(self.member_bytes.load(Ordering::Relaxed)))
    }

    pub fn controls(&self, other: &Object) -> bool {
        other.meta().controller().is_some_and(|owner| owner.uid == self.object.uid())
    }

    /// The owner reference that makes this object another's controller.
    pub fn reference(&self) -> Value {
        self.kind.reference(&self.object)
    }

    /// Whether the object has been deleted, or its spec changed, since this reconciliation began.
    pub fn is_stale(&self) -> bool {
        let newest = self.cluster.store.peek(self.object.key());
        newest.is_none_or(|newest| newest.uid() != self.object.uid() || newest.meta().generation != self.generation())
    }

    pub fn events(&self) -> Recorder<'_> {
        Recorder::new(&self.cluster, self.component)
    }

    /// Creates an object in the same namespace.
    pub fn create<'a>(&'a self, resource: &'a str, mut object: Value) -> BoxFuture<'a, Result<Arc<Object>>> {
        unstructured::put(&mut object, "metadata.namespace", self.object.namespace());
        Box::pin(self.client.create(resource, object))
    }

    /// Creates an object that this one controls.
    pub fn create_member<'a>(&'a self, resource: &'a str, mut object: Value) -> BoxFuture<'a, Result<Arc<Object>>> {
        unstructured::put(&mut object, "metadata.ownerReferences", json!([self.reference()]));
        self.create(resource, object)
    }

    /// Updates the newest revision of an object. Returns `None` if it is gone.
    pub fn update<'a>(
        &'a self,
        object: &'a Object,
        subresource: &'a str,
        change: &'a (dyn Fn(&mut Value) + Sync),
    ) -> BoxFuture<'a, Result<Option<Arc<Object>>>> {
        let change = move |newest: &mut Value| {
            change(newest);
            Ok(())
        };
        Box::pin(async move { Ok(self.client.update(object, subresource, change).await.optional()?.flatten()) })
    }

    /// Like [`Self::update`], but fails with a conflict if the object has changed since it was read.
    pub async fn update_unchanged(
        &self,
        object: &Object,
        subresource: &str,
        change: &(dyn Fn(&mut Value) + Sync),
    ) -> Result<Option<Arc<Object>>> {
        let change = |newest: &mut Value| {
            change(newest);
            unstructured::put(newest, "metadata.resourceVersion", object.revision().to_string());
        };
        self.update(object, subresource, &change).await
    }

    /// Deletes an object, unless it is gone already.
    pub fn delete<'a>(&'a self, object: &'a Object, propagation: Option<Propagation>) -> BoxFuture<'a, Result<()>> {
        let options = DeleteOptions { propagation, ..DeleteOptions::only(object) };
        Box::pin(async move { self.client.delete(object.key(), &options).await.optional().map(drop) })
    }

    pub async fn save_status<S: Serialize + PartialEq>(&self, old: &S, new: &S) -> Result<()> {
        if old != new {
            let status = serde_json::to_value(new)?;
            self.update_unchanged(&self.object, "status", &|object| {
                unstructured::put(object, "status", status.clone())
            })
            .await?;
        }
        Ok(())
    }

    /// Keeps the `ReplicaFailure` condition while creating pods is forbidden, and returns `created`. A tenant that is full
    /// may have no room for an Event, but a status is always written.
    pub async fn report_refusal(&self, conditions: &Conditions, created: Result<()>) -> Result<()> {
        let mut wanted = conditions.clone();
        match &created {
            Ok(()) => wanted.remove(REPLICA_FAILURE),
            Err(why) if matches!(why.code, 403 | 507) => {
                wanted.set_if_changed(Condition::new(REPLICA_FAILURE, true, Action::Create.failure(), why, self.now))
            }
            Err(_) => {}
        }
        if wanted != *conditions {
            let change = |object: &mut Value| {
                unstructured::retain(object, "status.conditions", |own| {
                    unstructured::text(own, "type") != REPLICA_FAILURE
                });
                wanted
                    .get(REPLICA_FAILURE)
                    .into_iter()
                    .for_each(|own| unstructured::push(object, "status.conditions", json!(own)));
            };
            self.update(&self.object, "status", &change).await?;
        }
        created
    }

    /// Runs writes in batches that double in size, up to a bound in count and in bytes. They share the log's syncs, yet an
    /// error that would hit them all costs only one write. It stops at a failure, or once this reconciliation is stale.
    async fn slow_start<T>(&self, writes: Vec<impl Future<Output = Result<T>>>) -> (Vec<T>, Result<()>) {
        let (mut writes, mut done, mut outcome) = (writes.into_iter().take(MAX_WRITES), Vec::new(), Ok(()));
        let largest = if writes.len() > 1 { self.largest_batch() } else { 1 };
        while writes.len() > 0 && outcome.is_ok() && (done.is_empty() || !self.is_stale()) {
            for result in join_all(writes.by_ref().take((done.len() + 1).min(largest))).await {
                outcome = outcome.and(result.map(|value| done.push(value)));
            }
        }
        (done, outcome)
    }

    /// Does up to [`MAX_WRITES`] writes, in growing batches.
    pub async fn batch<T>(&self, writes: Vec<impl Future<Output = Result<T>>>) -> Result<()> {
        self.slow_start(writes).await.1
    }

    /// Like [`Self::batch`], but records Events: the message that each write returns, and a failure's after `preface`.
    pub async fn perform(
        &self,
        action: Action,
        preface: &str,
        writes: Vec<impl Future<Output = Result<String>>>,
    ) -> Result<()> {
        let (messages, outcome) = self.slow_start(writes).await;
        self.events().record(&self.object, Severity::Normal, action.success(), messages).await;
        if let Err(refusal) = &outcome {
            self.events().warning(&self.object, action.failure(), format!("{preface}{refusal}")).await;
        }
        outcome
    }

    /// Creates a pod for each item. Each is built only when its turn comes.
    pub async fn create_pods<T: Send>(&self, items: Vec<T>, build: &(dyn Fn(T) -> Value + Sync)) -> Result<()> {
        let create = |item| async move {
            let pod = self.create_member(PODS, build(item)).await?;
            Ok(format!("Created pod: {}", pod.name()))
        };
        self.perform(Action::Create, "Error creating: ", items.into_iter().map(create).collect()).await
    }

    pub async fn delete_pods(&self, pods: &[&Pod]) -> Result<()> {
        let deletions = pods.iter().take(MAX_WRITES).map(|pod| async move {
            self.delete(&pod.object, None).await.map(|()| format!("Deleted pod: {}", pod.name()))
        });
        let deletions: Vec<_> = deletions.collect();
        self.perform(Action::Delete, "Error deleting: ", deletions).await
    }
}

/// How many objects of a size are written at once.
fn batch_size(parsed_bytes: u64) -> usize {
    usize::try_from(BATCH_BYTES / parsed_bytes.max(1)).unwrap_or(LARGEST_BATCH).clamp(1, LARGEST_BATCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_objects_are_written_few_at_a_time() {
        let batch = |args: Value| batch_size(parsed_size(json!({"args": args}).to_string().as_bytes()));
        assert_eq!(batch(json!(["x"])), LARGEST_BATCH);
        assert_eq!(batch(json!(["x".repeat(300_000)])), 6);
        assert_eq!(batch(json!(vec![json!({}); 100_000])), 1);
    }
}
