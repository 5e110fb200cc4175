//! Decides which replica serves a tenant: acquires those that are placed here, and releases the others.
//!
//! A replica owns only the tenants that it has loaded. One that is unloaded has no owner, and is acquired by the replica
//! on which it is placed when it is next needed.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use tokio::sync::OwnedRwLockReadGuard;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::loader::{Loader, is_passing};
use super::management_sync::ManagementSync;
use super::queue::LifecycleQueue;
use super::registry::Registry;
use super::slot::Slot;
use super::stores::{LoadMode, MAX_CONCURRENT_LOADS, log_error};
use crate::cluster::Urgency;
use crate::replicas::{PeerClient, Placement, Replicas};
use crate::status::{Result, Status};

/// How long requests in flight get to finish before their tenant moves.
const HANDOVER_TIME: Duration = Duration::from_secs(10);
/// How long a request waits for its tenant to have an owner.
pub const ROUTING_TIME: Duration = Duration::from_secs(20);
const ROUTING_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(250))
    .without_max_times();
const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A replica that stops spreads its tenants' moves over this time, so that their watchers do not all return at once.
const STAGGER_TIME: Duration = Duration::from_secs(1);

pub enum OwnerRoute {
    /// This replica is the owner, and stays so until the guard is dropped.
    Here(OwnedRwLockReadGuard<()>),
    Elsewhere(Arc<PeerClient>),
}

pub struct Ownership {
    pub(super) registry: Arc<Registry>,
    pub(super) loader: Arc<Loader>,
    pub(super) management_sync: Arc<ManagementSync>,
    pub(super) queue: LifecycleQueue,
}

impl Ownership {
    /// See [`ManagementSync::catch_up`].
    pub async fn catch_up(&self) -> Result<()> {
        self.management_sync.catch_up().await
    }

    pub fn replicas(&self) -> Option<&Arc<Replicas>> {
        self.loader.replicas.as_ref()
    }

    /// Finds the tenant's owner, and waits while it has none. A tenant that is placed here is loaded. Returns `None` if
    /// the tenant is gone.
    pub async fn route(self: &Arc<Self>, uid: Uuid, until: Instant) -> Result<Option<OwnerRoute>> {
        let mut delays = ROUTING_BACKOFF.build();
        let mut wait = delays.next().unwrap_or_default();
        loop {
            let Some(slot) = self.registry.slot(uid) else { return Ok(None) };
            let in_flight = slot.requests.clone().read_owned().await;
            if slot.owned().is_some() {
                return Ok(Some(OwnerRoute::Here(in_flight)));
            }
            drop(in_flight);
            let cause = match self.loader.place(uid) {
                Placement::At(client) => return Ok(Some(OwnerRoute::Elsewhere(client))),
                Placement::Nowhere => {
                    Some(Status::unavailable("this replica has no lease from etcd, or no replica has the tenant yet"))
                }
                // In a task, as a client that hangs up must not leave a move half done.
                Placement::Here if self.registry.is_management(uid) => {
                    tokio::spawn(self.clone().settle(slot)).await.map_err(Status::internal)?.err()
                }
                Placement::Here => match self.loader.get(&slot).await {
                    Err(status) if !is_passing(&status) => return Err(status),
                    loaded => loaded.err(),
                },
            };
            if Instant::now() + wait > until {
                return Err(cause.unwrap_or_else(|| Status::unavailable("the tenant is moving")).retry_after(1));
            }
            if cause.is_some() {
                sleep(wait).await;
                wait = delays.next().unwrap_or(wait);
            }
        }
    }

    /// Takes a tenant that this replica owns out of service, runs `change` to rewrite its log, and loads it again.
    pub async fn rewrite(&self, uid: Uuid, change: impl Future<Output = Result<()>>) -> Result<()> {
        let moving = || Status::unavailable("the tenant is moving, or has been deleted").retry_after(1);
        let slot = self.registry.active(uid).ok_or_else(moving)?;
        let mut state = slot.loading.lock().await;
        slot.owned().ok_or_else(moving)?.store.release();
        self.loader.dispatcher.retire(&slot);
        self.registry.update_entry(uid, |entry| entry.summary = None);
        let changed = change.await;
        let reloaded = self.loader.load_locked(&slot, &mut state).await;
        if reloaded.is_err() {
            self.loader.wakes.wake(uid, Urgency::Now);
        }
        self.queue.reconcile(uid);
        changed.and(reloaded.map(drop))
    }

