//! The tenants that are being served, found by UID or by the key that signed a credential.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use dashmap::{DashMap, DashSet};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::addresses::Addresses;
use super::certificates::Certificates;
use super::kind::TENANTS;
use super::management::{self, Management};
use super::record::{RECORDS, TenantRecord};
use super::spec::TenantSpec;
use super::{host_condition, ownership};
use crate::api::base;
use crate::api::{Backend, Catalog, Cluster, Follower, Installation};
use crate::auth::keys::{KeyId, Keyring, TenantKeys};
use crate::host::Host;
use crate::limits::Bounds;
use crate::status::{Result, Status, Subject};
use crate::store::log::Log;
use crate::store::{Base, CommitError, Event, HistoryLimit, Key, Layer, Object, Revision, Store};

/// How long an event stays in the watch history, as in a default kube-apiserver.
const HISTORY_AGE: Duration = Duration::from_secs(5 * 60);
const COMPACTION_INTERVAL: Duration = Duration::from_secs(60);
const LOADS_AT_ONCE: usize = 64;

/// What all tenants stand on.
pub struct Foundation {
    pub log: Arc<dyn Log>,
    pub installation: Arc<Installation>,
    /// Where the gateway listens.
    pub url: String,
    pub addresses: Addresses,
    pub certificates: Arc<Certificates>,
    pub backend: Arc<dyn Backend>,
    /// What every tenant serves.
    pub catalog: Arc<Catalog>,
    pub host: Option<Arc<Host>>,
    pub controllers: Vec<Arc<dyn Follower>>,
    /// These are not told of the management API, which has nothing on the host.
    pub host_followers: Vec<Arc<dyn Follower>>,
    pub stopping: CancellationToken,
}

enum News {
    Created(Arc<Cluster>),
    Opened(Arc<Cluster>),
    Changed(Arc<Cluster>, Arc<Event>),
}

pub struct Registry {
    pub(super) foundation: Foundation,
    management: Arc<Cluster>,
    base: Arc<Layer>,
    tenants: DashMap<Uuid, Arc<Cluster>>,
    by_key: DashMap<KeyId, Arc<Cluster>>,
    /// The tenants whose removal is under way.
    pub(super) removing: DashSet<Uuid>,
    news: mpsc::UnboundedSender<News>,
}

impl Registry {
    /// Loads every tenant, and starts the one task that tells the followers of their changes.
    pub async fn start(foundation: Foundation, management: &TenantRecord) -> anyhow::Result<Arc<Self>> {
        let layer = |catalog: &Catalog| {
            base::shared(catalog, &foundation.installation, foundation.host.as_ref().and_then(|host| host.addresses()))
                .map(Arc::new)
        };
        let (catalog, base) = (management::catalog(), layer(Catalog::builtin())?);
        let owners = Arc::new(base::layer(&catalog, ownership::default_objects())?);
        let store =
            open_store(&foundation, management, vec![layer(&catalog)?, owners], HistoryLimit::default()).await?;
        let (news, inbox) = mpsc::unbounded_channel();
        let registry = Arc::new_cyclic(|registry| {
            let cluster = new_cluster(&foundation, management.clone(), store);
            let management = Arc::new(Cluster {
                base_catalog: catalog,
                backend: Arc::new(Management(registry.clone())),
                own_url: None,
                ..cluster
            });
            Self {
                foundation,
                management,
                base,
                tenants: DashMap::new(),
                by_key: DashMap::new(),
                removing: DashSet::new(),
                news,
            }
        });
        // The config's limits are for tenants.
        registry.management.set_bounds(Bounds::default());
        registry.serve(&registry.management);
        let records = registry.management.store.list(RECORDS, "");
        let uids: Vec<Uuid> = records.iter().map(|record| record.name().parse()).collect::<Result<_, _>>()?;
        let loads = futures::stream::iter(uids).map(|uid| {
            let registry = registry.clone();
            async move { registry.follow_tenant(uid).await }
        });
        loads.buffer_unordered(LOADS_AT_ONCE).try_collect::<()>().await?;
        for tenant in registry.management.store.list(TENANTS, "").iter().filter(|tenant| tenant.meta().is_deleting()) {
            registry.reconcile(tenant);
        }
        tokio::spawn(registry.foundation.stopping.clone().run_until_cancelled_owned(registry.clone().run(inbox)));
        tokio::spawn(
            registry.foundation.stopping.clone().run_until_cancelled_owned(registry.clone().keep_certificates()),
        );
        if let Some(host) = &registry.foundation.host {
            let following = host_condition::follow(registry.clone(), host.trouble());
            tokio::spawn(registry.foundation.stopping.clone().run_until_cancelled_owned(following));
        }
        Ok(registry)
    }

