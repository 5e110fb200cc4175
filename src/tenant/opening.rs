//! Makes a tenant's [`Cluster`] from its record, and keeps its keys and settings as the management API has them.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures::{StreamExt, TryStreamExt};
use uuid::Uuid;

use super::kind::TENANTS;
use super::management::{self, Management};
use super::record::{RECORDS, TenantRecord};
use super::registry::{Foundation, LOADS_AT_ONCE, Registry};
use super::spec::TenantSpec;
use super::{hosts, ownership};
use crate::api::{Backend, Catalog, Cluster, base};
use crate::auth::keys::Keyring;
use crate::limits::Bounds;
use crate::status::{Result, Status};
use crate::store::{Base, CommitError, HistoryLimit, Key, Layer, Object, Store};

/// What this process has of a tenant's store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    Objects,
    /// Of the management API, which another replica owns.
    Copy,
    Nothing,
}

/// The default objects.
pub(super) struct Layers {
    tenant: Arc<Layer>,
    management: Vec<Arc<Layer>>,
    management_catalog: Arc<Catalog>,
}

impl Layers {
    pub(super) fn new(foundation: &Foundation) -> anyhow::Result<Self> {
        let addresses = foundation.hosts.default_host().and_then(|host| host.addresses());
        let shared = |catalog: &Catalog| base::shared(catalog, &foundation.installation, addresses).map(Arc::new);
        let catalog = management::catalog();
        let owners = Arc::new(base::layer(&catalog, ownership::default_objects())?);
        Ok(Self {
            tenant: shared(Catalog::builtin())?,
            management: vec![shared(&catalog)?, owners],
            management_catalog: catalog,
        })
    }

    pub(super) async fn management_store(&self, foundation: &Foundation, hold: Hold) -> Result<Arc<Store>> {
        let installation = foundation.certificates.installation.current();
        open_store(foundation, installation.management.base(self.management.clone())?, hold).await
    }

    pub(super) fn management(&self, foundation: &Foundation, backend: Management, store: Arc<Store>) -> Arc<Cluster> {
        let backend = Arc::new(backend);
        let record = foundation.certificates.installation.current().management.clone();
        let cluster = new_cluster(foundation, record, store, backend.clone());
        // The config's limits and hooks are for tenants.
        cluster.set_bounds(Bounds::default());
        Arc::new(Cluster {
            base_catalog: self.management_catalog.clone(),
            hooks: Arc::default(),
            management: Some(backend),
            own_url: None,
            ..cluster
        })
    }
}

impl Registry {
    /// Comes to know a tenant, or brings its keys and settings up to date, or forgets it if it has no record. Alone, a
    /// server loads it here; a replica does that only when it [settles](Self::settle) the tenant.
    pub(super) async fn open(&self, uid: Uuid) -> Result<Option<Arc<Cluster>>> {
        self.open_as(uid, None).await
    }

    /// Replaces a tenant's cluster.
    pub(super) async fn reopen(self: &Arc<Self>, uid: Uuid, hold: Hold) -> Result<()> {
        if uid != self.management().uid {
            return self.open_as(uid, Some(hold)).await.map(drop);
        }
        let _alone = self.replacing_management.lock().await;
        self.replace_management(hold).await
    }

    async fn open_as(&self, uid: Uuid, anew: Option<Hold>) -> Result<Option<Arc<Cluster>>> {
        let _same_management = self.steady.read().await;
        let management = self.management();
        if uid == management.uid {
            return Ok(Some(management));
        }
        let lock = management.store.lock(&TenantRecord::key(uid)).await?;
        let Some(record) = lock.current().map(|record| record.record::<TenantRecord>()).transpose()? else {
            self.forget(uid);
            return Ok(None);
        };
        // A replica can learn of a tenant's removal and of its restore at once.
        let is_back =
            |cluster: &Cluster| cluster.closed.is_cancelled() && !cluster.store.is_taken() && self.wants(cluster);
        let kept = self.by_uid(uid).filter(|cluster| anew.is_none() && !is_back(cluster));
        let cluster = match &kept {
            Some(cluster) => {
                self.adopt_keys(cluster, record.keys);
                cluster.clone()
            }
            None => {
                let hold = anew.unwrap_or(if self.replicas().is_some() { Hold::Nothing } else { Hold::Objects });
                let (store, site) = self.load(&record, hold).await?;
                Arc::new(new_cluster(&self.foundation, record, store, hosts::backend_of(site)))
            }
        };
        let tenant = self.tenant_of(&cluster);
        if let Some(tenant) = &tenant {
            let spec = TenantSpec::of(tenant)?;
            cluster.set_bounds(self.foundation.installation.shares.bounds(&spec.limits));
            let settings = Arc::new(spec.settings);
            if cluster.settings.swap(settings.clone()) != settings && kept.is_some() {
                cluster.keys.recheck();
                self.review(&cluster);
            }
        } else {
            self.stop_serving(&cluster);
        }
        if kept.is_none() {
            self.serve(&cluster);
        }
        Ok(Some(cluster))
    }