    /// Releases a tenant that is not placed here, or whose lease has run out. It also acquires the management API if that
    /// is placed here.
    pub async fn settle(self: Arc<Self>, slot: Arc<Slot>) -> Result<()> {
        let (uid, is_management) = (slot.profile.uid, self.registry.is_management(slot.profile.uid));
        if self.replicas().is_none() {
            return Ok(());
        }
        let mut state = slot.loading.lock().await;
        let belongs_here = matches!(self.loader.place(uid), Placement::Here);
        if belongs_here && slot.owned().is_some() {
            return Ok(());
        }
        if let Some(cluster) = slot.cluster().filter(|cluster| cluster.store.is_acquired()) {
            let grace = if cluster.store.is_owned() { HANDOVER_TIME } else { Duration::ZERO };
            let _no_requests = timeout(grace, slot.requests.write()).await;
            cluster.store.release();
            if is_management {
                self.management_sync.stand_down().await;
            } else {
                self.loader.dispatcher.retire(&slot);
                // It was in use, and its controllers may have been in the middle of something.
                self.loader.wakes.wake(uid, Urgency::Now);
            }
        }
        if belongs_here && is_management {
            state.claimed = true;
            let taken = self.management_sync.reload(LoadMode::Owned).await;
            // The placement may have changed during the load, when rebalancing would not have noticed.
            if !matches!(self.loader.place(uid), Placement::Here) {
                self.queue.reconcile(uid);
            }
            taken?;
        } else if !belongs_here && state.claimed {
            self.loader.stores.log.release(uid, None).await.map_err(log_error)?;
            state.claimed = false;
        }
        Ok(())
    }

    /// Watches etcd and rebalances the tenants, until the server stops.
    pub async fn run(self: Arc<Self>, replicas: Arc<Replicas>) {
        let follow = async {
            loop {
                replicas.changed().await;
                if replicas.lease().ended.is_cancelled() {
                    tracing::warn!("this replica's lease ran out, so it joins again");
                    let _ = replicas.rejoin().await;
                }
                if let Err(status) = self.catch_up().await {
                    tracing::debug!("cannot follow etcd: {status}");
                }
                if self.registry.management().store.is_owned() {
                    replicas.compact_etcd().await;
                }
            }
        };
        let rebalance = async {
            let (mut members, mut last_lease) = (replicas.all(), None);
            loop {
                let lease = replicas.lease();
                let now = (lease.id, lease.is_valid());
                if last_lease.replace(now) != Some(now) {
                    self.misplaced().into_iter().for_each(|slot| self.queue.reconcile(slot.profile.uid));
                    self.management_sync.survey_wanted.notify_one();
                }
                // A draining replica moves its tenants in `hand_over`, at a slower pace.
                if timeout(LEASE_CHECK_INTERVAL, members.changed()).await.is_ok() && replicas.is_ready() {
                    last_lease = None;
                }
            }
        };
        tokio::join!(follow, rebalance, replicas.listen([Uuid::nil(), self.registry.management().uid]));
    }

    /// A load that is under way counts too, as it may have begun before the placement changed.
    fn misplaced(&self) -> Vec<Arc<Slot>> {
        let is_settled = |slot: &Slot| match (self.loader.place(slot.profile.uid), slot.cluster()) {
            (Placement::Here, Some(cluster)) => cluster.store.is_owned(),
            _ => slot.loading.try_lock().is_ok_and(|state| !state.claimed),
        };
        let all = self.registry.slots().into_iter().chain(self.registry.active(self.registry.management().uid));
        all.filter(|slot| !is_settled(slot)).collect()
    }

    /// Gives all tenants to the other replicas, if there are any. Requests that still come are passed on.
    pub async fn hand_over(self: &Arc<Self>) -> Result<()> {
        let Some(replicas) = self.replicas() else { return Ok(()) };
        replicas.start_draining().await?;
        let (began, leaving) = (Instant::now(), self.misplaced());
        let interval = STAGGER_TIME / u32::try_from(leaving.len() + 1).unwrap_or(u32::MAX);
        let moves = futures::stream::iter(leaving.into_iter().zip(0..)).map(|(slot, index)| async move {
            tokio::time::sleep_until(began + interval * index).await;
            self.clone().settle(slot).await
        });
        moves.buffer_unordered(MAX_CONCURRENT_LOADS).collect::<Vec<_>>().await.into_iter().collect()
    }
}