    pub fn management(&self) -> &Arc<Cluster> {
        &self.management
    }

    pub fn url(&self) -> &str {
        &self.foundation.url
    }

    pub fn addresses(&self) -> &Addresses {
        &self.foundation.addresses
    }

    /// The tenant that is being served under a name.
    pub fn served(&self, name: &str) -> Option<Arc<Cluster>> {
        let tenant = self.management.store.get(&Key::new(TENANTS, "", name))?;
        let cluster = self.tenants.get(&tenant.uid().parse::<Uuid>().ok()?)?.clone();
        (!tenant.meta().is_deleting() && !cluster.closed.is_cancelled()).then_some(cluster)
    }

    /// As [`Self::served`], but waits for a tenant that has only just been created.
    pub async fn by_name(&self, name: &str) -> Option<Arc<Cluster>> {
        match self.served(name) {
            None => self.cluster_of(&*self.management.store.get(&Key::new(TENANTS, "", name))?).await.ok(),
            served => served,
        }
    }

    pub fn by_key(&self, key: &KeyId) -> Option<Arc<Cluster>> {
        self.by_key.get(key).map(|cluster| cluster.clone())
    }

    /// The cluster of a Tenant. Credentials come only through here, so none is ever ahead of its tenant.
    pub async fn cluster_of(&self, tenant: &Object) -> Result<Arc<Cluster>> {
        let deleted = || {
            Status::conflict(
                Subject { group: "lodger.dev", kind: "tenants", name: tenant.name() },
                "it is being deleted",
            )
        };
        let opened = self.open(tenant.uid().parse().map_err(Status::internal)?).await?;
        opened.filter(|_| !tenant.meta().is_deleting()).map(|(cluster, _)| cluster).ok_or_else(deleted)
    }

    /// Loads a tenant unless it is loaded already, and brings its settings up to date. Gives nothing if it has no
    /// record, and otherwise also says whether a Tenant still wants it.
    pub(super) async fn open(&self, uid: Uuid) -> Result<Option<(Arc<Cluster>, bool)>> {
        #[derive(Deserialize)]
        struct Tenant {
            spec: TenantSpec,
        }
        let lock = self.management.store.lock(&TenantRecord::key(uid)).await?;
        let Some(record) = lock.current() else { return Ok(None) };
        let known = self.tenants.get(&uid).map(|cluster| cluster.clone());
        let cluster = match &known {
            Some(cluster) => {
                self.adopt_keys(cluster, record.record::<TenantRecord>()?.keys);
                cluster.clone()
            }
            None => {
                let record: TenantRecord = record.record()?;
                let layers = vec![self.base.clone(), Arc::new(base::own(&record.keys)?)];
                // All the history that the log has kept, until the tenant's limits are set below.
                let store = open_store(&self.foundation, &record, layers, HistoryLimit::UNLIMITED).await?;
                Arc::new(new_cluster(&self.foundation, record, store))
            }
        };
        let tenant = self.management.store.get(&Key::new(TENANTS, "", &cluster.name));
        let tenant = tenant.filter(|tenant| tenant.uid() == lock.key().name() && !tenant.meta().is_deleting());
        if let Some(tenant) = &tenant {
            let spec = tenant.view::<Tenant>()?.spec;
            cluster.set_bounds(self.foundation.installation.shares.bounds(&spec.limits));
            let settings = Arc::new(spec.settings);
            if cluster.settings.swap(settings.clone()) != settings && known.is_some() {
                cluster.keys.recheck();
                let _ = self.news.send(News::Opened(cluster.clone()));
            }
        }
        if known.is_none() {
            self.tenants.insert(uid, cluster.clone());
            if tenant.is_some() {
                self.serve(&cluster);
            }
        }
        Ok(Some((cluster, tenant.is_some())))
    }

