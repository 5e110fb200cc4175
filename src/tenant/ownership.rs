//! Decides which replica serves a tenant: acquires those that are placed here, and releases the others.
//!
//! Every replica has a [`Cluster`] for every tenant, so that it can map a credential to its tenant. Only the owner's
//! has the tenant's objects. A change of owner replaces the cluster, which ends all that the old one was doing.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use tokio::sync::{OwnedRwLockReadGuard, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::loader::Loader;
use super::management_sync::ManagementSync;
use super::queue::{LifecycleQueue, LifecycleWork};
use super::registry::Registry;
use super::stores::{LoadMode, MAX_CONCURRENT_LOADS};
use crate::cluster::Cluster;
use crate::replicas::{PeerClient, Placement, Replicas};
use crate::status::{Result, Status};
use crate::store::CommitError;
use crate::store::log::Log;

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
    registry: Arc<Registry>,
    loader: Arc<Loader>,
    management_sync: Arc<ManagementSync>,
    replicas: Option<Arc<Replicas>>,
    log: Arc<dyn Log>,
    queue: LifecycleQueue,
    loads: Semaphore,
}

impl Ownership {
    pub fn new(
        registry: Arc<Registry>,
        loader: Arc<Loader>,
        management_sync: Arc<ManagementSync>,
        replicas: Option<Arc<Replicas>>,
        log: Arc<dyn Log>,
        queue: LifecycleQueue,
    ) -> Self {
        Self { registry, loader, management_sync, replicas, log, queue, loads: Semaphore::new(MAX_CONCURRENT_LOADS) }
    }

    /// See [`ManagementSync::catch_up`].
    pub async fn catch_up(&self) -> Result<()> {
        self.management_sync.catch_up().await
    }

    /// Replaces the cluster of a tenant or of the management API.
    pub async fn reload(&self, uid: Uuid, mode: LoadMode) -> Result<()> {
        if uid == self.registry.management().uid {
            self.management_sync.reload(mode).await
        } else {
            self.loader.reload(uid, mode).await
        }
    }

    pub fn replicas(&self) -> Option<&Arc<Replicas>> {
        self.replicas.as_ref()
    }

    /// Finds the tenant's owner, and waits while it has none. Returns `None` if the tenant is gone.
    pub async fn route(self: &Arc<Self>, uid: Uuid, until: Instant) -> Result<Option<OwnerRoute>> {
        let mut delays = ROUTING_BACKOFF.build();
        let mut wait = delays.next().unwrap_or_default();
        loop {
            let Some(locks) = self.registry.locks(uid) else { return Ok(None) };
            let in_flight = locks.requests.clone().read_owned().await;
            let Some(cluster) = self.registry.by_uid(uid) else { return Ok(None) };
            if cluster.store.is_owned() {
                return Ok(Some(OwnerRoute::Here(in_flight)));
            }
            drop(in_flight);
            let cause = match self.place(&cluster) {
                Placement::At(client) => return Ok(Some(OwnerRoute::Elsewhere(client))),
                Placement::Nowhere => {
                    Some(Status::unavailable("this replica has no lease from etcd, or no replica has the tenant yet"))
                }
                // In a task, as a client that hangs up must not leave a move half done.
                Placement::Here => {
                    tokio::spawn(self.clone().acquire_or_release(uid)).await.map_err(Status::internal)?.err()
                }
            };
            if Instant::now() + wait > until {
                return Err(cause.unwrap_or_else(|| Status::unavailable("the tenant is moving")).retry_after(1));
            }
            // Without replicas there is nothing to acquire: the tenant is being rewritten.
            if cause.is_some() || self.replicas().is_none() {
                sleep(wait).await;
                wait = delays.next().unwrap_or(wait);
            }
        }
    }

    /// The replica that should own a tenant. A deleted tenant goes to the owner of the management API, which alone can
    /// record that it is gone.
    fn place(&self, cluster: &Cluster) -> Placement {
        let Some(replicas) = self.replicas() else { return Placement::Here };
        let is_wanted = self.registry.is_wanted(cluster);
        match replicas.place(if is_wanted { cluster.uid } else { self.registry.management().uid }) {
            _ if !replicas.lease().is_valid() => Placement::Nowhere,
            place => place,
        }
    }

