//! Among replicas: takes the tenants that are placed here, gives up the others, and keeps a copy of the management API.
//!
//! Every replica has a [`Cluster`] for every tenant, so that it can tell whose a credential is. Only the owner's has the
//! tenant's objects. A change of owner replaces the cluster, which ends all that the old one was doing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::sync::{Mutex, OwnedRwLockReadGuard, RwLock};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::hosts::bears_on_hosts;
use super::kind::TENANTS;
use super::opening::Hold;
use super::record::RECORDS;
use super::registry::{LOADS_AT_ONCE, Registry};
use crate::api::Cluster;
use crate::replicas::{Link, Place, Replicas};
use crate::status::{Result, Status};
use crate::store::{CommitError, Event};

/// How long requests in flight get to finish before their tenant moves.
const HANDOVER_TIME: Duration = Duration::from_secs(10);
/// How long a request waits for its tenant to have an owner.
pub const ROUTING_TIME: Duration = Duration::from_secs(20);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(250);
const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A replica that stops spreads its tenants' moves over this time, so that their watchers do not all return at once.
const STAGGER_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Gate {
    /// Held during a move. True while etcd may name this replica as the owner.
    claimed: Mutex<bool>,
    requests: Arc<RwLock<()>>,
}

pub enum Route {
    /// The tenant stays until this is dropped.
    Here(OwnedRwLockReadGuard<()>),
    Elsewhere(Arc<Link>),
}

impl Registry {
    pub fn replicas(&self) -> Option<&Arc<Replicas>> {
        self.foundation.replicas.as_ref()
    }

    /// Finds the tenant's owner, and waits while it has none. Gives nothing if the tenant is gone.
    pub async fn route(self: &Arc<Self>, uid: Uuid, until: Instant) -> Result<Option<Route>> {
        let mut wait = FIRST_RETRY;
        loop {
            let Some(gate) = self.gate(uid) else { return Ok(None) };
            let staying = gate.requests.clone().read_owned().await;
            let Some(cluster) = self.by_uid(uid) else { return Ok(None) };
            if cluster.store.is_held() {
                return Ok(Some(Route::Here(staying)));
            }
            drop(staying);
            let cause = match self.place(&cluster) {
                Place::At(link) => return Ok(Some(Route::Elsewhere(link))),
                Place::Nowhere => {
                    Some(Status::unavailable("this replica has no lease from etcd, or no replica has the tenant yet"))
                }
                // In a task, as a client that hangs up must not leave a move half done.
                Place::Here => tokio::spawn(self.clone().settle(uid)).await.map_err(Status::internal)?.err(),
            };
            if Instant::now() + wait > until {
                return Err(cause.unwrap_or_else(|| Status::unavailable("the tenant is moving")).retry_after(1));
            }
            // A server that is alone settles nothing: it is rewriting the tenant.
            if cause.is_some() || self.replicas().is_none() {
                sleep(wait).await;
                wait = (wait * 2).min(SLOWEST_RETRY);
            }
        }
    }

    /// A deleted tenant goes to the owner of the management API, which alone can record that it is gone.
    fn place(&self, cluster: &Cluster) -> Place {
        let Some(replicas) = self.replicas() else { return Place::Here };
        let is_wanted = self.wants(cluster);
        match replicas.place(if is_wanted { cluster.uid } else { self.management().uid }) {
            _ if !replicas.lease().holds() => Place::Nowhere,
            place => place,
        }
    }

    fn gate(&self, uid: Uuid) -> Option<Arc<Gate>> {
        let known = self.gates.get(&uid).map(|gate| gate.clone());
        known.or_else(|| self.by_uid(uid).map(|_| self.gates.entry(uid).or_default().clone()))
    }

    /// Takes a tenant that is held here out of service, has `change` rewrite its log, and loads it again.
    pub(super) async fn rewrite(
        self: &Arc<Self>,
        cluster: &Cluster,
        change: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (uid, moving) =
            (cluster.uid, || Status::unavailable("the tenant is moving, or has been deleted").retry_after(1));
        let gate = self.gate(uid).ok_or_else(moving)?;
        let _no_move = gate.claimed.lock().await;
        Some(&cluster.store).filter(|store| store.is_held()).ok_or_else(moving)?.let_go();
        let changed = change.await;
        let reopened = self.reopen(uid, Hold::Objects).await;
        if reopened.is_err() && self.replicas().is_none() {
            let registry = self.clone();
            self.persevere(uid, move || {
                let registry = registry.clone();
                async move { registry.reopen(uid, Hold::Objects).await.inspect(|()| registry.reconcile(uid)) }
            });
        }
        self.reconcile(uid);
        changed.and(reopened)
    }

