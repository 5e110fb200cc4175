//! Tenants' claims and volumes on the host.
//!
//! A [`claim`] goes down only with a real storage [`class`], or for a [`volume`] that is the tenant's already. So it never
//! binds to what the operator has made for another use, and one that has had data never comes back empty.

pub mod claim;
mod class;
pub mod volume;

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use serde_json::json;
use tokio::sync::mpsc;

use self::class::Probes;
use self::volume::Volume;
use super::cache::{Cache, Scope, Sighting};
use super::kind::Api;
use super::mirror;
use crate::admission::quota::Usage;
use crate::api::Cluster;
use crate::kinds::claim::Claim;
use crate::kinds::optional::OptionalText;
use crate::store::{Key, Object, Store};

/// What is kept for all tenants.
#[derive(Default)]
pub struct State {
    /// Whom to tell of a change to one of the host's volumes.
    shown_in: DashMap<String, Weak<Cluster>>,
    probes: Probes,
}

impl State {
    pub fn tenant_with_volume(&self, name: &str) -> Option<Arc<Cluster>> {
        self.shown_in.get(name)?.upgrade()
    }

    pub fn forget(&self, cluster: &Arc<Cluster>) {
        for volume in cluster.store.peek_all(Api::VOLUMES.storage, "") {
            self.shown_in.remove_if(volume.name(), |_, known| known.ptr_eq(&Arc::downgrade(cluster)));
        }
    }
}

/// Tells of changes to the host's volumes, where Lodger has rights at the cluster scope.
pub fn watch_volumes(namespace: Option<&str>, sightings: &mpsc::UnboundedSender<Sighting>) -> Option<Arc<Cache>> {
    let scope = Scope { api: Api::VOLUMES, namespace: String::new(), selectors: Vec::new() };
    namespace.is_none().then(|| Cache::hollow(scope, sightings.clone()))
}

/// The name of the volume that a claim has or asks for, which may be empty.
pub struct VolumeName(pub String);

pub fn volume_of(claim: &Object) -> Arc<VolumeName> {
    claim.memo(|claim| {
        VolumeName(claim.view::<Claim>().ok().and_then(|claim| claim.spec.volume_name).unwrap_or_default())
    })
}

/// The volumes that the tenant keeps with no claim. Each counts as a claim of its size, or a tenant could keep any number.
pub fn retained(store: &Store) -> Vec<(Key, Arc<Usage>)> {
    let claims: Vec<_> = store.peek_all(Api::CLAIMS.storage, "").iter().map(|claim| volume_of(claim)).collect();
    let claimed: HashSet<_> = claims.iter().map(|volume| volume.0.as_str()).collect();
    let usage = |object: &Arc<Object>| {
        let Volume { spec, status, .. } = object.view().ok()?;
        let is_kept = spec.persistent_volume_reclaim_policy.text() == "Retain" || status.phase.text() == "Available";
        let claim =
            json!({"spec": {"storageClassName": spec.storage_class_name, "resources": {"requests": spec.capacity}}});
        Some((object.key().clone(), Arc::new(Usage::of(Api::CLAIMS.storage, &claim).ok()?))).filter(|_| is_kept)
    };
    let volumes = store.peek_all(Api::VOLUMES.storage, "");
    volumes.iter().filter(|own| mirror::is_marked(own) && !claimed.contains(own.name())).filter_map(usage).collect()
}