    /// Takes a tenant that this replica owns out of service, runs `change` to rewrite its log, and loads it again.
    pub async fn rewrite(&self, cluster: &Cluster, change: impl Future<Output = Result<()>>) -> Result<()> {
        let (uid, moving) =
            (cluster.uid, || Status::unavailable("the tenant is moving, or has been deleted").retry_after(1));
        let locks = self.registry.locks(uid).ok_or_else(moving)?;
        let _no_move = locks.claimed.lock().await;
        Some(&cluster.store).filter(|store| store.is_owned()).ok_or_else(moving)?.release();
        let changed = change.await;
        let reloaded = self.reload(uid, LoadMode::Owned).await;
        if reloaded.is_err() && self.replicas().is_none() {
            self.queue.add(LifecycleWork::Reload(uid));
        }
        self.queue.reconcile(uid);
        changed.and(reloaded)
    }

    /// Acquires a tenant that is placed here, or releases one that is not.
    pub async fn acquire_or_release(self: Arc<Self>, uid: Uuid) -> Result<()> {
        let Some(locks) = self.replicas().and_then(|_| self.registry.locks(uid)) else { return Ok(()) };
        let mut claimed = locks.claimed.lock().await;
        let Some(cluster) = self.registry.by_uid(uid) else { return Ok(()) };
        let belongs_here = matches!(self.place(&cluster), Placement::Here);
        if belongs_here && cluster.store.is_owned() {
            return Ok(());
        }
        if cluster.store.is_acquired() || (*claimed && !belongs_here) {
            let grace = if cluster.store.is_owned() { HANDOVER_TIME } else { Duration::ZERO };
            let _no_requests = timeout(grace, locks.requests.write()).await;
            cluster.store.release();
            self.reload(uid, LoadMode::KeysOnly).await?;
        }
        if belongs_here {
            let _permit = self.loads.acquire().await;
            *claimed = true;
            let taken = self.reload(uid, LoadMode::Owned).await;
            // The placement may have changed during the load, when rebalancing would not have noticed this tenant.
            if !matches!(self.place(&cluster), Placement::Here) {
                self.queue.reconcile(uid);
            }
            taken?;
        } else if *claimed {
            self.log.release(uid, None).await.map_err(CommitError::from)?;
            *claimed = false;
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
                    self.misplaced().into_iter().for_each(|uid| self.queue.reconcile(uid));
                }
                // A draining replica moves its tenants in `hand_over`, at a slower pace.
                if timeout(LEASE_CHECK_INTERVAL, members.changed()).await.is_ok() && replicas.is_ready() {
                    last_lease = None;
                }
            }
        };
        tokio::join!(follow, rebalance, replicas.listen([Uuid::nil(), self.registry.management().uid]));
    }

    fn misplaced(&self) -> Vec<Uuid> {
        let is_settled = |cluster: &Cluster| match self.place(cluster) {
            Placement::Here => cluster.store.is_owned(),
            _ => !cluster.store.is_acquired(),
        };
        self.registry.all().iter().filter(|cluster| !is_settled(cluster)).map(|cluster| cluster.uid).collect()
    }

    /// Gives all tenants to the other replicas, if there are any. Requests that still come are passed on.
    pub async fn hand_over(self: &Arc<Self>) -> Result<()> {
        let Some(replicas) = self.replicas() else { return Ok(()) };
        replicas.start_draining().await?;
        let (began, leaving) = (Instant::now(), self.misplaced());
        let interval = STAGGER_TIME / u32::try_from(leaving.len() + 1).unwrap_or(u32::MAX);
        let moves = futures::stream::iter(leaving.into_iter().zip(0..)).map(|(uid, index)| async move {
            tokio::time::sleep_until(began + interval * index).await;
            self.clone().acquire_or_release(uid).await
        });
        moves.buffer_unordered(MAX_CONCURRENT_LOADS).collect::<Vec<_>>().await.into_iter().collect()
    }
}
