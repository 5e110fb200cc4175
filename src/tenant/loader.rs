//! The one place where a tenant's [`Cluster`] is loaded, replaced or refreshed.
//!
//! It builds the cluster from the tenant's record, and keeps its keys and settings as the management API has them.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use tokio::sync::RwLock;
use uuid::Uuid;

use super::factory::{ClusterFactory, ManagementTemplate};
use super::hosts::{ConnectedHost, HostConnector, backend_of};
use super::installation::InstallationStore;
use super::object::{RequestedHost, TENANTS};
use super::record::{RECORDS, TenantRecord};
use super::registry::Registry;
use super::spec::TenantSpec;
use super::stores::{LoadMode, MAX_CONCURRENT_LOADS, Stores, log_error};
use crate::cluster::Cluster;
use crate::host::{DEFAULT_HOST, HostNamespace, migration, names};
use crate::status::{Result, Status, Subject};
use crate::store::{Key, Object, Store};

pub struct Loader {
    registry: Arc<Registry>,
    stores: Arc<Stores>,
    factory: ClusterFactory,
    management: ManagementTemplate,
    connector: Arc<HostConnector>,
    /// How a tenant is loaded when it is first seen. A replica loads its objects only when it acquires it.
    first_mode: LoadMode,
    /// Read-locked during a load, which relies on a key lock in the management API's current store.
    same_management: RwLock<()>,
}

impl Loader {
    pub fn new(
        registry: Arc<Registry>,
        stores: Arc<Stores>,
        factory: ClusterFactory,
        management: ManagementTemplate,
        connector: Arc<HostConnector>,
        first_mode: LoadMode,
    ) -> Self {
        Self { registry, stores, factory, management, connector, first_mode, same_management: RwLock::default() }
    }

    /// Adds a tenant to the registry, or refreshes its keys and settings, or removes it if it has no record.
    pub async fn load(&self, uid: Uuid) -> Result<Option<Arc<Cluster>>> {
        self.load_as(uid, None).await
    }

    /// Replaces a tenant's cluster with one in this mode. [`LoadMode::KeysOnly`] unloads its objects.
    pub async fn reload(&self, uid: Uuid, mode: LoadMode) -> Result<()> {
        self.load_as(uid, Some(mode)).await.map(drop)
    }

    /// Replaces the management API's cluster. Calls must not overlap.
    pub async fn reload_management(&self, installation: &InstallationStore, mode: LoadMode) -> Result<()> {
        let store = match mode {
            // The old store still maps credentials to tenants, until a copy can be read.
            LoadMode::KeysOnly => self.registry.management().store.clone(),
            _ => self.stores.open_management(&installation.current().management, mode).await?,
        };
        let _no_loads = self.same_management.write().await;
        let record = installation.current().management.clone();
        self.registry.serve(&self.factory.management(&self.management, record, store));
        Ok(())
    }

    /// Loads every tenant that has a record or had one, and returns their UIDs.
    pub async fn load_all(&self) -> Result<Vec<Uuid>> {
        let records = self.registry.management().store.list(RECORDS, "");
        let recorded = records.iter().map(|record| record.name().parse().map_err(Status::internal));
        let mut uids =
            recorded.chain(self.registry.all().iter().map(|cluster| Ok(cluster.uid))).collect::<Result<Vec<_>>>()?;
        uids.sort();
        uids.dedup();
        let loads = futures::stream::iter(uids.clone()).map(|uid| async move { self.load(uid).await.map(drop) });
        loads.buffer_unordered(MAX_CONCURRENT_LOADS).try_collect::<()>().await?;
        Ok(uids)
    }

    /// As [`Registry::served`], but waits for a tenant that has only just been created.
    pub async fn by_name(&self, name: &str) -> Option<Arc<Cluster>> {
        match self.registry.served(name) {
            None => self.cluster_of(&*self.registry.management().store.get(&Key::new(TENANTS, "", name))?).await.ok(),
            served => served,
        }
    }

