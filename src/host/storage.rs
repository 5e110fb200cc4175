//! Tenants' claims and volumes on the host.
//!
//! A claim is synced to the host only with a real storage [`class`], or for a [`volume`] that is the tenant's already.
//! So it never binds to what the operator has made for another use, and one that has had data never comes back empty.

pub mod class;
pub mod volume;

use std::sync::Arc;

use dashmap::DashMap;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use self::volume::{TenantVolumes, Volume};
use super::client::HostClient;
use super::config::HostConfig;
use super::informer::set::Informers;
use super::kind::{Api, Kind};
use super::origin::is_from_host;
use super::queues::Queues;
use super::record::Source;
use super::tenant_of;
use crate::cluster::Cluster;
use crate::kinds::claim::{VolumeClaim, storage};
use crate::kinds::optional::OptionalText;
use crate::quota::QuotaUsage;
use crate::status::Result;
use crate::store::{Key, Object, Store};

pub struct HostVolumes {
    config: Arc<HostConfig>,
    client: HostClient,
    informers: Arc<Informers>,
    queues: Arc<Queues>,
    /// The tenant to tell of a change to each of the host's volumes.
    synced_into: DashMap<String, Uuid>,
    /// The host's retained volumes that have no claim, each with the host namespace of its last claim. A tenant with
    /// its own namespace finds here the volumes that its store lacks, as after a restore.
    unbound: DashMap<String, String>,
}

impl HostVolumes {
    pub fn new(
        config: &Arc<HostConfig>,
        client: &HostClient,
        informers: &Arc<Informers>,
        queues: &Arc<Queues>,
    ) -> Self {
        let (config, client, informers, queues) = (config.clone(), client.clone(), informers.clone(), queues.clone());
        Self { config, client, informers, queues, synced_into: DashMap::new(), unbound: DashMap::new() }
    }

    pub fn of<'a>(&'a self, cluster: &'a Arc<Cluster>) -> Result<TenantVolumes<'a>> {
        Ok(TenantVolumes { host: self, cluster, host_namespace: self.config.namespace_of(cluster)? })
    }

    /// Records a volume's new state, or its deletion. If it is retained with no claim, returns the host namespace of
    /// its last claim.
    pub fn note(&self, name: &str, volume: Option<&Value>) -> Option<String> {
        let Volume { spec, status, .. } =
            volume.and_then(|volume| Volume::deserialize(volume).ok()).unwrap_or_default();
        let is_unbound = spec.persistent_volume_reclaim_policy.text() == "Retain" && status.phase.text() != "Bound";
        let namespace = spec.claim_ref.and_then(|reference| reference.namespace).filter(|_| is_unbound);
        match &namespace {
            Some(namespace) => drop(self.unbound.insert(name.to_owned(), namespace.clone())),
            None => drop(self.unbound.remove(name)),
        }
        namespace
    }

    /// The keys of the volumes that are retained for a tenant with no claim.
    pub fn unbound_of(&self, cluster: &Cluster) -> Vec<Key> {
        if self.unbound.is_empty() {
            return Vec::new();
        }
        let namespace = tenant_of(cluster).namespace();
        let own = self.unbound.iter().filter(|volume| volume.value() == namespace.as_str());
        own.map(|volume| Key::new(Api::VOLUMES.storage, "", volume.key())).collect()
    }

    pub fn tenant_with_volume(&self, name: &str) -> Option<Uuid> {
        self.synced_into.get(name).map(|tenant| *tenant)
    }

    pub fn forget(&self, cluster: &Cluster) {
        for volume in cluster.store.peek_all(Api::VOLUMES.storage, "") {
            self.synced_into.remove_if(volume.name(), |_, tenant| *tenant == cluster.uid);
        }
    }

    pub fn retain_tenants(&self, stays: impl Fn(Uuid) -> bool) {
        self.synced_into.retain(|_, tenant| stays(*tenant));
    }
}

/// The name of the volume that a claim has or asks for, which may be empty.
pub struct VolumeName(pub String);

pub fn volume_of(claim: &Object) -> Arc<VolumeName> {
    claim.memo(|claim| {
        VolumeName(claim.view::<VolumeClaim>().ok().and_then(|claim| claim.spec.volume_name).unwrap_or_default())
    })
}

/// The quota usage of the tenant's retained volumes, without which it could keep any number. A volume with no claim
/// counts as a claim of its size, under its own key. One that has been claimed again counts at its full size under that
/// claim's record.
pub fn retained(store: &Store) -> Vec<(Key, Arc<QuotaUsage>)> {
    let usage = |object: &Arc<Object>| {
        let Volume { spec, status, .. } = object.view().ok()?;
        let user = spec.claim_ref.as_ref().and_then(|reference| store.peek(&volume::claim_key(reference)));
        let user = user.filter(|claim| status.phase.text() == "Bound" && volume_of(claim).0 == object.name());
        let is_kept = spec.persistent_volume_reclaim_policy.text() == "Retain" || status.phase.text() == "Available";
        let (key, asked) = match user {
            Some(claim) if volume::is_claimed_again(&spec) => (
                Source::of(Kind::Claim, &claim).record_key(),
                claim.view::<VolumeClaim>().ok()?.spec.resources?.requests,
            ),
            None if is_kept => (object.key().clone(), None),
            _ => return None,
        };
        let size = storage(&spec.capacity).max(storage(&asked));
        let claim = json!({"spec": {"storageClassName": spec.storage_class_name, "resources": {"requests": {"storage": size}}}});
        Some((key, Arc::new(QuotaUsage::of(Api::CLAIMS.storage, &claim).ok()?)))
    };
    store.peek_all(Api::VOLUMES.storage, "").iter().filter(|own| is_from_host(own)).filter_map(usage).collect()
}
