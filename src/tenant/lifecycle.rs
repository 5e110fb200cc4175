//! Reconciles the tenants with their Tenant objects: loads new ones, moves them between hosts, and removes deleted
//! ones.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use dashmap::DashSet;
use futures::future::BoxFuture;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::hosts::HostConnector;
use super::loader::Loader;
use super::object::FINALIZER;
use super::ownership::Ownership;
use super::queue::{LifecycleQueue, LifecycleWork};
use super::record::TenantRecord;
use super::registry::Registry;
use super::stores::LoadMode;
use crate::cluster::Cluster;
use crate::host::{DEFAULT_HOST, PREVIOUS_HOSTS};
use crate::kinds::conditions;
use crate::status::{Result, Status};
use crate::store::{Change, CommitError};
use crate::unstructured;

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
const SHRINK_INTERVAL: Duration = Duration::from_secs(60);

/// Deletes what a higher layer keeps for a tenant, before the tenant's store is destroyed. It may be called again.
pub trait RemovalHook: Send + Sync {
    fn clean_up<'a>(&'a self, cluster: &'a Cluster) -> BoxFuture<'a, Result<()>>;
}

pub struct Lifecycle {
    pub registry: Arc<Registry>,
    pub loader: Arc<Loader>,
    pub ownership: Arc<Ownership>,
    pub connector: Arc<HostConnector>,
    pub removal_hook: Arc<dyn RemovalHook>,
    pub queue: LifecycleQueue,
    /// The tenants whose removal is under way.
    pub removing: DashSet<Uuid>,
}

impl Lifecycle {
    /// Runs each item of the queue in a task of its own, which retries until it succeeds or the server stops.
    pub async fn run(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<LifecycleWork>, stopping: CancellationToken) {
        let mut shrink = tokio::time::interval(SHRINK_INTERVAL);
        loop {
            tokio::select! {
                _ = shrink.tick() => self.removing.shrink_to_fit(),
                Some(work) = queue.recv() => {
                    tokio::spawn(stopping.clone().run_until_cancelled_owned(self.clone().retry(work)));
                }
            }
        }
    }

    async fn retry(self: Arc<Self>, work: LifecycleWork) -> Result<()> {
        let uid = match work {
            LifecycleWork::Reconcile(uid)
            | LifecycleWork::Reload(uid)
            | LifecycleWork::Remove(uid)
            | LifecycleWork::Finalize { uid, .. } => uid,
            LifecycleWork::SyncHosts => self.registry.management().uid,
        };
        let log = |status: &Status, wait: Duration| {
            tracing::debug!(tenant = self.name_of(uid), "trying again in {wait:?}: {status}");
        };
        (|| self.attempt(uid, &work)).retry(BACKOFF).notify(log).await
    }

    /// While a removal fails, the Tenant's Ready condition says why.
    async fn attempt(&self, uid: Uuid, work: &LifecycleWork) -> Result<()> {
        let outcome = match work {
            LifecycleWork::Reconcile(_) => self.reconcile(uid).await,
            LifecycleWork::Reload(_) => {
                self.ownership.reload(uid, LoadMode::Owned).await.inspect(|()| self.queue.reconcile(uid))
            }
            LifecycleWork::Remove(_) => self.remove(uid).await,
            LifecycleWork::Finalize { name, .. } => self.finalize(uid, name).await,
            LifecycleWork::SyncHosts => {
                self.connector.connect_all().await.and(self.connector.publish_endpoints().await)
            }
        };
        if let Err(status) = &outcome
            && self.removing.contains(&uid)
        {
            let stuck = json!({"type": "Ready", "status": "False", "reason": "Terminating", "message": status.message});
            let report = |tenant: &mut Value| conditions::set(tenant, stuck.clone(), Timestamp::now());
            let _ = self.registry.edit_tenant(uid, &self.name_of(uid), "status", report).await;
        }
        outcome
    }

    fn name_of(&self, uid: Uuid) -> String {
        self.registry.by_uid(uid).map(|cluster| cluster.name.clone()).unwrap_or_default()
    }

    /// Loads a tenant, acquires or releases it, and starts its removal if its Tenant has been deleted.
    async fn reconcile(&self, uid: Uuid) -> Result<()> {
        self.loader.load(uid).await?;
        self.ownership.clone().acquire_or_release(uid).await?;
        self.move_to_its_host(uid).await?;
        let unwanted = self
            .registry
            .by_uid(uid)
            .filter(|cluster| cluster.store.is_acquired() && !self.registry.is_wanted(cluster));
        if unwanted.is_some() && self.removing.insert(uid) {
            self.queue.add(LifecycleWork::Remove(uid));
        }
        Ok(())
    }

    /// Loads a tenant again if it is owned here and its Tenant names another host.
    async fn move_to_its_host(&self, uid: Uuid) -> Result<()> {
        let owned = self
            .registry
            .by_uid(uid)
            .filter(|cluster| cluster.store.is_owned() && self.registry.tenant_of(cluster).is_some());
        match owned {
            Some(cluster) if !self.loader.is_on_its_host(&cluster).await? => {
                self.ownership.rewrite(&cluster, async { Ok(()) }).await
            }
            _ => Ok(()),
        }
    }

    async fn remove(&self, uid: Uuid) -> Result<()> {
        // Checked under the set's lock, so that a tenant that is acquired again at this moment is not missed.
        let is_elsewhere = |uid: &Uuid| !self.registry.by_uid(*uid).is_some_and(|cluster| cluster.store.is_acquired());
        if self.removing.remove_if(&uid, is_elsewhere).is_some() {
            return Ok(());
        }
        let Some(cluster) = self.registry.by_uid(uid) else { return Ok(()) };
        // Objects on a host that has been removed are abandoned.
        if self.connector.get(cluster.backend.host().unwrap_or(DEFAULT_HOST)).await?.is_some() {
            cluster.backend.clear(&cluster).await?;
        }
        for migration in cluster.store.list(PREVIOUS_HOSTS, "") {
            self.connector.clear_former_host(&cluster, migration.name(), true).await?;
        }
        self.removal_hook.clean_up(&cluster).await?;
        let store = &self.registry.management().store;
        let lock = store.lock(&TenantRecord::key(cluster.uid)).await?;
        if lock.current().is_some() {
            cluster.store.destroy().await.map_err(CommitError::from)?;
            store.commit(vec![Change::delete(&lock)]).await?;
        }
        self.registry.forget(uid);
        self.removing.remove(&uid);
        Ok(())
    }

    async fn finalize(&self, uid: Uuid, name: &str) -> Result<()> {
        let store = &self.registry.management().store;
        if !store.is_acquired() || store.peek(&TenantRecord::key(uid)).is_some() {
            return Ok(());
        }
        self.registry
            .edit_tenant(uid, name, "", |tenant| {
                if let Some(Value::Array(finalizers)) = unstructured::get_mut(tenant, "metadata.finalizers") {
                    finalizers.retain(|finalizer| finalizer != FINALIZER);
                }
            })
            .await
    }
}
