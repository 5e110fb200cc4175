//! The place where one tenant's cluster is kept while it is loaded, with the locks that guard its coming and going.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::cluster::{Cluster, TenantProfile};
use crate::status::Status;

/// A tenant has a slot while it is loaded, or something holds its slot or its profile.
pub struct Slot {
    pub profile: Arc<TenantProfile>,
    cluster: RwLock<Option<Arc<Cluster>>>,
    /// Locked while the tenant is loaded, unloaded, rewritten or removed.
    pub(super) loading: tokio::sync::Mutex<LoadState>,
    /// With replicas, each request in flight holds a read lock.
    pub(super) requests: Arc<tokio::sync::RwLock<()>>,
    last_used: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub struct LoadState {
    /// Whether the log may name this replica as the owner.
    pub claimed: bool,
    /// Why the last load failed, and until when that answers for further ones.
    pub failure: Option<(Status, Instant)>,
}

impl Slot {
    pub(super) fn new(profile: TenantProfile) -> Arc<Self> {
        let (cluster, loading, requests, last_used) = Default::default();
        Arc::new(Self { profile: Arc::new(profile), cluster, loading, requests, last_used })
    }

    /// The cluster, which may have been released or closed.
    pub fn cluster(&self) -> Option<Arc<Cluster>> {
        self.cluster.read().clone()
    }

    pub fn owned(&self) -> Option<Arc<Cluster>> {
        self.cluster().filter(|cluster| cluster.store.is_owned())
    }

    pub(super) fn replace(&self, cluster: Option<Arc<Cluster>>) -> Option<Arc<Cluster>> {
        std::mem::replace(&mut self.cluster.write(), cluster)
    }

    /// Whether the tenant is loaded, and nothing holds its cluster or its store.
    pub(super) fn is_unheld(&self) -> bool {
        let cluster = self.cluster.read();
        cluster.as_ref().is_some_and(|own| Arc::strong_count(own) == 1 && Arc::strong_count(&own.store) == 1)
    }

    /// Takes the cluster out, unless anything else holds it.
    pub(super) fn take_unheld(&self) -> Option<Cluster> {
        let mut place = self.cluster.write();
        Arc::try_unwrap(place.take()?).map_err(|held| *place = Some(held)).ok()
    }

    /// Notes a use, after which the tenant stays loaded for a while.
    pub fn touch(&self) {
        *self.last_used.lock() = Some(Instant::now());
    }

    pub(super) fn idle_for(&self) -> Duration {
        self.last_used.lock().map_or(Duration::MAX, |used| used.elapsed())
    }

    /// Whether dropping the slot would lose nothing.
    pub(super) fn is_spare(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
            && Arc::strong_count(&self.profile) == 1
            && Arc::strong_count(&self.profile.account) == 1
            && Arc::strong_count(&self.requests) == 1
            && self.loading.try_lock().is_ok_and(|state| !state.claimed)
            && !self.profile.has_own_state()
    }
}