    /// The cluster of a Tenant. Credentials are issued only through here, so the tenant is known before any is used.
    pub async fn cluster_of(&self, tenant: &Object) -> Result<Arc<Cluster>> {
        let deleted = || {
            Status::conflict(
                Subject { group: "lodger.dev", kind: "tenants", name: tenant.name() },
                "it is being deleted",
            )
        };
        let opened = self.load(tenant.uid().parse().map_err(Status::internal)?).await?;
        opened.filter(|_| !tenant.meta().is_deleting()).ok_or_else(deleted)
    }

    async fn load_as(&self, uid: Uuid, replace: Option<LoadMode>) -> Result<Option<Arc<Cluster>>> {
        let _same_management = self.same_management.read().await;
        let management = self.registry.management();
        if uid == management.uid {
            return Ok(Some(management));
        }
        let lock = management.store.lock(&TenantRecord::key(uid)).await?;
        let Some(record) = lock.current().map(|record| record.record::<TenantRecord>()).transpose()? else {
            self.registry.forget(uid);
            return Ok(None);
        };
        // A replica can learn of a tenant's removal and of its restore at once.
        let is_restored = |cluster: &Cluster| {
            cluster.closed.is_cancelled() && !cluster.store.is_acquired() && self.registry.is_wanted(cluster)
        };
        let kept = self.registry.by_uid(uid).filter(|cluster| replace.is_none() && !is_restored(cluster));
        let cluster = match &kept {
            Some(cluster) => {
                self.registry.adopt_keys(cluster, record.keys);
                cluster.clone()
            }
            None => {
                let mode = replace.unwrap_or(self.first_mode);
                let (store, connected) = self.open_store(&record, mode).await?;
                Arc::new(self.factory.tenant(record, store, backend_of(connected)))
            }
        };
        let tenant = self.registry.tenant_of(&cluster);
        if let Some(tenant) = &tenant {
            let spec = TenantSpec::of(tenant)?;
            cluster.set_bounds(self.factory.installation.shares.bounds(&spec.limits));
            let settings = Arc::new(spec.settings);
            if cluster.settings.swap(settings.clone()) != settings && kept.is_some() {
                cluster.keys.recheck();
                self.registry.resync(&cluster);
            }
        } else {
            self.registry.stop_serving(&cluster);
        }
        if kept.is_none() {
            self.registry.serve(&cluster);
        }
        Ok(Some(cluster))
    }

    /// Opens a tenant's store, and returns it with the host that the tenant runs on.
    async fn open_store(
        &self,
        record: &TenantRecord,
        mode: LoadMode,
    ) -> Result<(Arc<Store>, Option<Arc<ConnectedHost>>)> {
        let mut store = self.stores.open(record, mode).await?;
        let connected = self.host_for(&record.name, record.uid, &store).await?;
        if let Some(connected) = connected.as_ref().filter(|_| mode == LoadMode::Owned)
            && let Some(dump) = migration::moved_here(
                &connected.host.config,
                names::Tenant { name: &record.name, uid: record.uid },
                &store,
            )?
        {
            store.overwrite(dump).await.map_err(log_error)?;
            store = self.stores.open(record, mode).await?;
            tracing::info!(tenant = record.name, host = connected.host.config.name, "moved to another host");
        }
        Ok((store, connected))
    }

    pub async fn is_on_its_host(&self, cluster: &Cluster) -> Result<bool> {
        let connected = self.host_for(&cluster.name, cluster.uid, &cluster.store).await?;
        Ok(connected.is_none_or(|connected| std::ptr::addr_eq(&*connected.backend, &*cluster.backend)))
    }

    /// The host that the Tenant names. A tenant whose Tenant is gone stays on its last host, to be removed there.
    async fn host_for(&self, name: &str, uid: Uuid, store: &Store) -> Result<Option<Arc<ConnectedHost>>> {
        if self.connector.hosts.default_host().is_none() {
            return Ok(None);
        }
        let tenant = self.registry.management().store.get(&Key::new(TENANTS, "", name));
        let host = match tenant.filter(|tenant| tenant.uid().parse() == Ok(uid)) {
            Some(tenant) => RequestedHost::of(&tenant).0.to_string(),
            None => HostNamespace::of(store)?.map_or_else(|| DEFAULT_HOST.to_owned(), |namespace| namespace.host),
        };
        Ok(self.connector.get(&host).await?.or_else(|| self.connector.hosts.named(DEFAULT_HOST)))
    }
}
