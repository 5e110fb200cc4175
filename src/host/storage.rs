//! Tenants' claims and volumes on the host.
//!
//! A [`claim`] goes down only with a real storage [`class`], or for a [`volume`] that is the tenant's already. So it never
//! binds to what the operator has made for another use, and one that has had data never comes back empty.

pub mod claim;
mod class;
pub mod volume;

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use serde_json::json;
use tokio::sync::mpsc;

use self::class::Probes;
use self::volume::Volume;
use super::cache::{Cache, Scope, Sighting};
use super::kind::{Api, Kind};
use super::mirror;
use super::record::Source;
use crate::admission::quota::Usage;
use crate::api::Cluster;
use crate::kinds::claim::{Claim, storage};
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

/// What the tenant's retained volumes count for, or it could keep any number. One with no claim counts as a claim of its
/// size, under its own key. One that has been claimed again counts under that claim's record, however little that asks for.
pub fn retained(store: &Store) -> Vec<(Key, Arc<Usage>)> {
    let usage = |object: &Arc<Object>| {
        let Volume { spec, status, .. } = object.view().ok()?;
        let user = spec.claim_ref.as_ref().and_then(|reference| store.peek(&volume::claim_key(reference)));
        let user = user.filter(|claim| status.phase.text() == "Bound" && volume_of(claim).0 == object.name());
        let is_kept = spec.persistent_volume_reclaim_policy.text() == "Retain" || status.phase.text() == "Available";
        let (key, asked) = match user {
            Some(claim) if volume::is_claimed_again(&spec) => {
                (Source::of(Kind::Claim, &claim).record_key(), claim.view::<Claim>().ok()?.spec.resources?.requests)
            }
            None if is_kept => (object.key().clone(), None),
            _ => return None,
        };
        let size = storage(&spec.capacity).max(storage(&asked));
        let claim = json!({"spec": {"storageClassName": spec.storage_class_name, "resources": {"requests": {"storage": size}}}});
        Some((key, Arc::new(Usage::of(Api::CLAIMS.storage, &claim).ok()?)))
    };
    store.peek_all(Api::VOLUMES.storage, "").iter().filter(|own| mirror::is_marked(own)).filter_map(usage).collect()
}
