//! Keeps this replica's cluster of the management API up to date with the log, and the tenants up to date with that
//! cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::certificates::Certificates;
use super::loader::Loader;
use super::object::{TENANTS, affects_hosts};
use super::queue::{LifecycleQueue, LifecycleWork};
use super::record::RECORDS;
use super::registry::Registry;
use super::stores::LoadMode;
use crate::replicas::{Replicas, SharedRead};
use crate::status::{Result, Status};
use crate::store::{CommitError, Event};

pub struct ManagementSync {
    registry: Arc<Registry>,
    loader: Arc<Loader>,
    certificates: Arc<Certificates>,
    replicas: Option<Arc<Replicas>>,
    queue: LifecycleQueue,
    /// Locked while the management API's cluster is replaced, or its copy reads the log.
    replacing: Mutex<()>,
    catching_up: SharedRead,
}

impl ManagementSync {
    pub fn new(
        registry: Arc<Registry>,
        loader: Arc<Loader>,
        certificates: Arc<Certificates>,
        replicas: Option<Arc<Replicas>>,
        queue: LifecycleQueue,
    ) -> Self {
        let (replacing, catching_up) = Default::default();
        Self { registry, loader, certificates, replicas, queue, replacing, catching_up }
    }

    /// Replaces the management API's cluster, and reconciles every tenant with the new one.
    pub async fn reload(&self, mode: LoadMode) -> Result<()> {
        let _alone = self.replacing.lock().await;
        self.reload_locked(mode).await
    }

    async fn reload_locked(&self, mode: LoadMode) -> Result<()> {
        self.loader.reload_management(&self.certificates.installation, mode).await?;
        self.certificates.refresh(&self.registry);
        if mode == LoadMode::KeysOnly {
            return Ok(());
        }
        for uid in self.loader.load_all().await? {
            self.queue.reconcile(uid);
        }
        self.resume_work();
        Ok(())
    }

    /// Queues the work that a newly loaded management API may have pending: hosts, and on its owner, finalizers.
    pub fn resume_work(&self) {
        self.queue.add(LifecycleWork::SyncHosts);
        let management = self.registry.management();
        if management.store.is_acquired() {
            management.store.list(TENANTS, "").iter().for_each(|tenant| self.queue.finalize(tenant));
        }
    }

    /// Returns once this replica has seen every change to the replicas and the Tenants from before this call.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let Some(replicas) = self.replicas.clone() else { return Ok(()) };
        let this = self.clone();
        let catching_up = async move {
            // Neither read is cancelled when the other fails, because events that have been read are not read again.
            let read = futures::future::join(replicas.refresh(), this.read_log()).map(|(one, other)| one.and(other));
            this.catching_up.run(read).await
        };
        tokio::spawn(catching_up).await.map_err(Status::internal)?
    }

    async fn read_log(&self) -> Result<()> {
        let _alone = self.replacing.lock().await;
        let management = self.registry.management();
        if self.certificates.installation.refresh().await? {
            self.certificates.refresh(&self.registry);
        }
        if management.store.is_acquired() {
            // The other replicas may have seen a commit whose reply this one lost.
            return Ok(management.store.reload_if_stale().await.map_err(CommitError::from)?);
        }
        let Some(events) = management.store.catch_up().await.map_err(CommitError::from)? else {
            return self.reload_locked(LoadMode::ReadOnly).await;
        };
        let uid_of = |event: &Arc<Event>| match (event.key.resource(), event.object()) {
            (TENANTS, Some(tenant)) => tenant.uid().parse().ok(),
            (RECORDS, _) => event.key.name().parse().ok(),
            _ => None,
        };
        if events.iter().any(|event| affects_hosts(&event.key)) {
            self.queue.add(LifecycleWork::SyncHosts);
        }
        let changed: BTreeSet<Uuid> = events.iter().filter_map(uid_of).collect();
        // The queue retries until it succeeds. The loads here are for the callers that are waiting.
        changed.iter().for_each(|uid| self.queue.reconcile(*uid));
        for uid in changed {
            self.loader.load(uid).await?;
        }
        if events.iter().any(|event| event.key.resource() == RECORDS && event.old.is_some() && event.new.is_some()) {
            self.certificates.announce(&self.registry);
        }
        Ok(())
    }
}
