//! Garbage collection: deletes objects whose owners are gone, and finishes foreground and orphaning deletions.

mod action;
mod aggregated;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::Value;

use self::action::{DeletionFinalizer, FOREGROUND, GcAction, ORPHAN, OwnerState};
pub use self::aggregated::AggregatedGarbage;
use self::aggregated::{POLL_INTERVAL, WHILE_DEPENDENTS_REMAIN};
use super::events::Recorder;
use super::{Controller, Next, WRITES_AT_ONCE, finalizers, system_client};
use crate::api::{Client, DeleteOptions};
use crate::cluster::Cluster;
use crate::cluster::api_services::API_SERVICES;
use crate::cluster::dependents::Index;
use crate::kinds::definition::DEFINITIONS;
use crate::status::{Optional, Result};
use crate::store::{Event, Key, Meta, Object, Owner};
use crate::unstructured;

pub struct GarbageCollector;

impl Controller for GarbageCollector {
    const NAME: &'static str = "garbage-collector";
    const WORKERS: (usize, usize) = (128, 32);

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let [old, new] = [&event.old, &event.new].map(|object| object.as_deref().map(Object::meta));
        note(cluster, &event.key, old, new, wake);
        if [DEFINITIONS, API_SERVICES].contains(&event.key.resource())
            && let Some((_, group)) = event.key.name().split_once('.')
            && let Some(index) = cluster.state.dependents.get()
        {
            index.lock().wake_group(group, wake);
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        let all: Vec<_> = cluster.store.resources().iter().flat_map(|own| cluster.store.peek_all(own, "")).collect();
        let staying = all.iter().filter(|object| !object.meta().is_deleting());
        let staying: HashMap<_, _> = staying.map(|object| (object.uid(), object.key())).collect();
        for object in &all {
            note(cluster, object.key(), None, Some(object.meta()), &mut drop);
        }
        // Nearly all dependents have all of their owners, and need no reconciliation.
        for object in &all {
            let is_present = |owner: &Owner| {
                staying
                    .get(owner.uid.as_str())
                    .is_some_and(|key| key.name() == owner.name && (key.is_in("") || key.is_in(object.namespace())))
            };
            if DeletionFinalizer::of(object.meta()).is_some() || !object.meta().owner_references.iter().all(is_present)
            {
                wake(object.key().clone());
            }
        }
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let Some(object) = cluster.store.get(key) else { return Ok(Next::Never) };
        let reconciliation = Reconciliation::new(cluster);
        if let Some(deletion) = DeletionFinalizer::of(object.meta()) {
            return reconciliation.finalize_owner(&object, deletion).await;
        }
        reconciliation.collect_if_unowned(&object).await?;
        let is_polled = object.meta().owner_references.iter().any(|owner| reconciliation.is_aggregated(owner));
        Ok(if is_polled { Next::After(POLL_INTERVAL) } else { Next::Never })
    }
}

fn note(cluster: &Cluster, key: &Key, old: Option<&Meta>, new: Option<&Meta>, wake: &mut dyn FnMut(Key)) {
    let index = if Index::is_changed_by(old, new) {
        Some(cluster.state.dependents.get_or_init(Arc::default))
    } else if new.is_none() {
        cluster.state.dependents.get()
    } else {
        None
    };
    if let Some(index) = index {
        index.lock().note(key, old, new, wake);
    }
}

/// One reconciliation of one object. The index only finds candidates; every decision is based on the store.
struct Reconciliation<'a> {
    cluster: &'a Arc<Cluster>,
    index: Arc<Mutex<Index>>,
    client: Client,
}

impl<'a> Reconciliation<'a> {
    fn new(cluster: &'a Arc<Cluster>) -> Self {
        Self {
            cluster,
            index: cluster.state.dependents.get().cloned().unwrap_or_default(),
            client: system_client(cluster),
        }
    }

    async fn collect_if_unowned(&self, object: &Object) -> Result<()> {
        if object.meta().is_deleting() {
            return Ok(());
        }
        let owners = &object.meta().owner_references;
        if let Some(owner) = owners.iter().find(|owner| self.has_invalid_scope(object.namespace(), owner)) {
            let Owner { api_version, kind, name, uid, .. } = owner;
            let message = format!(
                "ownerRef [{api_version}/{kind}, namespace: , name: {name}, uid: {uid}] does not exist in namespace \"\""
            );
            let recorder = Recorder::new(self.cluster, "garbage-collector-controller").once();
            recorder.warning(object, "OwnerRefInvalidNamespace", message).await;
            return Ok(());
        }
        match self.action(object.namespace(), object.meta()).await {
            GcAction::Keep => Ok(()),
            GcAction::RemoveOwners(owners) => self.remove_owners(object, &owners).await,
            GcAction::Delete(propagation) => {
                let options = DeleteOptions { propagation: Some(propagation), ..DeleteOptions::as_seen(object) };
                self.client.delete(object.key(), &options).await.optional().map(drop)
            }
        }
    }