    fn serve(&self, cluster: &Arc<Cluster>) {
        let (weak, news) = (Arc::downgrade(cluster), self.news.clone());
        cluster.store.observe(Box::new(move |event| {
            if let Some(cluster) = weak.upgrade() {
                let _ = news.send(News::Changed(cluster, event.clone()));
            }
        }));
        let news = if cluster.store.revision() > Revision::BASE { News::Opened } else { News::Created };
        let _ = self.news.send(news(cluster.clone()));
        self.index_keys(cluster);
    }

    fn index_keys(&self, cluster: &Arc<Cluster>) {
        for key in cluster.keys.load().ids(Timestamp::now()) {
            self.by_key.insert(key.clone(), cluster.clone());
        }
        if cluster.closed.is_cancelled() {
            self.stop_serving(cluster);
        }
    }

    /// Puts the keys and revocations of a tenant's record into force. Calls for one tenant must not overlap.
    pub(super) fn adopt_keys(&self, cluster: &Arc<Cluster>, keys: TenantKeys) {
        let old = cluster.keys.load_full();
        if *old == keys {
            return;
        }
        for gone in old.ids(Timestamp::MIN).filter(|id| !keys.ids(Timestamp::MIN).any(|kept| kept == *id)) {
            self.by_key.remove(gone);
        }
        cluster.keys.replace(keys);
        self.index_keys(cluster);
        let _ = self.news.send(News::Opened(cluster.clone()));
    }

    /// Has the followers look at everything in every tenant again.
    pub(super) fn review_all(&self) {
        for cluster in self.tenants.iter().map(|cluster| cluster.clone()).chain([self.management.clone()]) {
            let _ = self.news.send(News::Opened(cluster));
        }
    }

    /// From now on its credentials open nothing, and its streams end.
    pub(super) fn stop_serving(&self, cluster: &Cluster) {
        cluster.closed.cancel();
        for key in cluster.keys.load().ids(Timestamp::MIN) {
            self.by_key.remove(key);
        }
    }

    pub(super) fn forget(&self, uid: Uuid) {
        self.tenants.remove(&uid);
    }

    async fn run(self: Arc<Self>, mut inbox: mpsc::UnboundedReceiver<News>) {
        let mut compaction = tokio::time::interval(COMPACTION_INTERVAL);
        loop {
            tokio::select! {
                _ = compaction.tick() => self.compact(),
                Some(news) = inbox.recv() => match news {
                    News::Created(cluster) => self.followers(&cluster).for_each(|follower| follower.created(&cluster)),
                    News::Opened(cluster) => self.followers(&cluster).for_each(|follower| follower.opened(&cluster)),
                    News::Changed(cluster, event) => {
                        if Arc::ptr_eq(&cluster, &self.management) && event.key.resource() == TENANTS {
                            event.object().into_iter().for_each(|tenant| self.reconcile(tenant));
                        }
                        self.followers(&cluster).for_each(|follower| follower.changed(&cluster, &event));
                    }
                },
            }
        }
    }

    fn followers(&self, cluster: &Arc<Cluster>) -> impl Iterator<Item = &Arc<dyn Follower>> {
        let is_tenant = !Arc::ptr_eq(cluster, &self.management);
        self.foundation.controllers.iter().chain(self.foundation.host_followers.iter().filter(move |_| is_tenant))
    }

    fn compact(&self) {
        let Some(before) = Instant::now().checked_sub(HISTORY_AGE) else { return };
        self.management.store.compact(before);
        self.tenants.iter().for_each(|cluster| cluster.store.compact(before));
    }
}

async fn open_store(
    foundation: &Foundation,
    record: &TenantRecord,
    layers: Vec<Arc<Layer>>,
    history: HistoryLimit,
) -> Result<Arc<Store>> {
    if record.base_layer != base::VERSION {
        return Err(Status::internal(format_args!(
            "the tenant {:?} was made by a newer Lodger; use that one",
            record.name
        )));
    }
    let base = Base::new(record.uid, record.created, layers);
    Ok(Store::open(foundation.log.clone(), base, history).await.map_err(CommitError::from)?)
}

fn new_cluster(foundation: &Foundation, record: TenantRecord, store: Arc<Store>) -> Cluster {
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
        backend: foundation.backend.clone(),
        closed: foundation.stopping.child_token(),
    }
}
