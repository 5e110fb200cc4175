//! Garbage collection across aggregated APIs. Their changes produce no events here, so their objects are listed
//! periodically, and whenever an owner waits for its dependents.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::action::{DeletionFinalizer, FOREGROUND, GcAction, ORPHAN, OwnerState};
use super::{Reconciliation, blocks};
use crate::api::aggregation::{AggregatedObject, Collection, Collections};
use crate::api::{DeleteOptions, Preconditions};
use crate::cluster::Cluster;
use crate::cluster::api_services::{API_SERVICES, AggregatedApis};
use crate::controllers::{Controller, Next};
use crate::schema::catalog::split_api_version;
use crate::status::{Result, Status};
use crate::store::{Event, Key, Meta, Owner};
use crate::unstructured;

pub const POLL_INTERVAL: Duration = Duration::from_secs(30);
pub const WHILE_DEPENDENTS_REMAIN: Duration = Duration::from_secs(2);

/// Does for the objects of aggregated APIs what [`super::GarbageCollector`] does for the tenant's own.
pub struct AggregatedGarbage;

/// The single queue key that this controller has for each tenant.
fn everything() -> Key {
    Key::new(API_SERVICES, "", "")
}

impl Controller for AggregatedGarbage {
    const NAME: &'static str = "aggregated-garbage";
    /// There are many workers, because an API server that hangs blocks one for seconds.
    const WORKERS: (usize, usize) = (256, 1);

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        if event.key.resource() == API_SERVICES {
            self.opened(cluster, wake);
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        if !AggregatedApis::of(cluster).0.is_empty() {
            wake(everything());
        }
    }

    async fn sync(&self, cluster: &Arc<Cluster>, _: &Key) -> Result<Next> {
        let (reconciliation, mut wait) = (Reconciliation::new(cluster), POLL_INTERVAL);
        for collection in &Collections::of(cluster).available {
            let note = |status: &Status| {
                tracing::debug!(tenant = cluster.name, resource = collection.name(), "not collected: {status}");
            };
            for member in collection.list(cluster, "").await.inspect_err(note).unwrap_or_default() {
                let outcome = match DeletionFinalizer::of(&member.meta) {
                    Some(deletion) => {
                        wait = WHILE_DEPENDENTS_REMAIN;
                        reconciliation.finalize_aggregated_owner(collection, &member, deletion).await
                    }
                    None => reconciliation.collect_aggregated_if_unowned(collection, &member).await,
                };
                outcome.as_ref().err().into_iter().for_each(note);
            }
        }
        Ok(if AggregatedApis::of(cluster).0.is_empty() { Next::Never } else { Next::After(wait) })
    }
}

fn names(dependent: &Meta, uid: &str) -> bool {
    dependent.owner_references.iter().any(|owner| owner.uid == uid)
}

impl Reconciliation<'_> {
    pub(super) fn is_aggregated(&self, owner: &Owner) -> bool {
        let (group, _) = split_api_version(&owner.api_version);
        AggregatedApis::of(self.cluster).0.iter().any(|remote| remote.group() == group)
    }

    /// Like [`Reconciliation::owner_state`], but also finds an owner that an aggregated API serves.
    pub(super) async fn owner_state_anywhere(&self, namespace: &str, owner: &Owner) -> OwnerState {
        let (all, (group, _)) = (Collections::of(self.cluster), split_api_version(&owner.api_version));
        let Some(collection) = all.available.iter().find(|own| own.holds(group, &owner.kind)) else {
            return self.owner_state(namespace, owner);
        };
        if collection.namespaced && namespace.is_empty() {
            return OwnerState::Unknown;
        }
        match collection.get(self.cluster, namespace, &owner.name).await {
            Ok(Some(found)) if found.meta.uid == owner.uid => OwnerState::of(&found.meta),
            Ok(_) => OwnerState::Absent,
            Err(_) => OwnerState::Unknown,
        }
    }

    async fn collect_aggregated_if_unowned(&self, collection: &Collection, member: &AggregatedObject) -> Result<()> {
        let owners = &member.meta.owner_references;
        if member.meta.is_deleting() || owners.iter().any(|owner| self.has_invalid_scope(&member.namespace, owner)) {
            return Ok(());
        }
        match self.action(&member.namespace, &member.meta).await {
            GcAction::Keep => Ok(()),
            GcAction::RemoveOwners(owners) => self.remove_aggregated_owners(collection, member, &owners).await,
            GcAction::Delete(propagation) => {
                let (uid, resource_version) = (Some(member.meta.uid.to_string()), Some(member.revision.clone()));
                let preconditions = Preconditions { uid, resource_version };
                let options = DeleteOptions { propagation: Some(propagation), preconditions, grace_seconds: None };
                collection.delete(self.cluster, member, &options).await
            }
        }
    }

    async fn remove_aggregated_owners(
        &self,
        collection: &Collection,
        member: &AggregatedObject,
        owners: &[&str],
    ) -> Result<()> {
        let is_kept = |own: &&Value| !owners.contains(&unstructured::text(own, "uid"));
        let kept: Vec<_> = member.references.iter().filter(is_kept).collect();
        collection.set_metadata(self.cluster, member, "ownerReferences", json!(kept)).await
    }

    /// Orphans or deletes an owner's dependents in aggregated APIs, and returns whether the owner must wait for any.
    pub(super) async fn process_aggregated_dependents(
        &self,
        owner: &Meta,
        namespace: &str,
        deletion: DeletionFinalizer,
    ) -> Result<bool> {
        let all = Collections::of(self.cluster);
        // A dependent that was not orphaned would be deleted once its API is available again.
        let mut must_wait = deletion == DeletionFinalizer::Orphan && !all.unavailable.is_empty();
        for collection in all.available.iter().filter(|own| own.namespaced || namespace.is_empty()) {
            let members = collection.list(self.cluster, namespace).await?;
            for member in members.iter().filter(|member| names(&member.meta, &owner.uid)) {
                match deletion {
                    DeletionFinalizer::Orphan => {
                        self.remove_aggregated_owners(collection, member, &[owner.uid.as_str()]).await?
                    }
                    DeletionFinalizer::Foreground => {
                        self.collect_aggregated_if_unowned(collection, member).await?;
                        must_wait |= blocks(&member.meta, owner);
                    }
                }
            }
        }
        Ok(must_wait)
    }

    async fn finalize_aggregated_owner(
        &self,
        collection: &Collection,
        owner: &AggregatedObject,
        deletion: DeletionFinalizer,
    ) -> Result<()> {
        let (store, mut must_wait) = (&self.cluster.store, false);
        let stored = store.resources().into_iter().flat_map(|resource| store.peek_all(&resource, &owner.namespace));
        for dependent in stored.filter(|object| names(object.meta(), &owner.meta.uid)).collect::<Vec<_>>() {
            match deletion {
                DeletionFinalizer::Orphan => self.remove_owners(&dependent, &[owner.meta.uid.as_str()]).await?,
                DeletionFinalizer::Foreground => {
                    self.collect_if_unowned(&dependent).await?;
                    must_wait |= blocks(dependent.meta(), &owner.meta);
                }
            }
        }
        if self.process_aggregated_dependents(&owner.meta, &owner.namespace, deletion).await? || must_wait {
            return Ok(());
        }
        let done = if deletion == DeletionFinalizer::Orphan { ORPHAN } else { FOREGROUND };
        let kept: Vec<_> = owner.meta.finalizers.iter().filter(|finalizer| *finalizer != done).collect();
        collection.set_metadata(self.cluster, owner, "finalizers", json!(kept)).await
    }
}