    /// Takes a tenant that is placed here, or gives up one that is not.
    pub(super) async fn settle(self: Arc<Self>, uid: Uuid) -> Result<()> {
        let Some(gate) = self.replicas().and_then(|_| self.gate(uid)) else { return Ok(()) };
        let mut claimed = gate.claimed.lock().await;
        let Some(cluster) = self.by_uid(uid) else { return Ok(()) };
        let belongs_here = matches!(self.place(&cluster), Place::Here);
        if belongs_here && cluster.store.is_held() {
            return Ok(());
        }
        if cluster.store.is_taken() || (*claimed && !belongs_here) {
            let patience = if cluster.store.is_held() { HANDOVER_TIME } else { Duration::ZERO };
            let _no_requests = timeout(patience, gate.requests.write()).await;
            cluster.store.let_go();
            self.reopen(uid, Hold::Nothing).await?;
        }
        if belongs_here {
            let _turn = self.loads.acquire().await;
            *claimed = true;
            let taken = self.reopen(uid, Hold::Objects).await;
            // While it was being loaded it did not look misplaced, whatever became of the replicas.
            if !matches!(self.place(&cluster), Place::Here) {
                self.reconcile(uid);
            }
            taken?;
        } else if *claimed {
            self.foundation.log.release(uid).await.map_err(CommitError::from)?;
            *claimed = false;
        }
        Ok(())
    }

    /// Learns of all that happened to the replicas and the Tenants before this call.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let Some(replicas) = self.replicas().cloned() else { return Ok(()) };
        let registry = self.clone();
        let catching_up = async move {
            // Each runs to its end: events that have been read are not read again.
            let read = futures::future::join(replicas.refresh(), registry.follow_management())
                .map(|(one, other)| one.and(other));
            registry.catching_up.pass(read).await
        };
        tokio::spawn(catching_up).await.map_err(Status::internal)?
    }

    async fn follow_management(self: &Arc<Self>) -> Result<()> {
        let _alone = self.replacing_management.lock().await;
        let management = self.management();
        if self.foundation.certificates.installation.refresh().await? {
            self.follow_certificates();
        }
        if management.store.is_taken() {
            // The copies may know of a commit whose reply was lost.
            return Ok(management.store.reload_if_stale().await.map_err(CommitError::from)?);
        }
        let Some(events) = management.store.catch_up().await.map_err(CommitError::from)? else {
            return self.replace_management(Hold::Copy).await;
        };
        let uid_of = |event: &Arc<Event>| match (event.key.resource(), event.object()) {
            (TENANTS, Some(tenant)) => tenant.uid().parse().ok(),
            (RECORDS, _) => event.key.name().parse().ok(),
            _ => None,
        };
        if events.iter().any(|event| bears_on_hosts(&event.key)) {
            self.follow_hosts();
        }
        let changed: BTreeSet<Uuid> = events.iter().filter_map(uid_of).collect();
        // That tries until it works. Opening them here is for the callers who wait.
        changed.iter().for_each(|uid| self.reconcile(*uid));
        for uid in changed {
            self.open(uid).await?;
        }
        if events.iter().any(|event| event.key.resource() == RECORDS && event.old.is_some() && event.new.is_some()) {
            self.foundation.certificates.announce(self);
        }
        Ok(())
    }

    /// Follows etcd until the server stops.
    pub(super) async fn keep_tenures(self: Arc<Self>, replicas: Arc<Replicas>) {
        let follow = async {
            loop {
                replicas.news().await;
                if replicas.lease().ended.is_cancelled() {
                    tracing::warn!("this replica's lease ran out, so it joins again");
                    let _ = replicas.rejoin().await;
                }
                if let Err(status) = self.catch_up().await {
                    tracing::debug!("cannot follow etcd: {status}");
                }
                if self.management().store.is_held() {
                    replicas.compact_etcd().await;
                }
            }
        };
        let rebalance = async {
            let (mut members, mut standing) = (replicas.all(), None);
            loop {
                let lease = replicas.lease();
                let now = (lease.id, lease.holds());
                if standing.replace(now) != Some(now) {
                    self.misplaced().into_iter().for_each(|uid| self.reconcile(uid));
                }
                // One that is draining moves its tenants at a pace of its own.
                if timeout(LEASE_CHECK_INTERVAL, members.changed()).await.is_ok() && replicas.is_ready() {
                    standing = None;
                }
            }
        };
        tokio::join!(follow, rebalance, replicas.listen([Uuid::nil(), self.management().uid]));
    }

    fn misplaced(&self) -> Vec<Uuid> {
        let is_settled = |cluster: &Cluster| match self.place(cluster) {
            Place::Here => cluster.store.is_held(),
            _ => !cluster.store.is_taken(),
        };
        self.all().iter().filter(|cluster| !is_settled(cluster)).map(|cluster| cluster.uid).collect()
    }

    /// Gives all tenants to the other replicas, if there are any. Requests that still come are passed on.
    pub async fn hand_over(self: &Arc<Self>) -> Result<()> {
        let Some(replicas) = self.replicas() else { return Ok(()) };
        replicas.start_draining().await?;
        let (began, leaving) = (Instant::now(), self.misplaced());
        let interval = STAGGER_TIME / u32::try_from(leaving.len() + 1).unwrap_or(u32::MAX);
        let moves = futures::stream::iter(leaving.into_iter().zip(0..)).map(|(uid, turn)| async move {
            tokio::time::sleep_until(began + interval * turn).await;
            self.clone().settle(uid).await
        });
        moves.buffer_unordered(LOADS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }
}