    pub(super) fn defaults_of(&self, record: &TenantRecord) -> Result<Base> {
        record.base(vec![self.layers.tenant.clone(), Arc::new(base::own(&record.keys)?)])
    }

    /// A store of the tenant's that no cluster has yet.
    pub(super) async fn store_of(&self, record: &TenantRecord, hold: Hold) -> Result<Arc<Store>> {
        open_store(&self.foundation, self.defaults_of(record)?, hold).await
    }

    /// The caller holds `replacing_management`.
    pub(super) async fn replace_management(self: &Arc<Self>, hold: Hold) -> Result<()> {
        let store = match hold {
            // It still says whose a credential is, until a copy can be had.
            Hold::Nothing => self.management().store.clone(),
            _ => self.layers.management_store(&self.foundation, hold).await?,
        };
        {
            let _no_tenant_is_being_opened = self.steady.write().await;
            self.serve(&self.layers.management(&self.foundation, Management(Arc::downgrade(self)), store));
        }
        self.follow_certificates();
        if hold == Hold::Nothing {
            return Ok(());
        }
        for uid in self.learn_all().await? {
            self.reconcile(uid);
        }
        self.manage();
        Ok(())
    }

    /// Opens every tenant that has a record or had one, and returns their UIDs.
    pub(super) async fn learn_all(&self) -> Result<Vec<Uuid>> {
        let records = self.management().store.list(RECORDS, "");
        let recorded = records.iter().map(|record| record.name().parse().map_err(Status::internal));
        let mut uids = recorded.chain(self.all().iter().map(|cluster| Ok(cluster.uid))).collect::<Result<Vec<_>>>()?;
        uids.sort();
        uids.dedup();
        let opening = futures::stream::iter(uids.clone()).map(|uid| async move { self.open(uid).await.map(drop) });
        opening.buffer_unordered(LOADS_AT_ONCE).try_collect::<()>().await?;
        Ok(uids)
    }

    /// Follows a new management API, and takes up the duties of its owner if this process is that.
    pub(super) fn manage(self: &Arc<Self>) {
        self.follow_hosts();
        let management = self.management();
        if !management.store.is_taken() {
            return;
        }
        management.store.list(TENANTS, "").iter().for_each(|tenant| self.release(tenant));
    }

    /// Whether a cluster is not one whose Tenant has been deleted.
    pub(super) fn wants(&self, cluster: &Cluster) -> bool {
        cluster.uid == self.management().uid || self.tenant_of(cluster).is_some()
    }

    pub(super) fn tenant_of(&self, cluster: &Cluster) -> Option<Arc<Object>> {
        let tenant = self.management().store.get(&Key::new(TENANTS, "", &cluster.name));
        tenant.filter(|tenant| tenant.uid().parse() == Ok(cluster.uid) && !tenant.meta().is_deleting())
    }
}

async fn open_store(foundation: &Foundation, base: Base, hold: Hold) -> Result<Arc<Store>> {
    let log = foundation.log.clone();
    let store = match hold {
        // All the history that the log has kept, until the tenant's limits are set.
        Hold::Objects => Store::open(log, base, HistoryLimit::UNLIMITED).await,
        Hold::Copy => Store::copy(log, base).await,
        Hold::Nothing => Store::vacant(log, base),
    };
    Ok(store.map_err(CommitError::from)?)
}

fn new_cluster(foundation: &Foundation, record: TenantRecord, store: Arc<Store>, backend: Arc<dyn Backend>) -> Cluster {
    Cluster {
        own_url: foundation.addresses.of_tenant(&record.name, &foundation.url),
        name: record.name,
        uid: record.uid,
        store,
        keys: Keyring::new(record.keys),
        settings: ArcSwap::default(),
        account: foundation.installation.shares.account(),
        installation: foundation.installation.clone(),
        base_catalog: foundation.catalog.clone(),
        backend,
        management: None,
        hooks: foundation.hooks.clone(),
        state: Default::default(),
        closed: foundation.stopping.child_token(),
    }
}