    async fn action<'m>(&self, namespace: &str, dependent: &'m Meta) -> GcAction<'m> {
        let mut owner_states = Vec::new();
        for owner in &dependent.owner_references {
            owner_states.push((owner.uid.as_str(), self.owner_state_anywhere(namespace, owner).await));
        }
        GcAction::of(dependent, &owner_states, self.index.lock().has_dependents(&dependent.uid))
    }

    /// Whether a cluster-scoped object names an owner of a namespaced kind.
    fn has_invalid_scope(&self, namespace: &str, owner: &Owner) -> bool {
        namespace.is_empty()
            && self.cluster.catalog().of_kind(&owner.api_version, &owner.kind).is_some_and(|kind| kind.info.namespaced)
    }

    /// The store key of an owner, if its kind is known.
    fn key_of(&self, namespace: &str, owner: &Owner) -> Option<Key> {
        let catalog = self.cluster.catalog();
        let resource = catalog.of_kind(&owner.api_version, &owner.kind).filter(|resource| resource.is_stored())?;
        Some(resource.key(if resource.info.namespaced { namespace } else { "" }, &owner.name))
    }

    fn find(&self, key: &Key, owner: &Owner) -> Option<Arc<Object>> {
        self.cluster.store.get(key).filter(|found| found.uid() == owner.uid)
    }

    fn owner_state(&self, namespace: &str, owner: &Owner) -> OwnerState {
        match self.key_of(namespace, owner).map(|key| self.find(&key, owner)) {
            Some(Some(found)) => OwnerState::of(found.meta()),
            Some(None) => OwnerState::Absent,
            // The owner's CRD may have been deleted along with it.
            None if self.index.lock().saw_removal(&owner.uid, namespace) => OwnerState::Absent,
            None => OwnerState::Unknown,
        }
    }

    async fn remove_owners(&self, object: &Object, owners: &[&str]) -> Result<()> {
        let remove_owners = |object: &mut Value| {
            unstructured::retain(object, "metadata.ownerReferences", |own| {
                !owners.contains(&unstructured::text(own, "uid"))
            });
            Ok(())
        };
        self.client.update(object, "", remove_owners).await.optional().map(drop)
    }

    /// Removes the `orphan` or `foregroundDeletion` finalizer from an owner once its dependents have been dealt with.
    async fn finalize_owner(&self, owner: &Arc<Object>, deletion: DeletionFinalizer) -> Result<Next> {
        let Some(keys) = self.index.lock().dependents_of_deleting(owner.uid()) else { return Ok(Next::Never) };
        if self.process_aggregated_dependents(owner.meta(), owner.namespace(), deletion).await? {
            return Ok(Next::After(WHILE_DEPENDENTS_REMAIN));
        }
        let mut dependents = keys.iter().filter_map(|key| self.cluster.store.get(key));
        match deletion {
            DeletionFinalizer::Orphan => {
                let release =
                    |dependent: Arc<Object>| async move { self.remove_owners(&dependent, &[owner.uid()]).await };
                let releases = futures::stream::iter(dependents.collect::<Vec<_>>()).map(release);
                releases.buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await?;
                finalizers::remove(&self.client, owner, ORPHAN).await?;
            }
            DeletionFinalizer::Foreground => {
                let cycle = self.waiting_for(owner);
                if !dependents.any(|own| blocks(own.meta(), owner.meta()) && !cycle.contains(own.key())) {
                    finalizers::remove(&self.client, owner, FOREGROUND).await?;
                }
            }
        }
        Ok(Next::Never)
    }

    /// The objects whose deletion waits for this one's, directly or indirectly. Waiting for one of them would deadlock.
    fn waiting_for(&self, object: &Arc<Object>) -> HashSet<Key> {
        let (mut seen, mut next) = (HashSet::new(), vec![object.clone()]);
        while let Some(dependent) = next.pop() {
            let blocked = dependent.meta().owner_references.iter().filter(|owner| owner.block_owner_deletion);
            let owners = blocked.filter_map(|owner| self.find(&self.key_of(dependent.namespace(), owner)?, owner));
            let waiting =
                owners.filter(|owner| DeletionFinalizer::of(owner.meta()) == Some(DeletionFinalizer::Foreground));
            next.extend(waiting.filter(|owner| seen.insert(owner.key().clone())));
        }
        seen
    }
}

fn blocks(dependent: &Meta, owner: &Meta) -> bool {
    dependent.owner_references.iter().any(|own| own.uid == owner.uid && own.block_owner_deletion)
}
