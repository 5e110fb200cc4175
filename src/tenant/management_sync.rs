//! Keeps this replica's cluster of the management API up to date with the log, and the tenants up to date with that
//! cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::{Mutex, Notify};
use uuid::Uuid;

use super::certificates::Certificates;
use super::factory::ManagementTemplate;
use super::loader::Loader;
use super::object::{TENANTS, affects_hosts};
use super::queue::{LifecycleQueue, LifecycleWork};
use super::record::{RECORDS, TenantRecord};
use super::registry::Registry;
use super::stores::LoadMode;
use crate::replicas::SharedRead;
use crate::status::{Result, Status};
use crate::store::{CommitError, Event, Key, Store};

pub struct ManagementSync {
    registry: Arc<Registry>,
    loader: Arc<Loader>,
    template: ManagementTemplate,
    certificates: Arc<Certificates>,
    queue: LifecycleQueue,
    /// Locked while the management API's cluster is replaced, or its copy reads the log.
    replacing: Mutex<()>,
    catching_up: SharedRead,
    /// Signals that tenants may have come to this replica, so that their notes are to be read.
    pub survey_wanted: Notify,
}

impl ManagementSync {
    pub fn new(
        loader: Arc<Loader>,
        template: ManagementTemplate,
        certificates: Arc<Certificates>,
        queue: LifecycleQueue,
    ) -> Self {
        let (registry, (replacing, catching_up, survey_wanted)) = (loader.registry.clone(), Default::default());
        Self { registry, loader, template, certificates, queue, replacing, catching_up, survey_wanted }
    }

    /// Replaces the management API's cluster, and brings every tenant up to date with the new one.
    pub async fn reload(&self, mode: LoadMode) -> Result<()> {
        let _alone = self.replacing.lock().await;
        self.reload_locked(mode).await
    }

    /// Ends all that the management API's cluster is doing. Its store still tells the tenants, until a copy can be read.
    pub async fn stand_down(&self) {
        let _alone = self.replacing.lock().await;
        self.serve(self.registry.management().store.clone());
    }

    fn serve(&self, store: Arc<Store>) {
        let Loader { factory, dispatcher, .. } = &*self.loader;
        let cluster = factory.management(&self.template, &self.registry.management().profile, store);
        self.registry.set_management(cluster.clone());
        self.registry.active(cluster.uid).into_iter().for_each(|slot| dispatcher.serve(&slot, &cluster));
    }

    async fn reload_locked(&self, mode: LoadMode) -> Result<()> {
        let (record, account) =
            (&self.certificates.installation.current().management, &self.registry.management().account);
        self.serve(self.loader.stores.open_management(record, mode, account).await?);
        self.certificates.refresh(&self.registry);
        self.refresh_tenants().await
    }

    /// Indexes the tenants of a newly loaded management API, and resumes the work that they may have pending.
    pub async fn refresh_tenants(&self) -> Result<()> {
        let registry = self.registry.clone();
        tokio::task::spawn_blocking(move || registry.refresh_all()).await.map_err(Status::internal)?;
        self.registry.slots().iter().for_each(|slot| self.queue.reconcile(slot.profile.uid));
        self.survey_wanted.notify_one();
        self.resume_work();
        Ok(())
    }

    /// Returns the listener for the changes in a management API that this replica owns. It runs before the writer gets
    /// its reply, so a deleted or revoked credential is dead by then.
    pub fn listener(&self) -> impl Fn(&Event) + Send + Sync + use<> {
        let (registry, queue) = (Arc::downgrade(&self.registry), self.queue.clone());
        move |event| registry.upgrade().into_iter().for_each(|registry| apply(&registry, &queue, event))
    }

    /// Queues the work that a newly loaded management API may have pending: hosts, and on its owner, finalizers.
    fn resume_work(&self) {
        self.queue.add(LifecycleWork::SyncHosts);
        let management = self.registry.management();
        if management.store.is_acquired() {
            management.store.list(TENANTS, "").iter().for_each(|tenant| self.queue.finalize(tenant));
        }
    }

    /// Returns once this replica has seen every change to the replicas and the Tenants from before this call.
    pub async fn catch_up(self: &Arc<Self>) -> Result<()> {
        let Some(replicas) = self.loader.replicas.clone() else { return Ok(()) };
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
        if events.iter().any(|event| affects_hosts(&event.key)) {
            self.queue.add(LifecycleWork::SyncHosts);
        }
        for uid in events.iter().filter_map(|event| tenant_in(event)).collect::<BTreeSet<_>>() {
            self.registry.refresh(uid);
            self.queue.reconcile(uid);
        }
        if events.iter().any(|event| event.key.resource() == RECORDS && event.old.is_some() && event.new.is_some()) {
            self.certificates.announce(&self.registry);
        }
        Ok(())
    }
}

/// The tenant whose Tenant or record has changed.
fn tenant_in(event: &Event) -> Option<Uuid> {
    match (event.key.resource(), event.object()) {
        (TENANTS, Some(tenant)) => tenant.uid().parse().ok(),
        (RECORDS, _) => event.key.name().parse().ok(),
        _ => None,
    }
}

/// Puts a change in the management API into force, and queues the work that it calls for.
fn apply(registry: &Registry, queue: &LifecycleQueue, event: &Event) {
    tenant_in(event).into_iter().for_each(|uid| registry.refresh(uid));
    match (event.key.resource(), event.object()) {
        (TENANTS, Some(tenant)) if event.old.is_some() => {
            tenant_in(event).into_iter().for_each(|uid| queue.reconcile(uid));
            queue.finalize(tenant);
        }
        (RECORDS, Some(record)) if event.new.is_none() => {
            let name = record.record::<TenantRecord>().map(|record| record.name).unwrap_or_default();
            let tenant = registry.management().store.get(&Key::new(TENANTS, "", &name));
            tenant.into_iter().for_each(|tenant| queue.finalize(&tenant));
        }
        _ if affects_hosts(&event.key) => queue.add(LifecycleWork::SyncHosts),
        _ => {}
    }
}
