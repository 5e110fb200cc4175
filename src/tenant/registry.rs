//! The tenants that are being served, found by UID or by the key that signed a credential.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use dashmap::{DashMap, DashSet};
use jiff::Timestamp;
use tokio::sync::{Mutex, RwLock, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::addresses::Addresses;
use super::certificates::Certificates;
use super::expiry::Expiry;
use super::export::Exports;
use super::hosts::{Departures, Hosts, bears_on_hosts};
use super::idleness::Idleness;
use super::kind::TENANTS;
use super::management::Management;
use super::opening::{Hold, Layers};
use super::planting::Weeding;
use super::preparation::Preparation;
use super::record::{RECORDS, TenantRecord};
use super::tenure::Gate;
use super::transfer::Uploads;
use crate::api::{Catalog, Cluster, Follower, Hooks, Installation};
use crate::auth::keys::{KeyId, TenantKeys};
use crate::controllers::Runner;
use crate::replicas::{Barrier, Replicas};
use crate::status::{Result, Status, Subject};
use crate::store::log::Log;
use crate::store::{Event, Key, Object, Revision};

/// How long an event stays in the watch history, as in a default kube-apiserver.
const HISTORY_AGE: Duration = Duration::from_secs(5 * 60);
const COMPACTION_INTERVAL: Duration = Duration::from_secs(60);
pub(super) const LOADS_AT_ONCE: usize = 64;

/// What all tenants stand on.
pub struct Foundation {
    pub log: Arc<dyn Log>,
    pub installation: Arc<Installation>,
    /// Where the gateway listens.
    pub url: String,
    pub addresses: Addresses,
    pub certificates: Arc<Certificates>,
    pub hooks: Arc<Hooks>,
    /// What every tenant serves.
    pub catalog: Arc<Catalog>,
    pub hosts: Arc<Hosts>,
    pub max_tenants_per_account: Option<usize>,
    pub replicas: Option<Arc<Replicas>>,
    pub controllers: Vec<Arc<dyn Follower>>,
    pub stopping: CancellationToken,
}

enum News {
    Created(Arc<Cluster>),
    Opened(Arc<Cluster>),
    Changed(Arc<Cluster>, Arc<Event>),
    Left(Arc<Cluster>),
}

pub struct Registry {
    pub(super) foundation: Foundation,
    pub(super) layers: Layers,
    management: ArcSwap<Cluster>,
    /// Held while the management API's cluster is replaced, or its copy follows the log.
    pub(super) replacing_management: Mutex<()>,
    /// Read by whoever relies on a lock in the management API's store, which goes with its cluster.
    pub(super) steady: RwLock<()>,
    pub(super) catching_up: Barrier,
    pub(super) gates: DashMap<Uuid, Arc<Gate>>,
    pub(super) loads: Semaphore,
    tenants: DashMap<Uuid, Arc<Cluster>>,
    by_key: DashMap<KeyId, Arc<Cluster>>,
    /// The tenants whose removal is under way.
    pub(super) removing: DashSet<Uuid>,
    pub(super) uploads: Uploads,
    /// The registry's own followers: of the management API, and of the tenants.
    own_followers: [Vec<Arc<dyn Follower>>; 2],
    news: mpsc::UnboundedSender<News>,
}

/// For what the registry itself holds.
pub(super) fn alive(registry: &Weak<Registry>) -> Result<Arc<Registry>> {
    registry.upgrade().ok_or_else(|| Status::unavailable("the server is shutting down"))
}

impl Registry {
    /// Opens every tenant, and starts the one task that tells the followers of their changes.
    pub async fn start(foundation: Foundation) -> anyhow::Result<Arc<Self>> {
        let layers = Layers::new(&foundation)?;
        let hold = if foundation.replicas.is_some() { Hold::Copy } else { Hold::Objects };
        let store = layers.management_store(&foundation, hold).await?;
        let (news, inbox) = mpsc::unbounded_channel();
        let registry = Arc::new_cyclic(|registry| Self {
            management: ArcSwap::new(layers.management(&foundation, Management(registry.clone()), store)),
            own_followers: [
                vec![
                    Runner::start(Preparation(registry.clone()), &foundation.stopping),
                    Runner::start(Expiry, &foundation.stopping),
                    Runner::start(Exports(registry.clone()), &foundation.stopping),
                    Runner::start(Weeding(foundation.log.clone()), &foundation.stopping),
                ],
                vec![
                    Idleness::start(registry.clone(), &foundation.stopping),
                    Runner::start(Departures(registry.clone()), &foundation.stopping),
                ],
            ],
            uploads: Uploads::default(),
            foundation,
            layers,
            replacing_management: Mutex::default(),
            steady: RwLock::default(),
            catching_up: Barrier::default(),
            gates: DashMap::new(),
            loads: Semaphore::new(LOADS_AT_ONCE),
            tenants: DashMap::new(),
            by_key: DashMap::new(),
            removing: DashSet::new(),
            news,
        });
        registry.serve(&registry.management());
        registry.connect_hosts().await?;
        for uid in registry.learn_all().await? {
            if registry.by_uid(uid).is_some_and(|cluster| !registry.wants(&cluster)) {
                registry.reconcile(uid);
            }
        }
        registry.manage();
        let stopping = || registry.foundation.stopping.clone();
        tokio::spawn(stopping().run_until_cancelled_owned(registry.clone().run(inbox)));
        tokio::spawn(stopping().run_until_cancelled_owned(registry.clone().keep_certificates()));
        if let Some(replicas) = registry.replicas() {
            tokio::spawn(stopping().run_until_cancelled_owned(registry.clone().keep_tenures(replicas.clone())));
        }
        Ok(registry)
    }

    pub fn management(&self) -> Arc<Cluster> {
        self.management.load_full()
    }

    /// Any cluster: the management API's, or that of a tenant which may be deleted or another replica's.
    pub fn by_uid(&self, uid: Uuid) -> Option<Arc<Cluster>> {
        let tenant = self.tenants.get(&uid).map(|cluster| cluster.clone());
        tenant.or_else(|| Some(self.management()).filter(|management| management.uid == uid))
    }

    /// All that [`Self::by_uid`] finds.
    pub fn all(&self) -> Vec<Arc<Cluster>> {
        self.tenants.iter().map(|cluster| cluster.clone()).chain([self.management()]).collect()
    }

    pub fn url(&self) -> &str {
        &self.foundation.url
    }

    pub fn addresses(&self) -> &Addresses {
        &self.foundation.addresses
    }

    /// The tenant that is being served under a name.
    pub fn served(&self, name: &str) -> Option<Arc<Cluster>> {
        let tenant = self.management().store.get(&Key::new(TENANTS, "", name))?;
        let cluster = self.tenants.get(&tenant.uid().parse::<Uuid>().ok()?)?.clone();
        (!tenant.meta().is_deleting() && !cluster.closed.is_cancelled()).then_some(cluster)
    }

    /// As [`Self::served`], but waits for a tenant that has only just been created.
    pub async fn by_name(&self, name: &str) -> Option<Arc<Cluster>> {
        match self.served(name) {
            None => self.cluster_of(&*self.management().store.get(&Key::new(TENANTS, "", name))?).await.ok(),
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
        opened.filter(|_| !tenant.meta().is_deleting()).ok_or_else(deleted)
    }

    /// Puts a new cluster in the place of its tenant's last one, if there was one.
    pub(super) fn serve(&self, cluster: &Arc<Cluster>) {
        let is_active = cluster.store.is_taken() && !cluster.closed.is_cancelled();
        if is_active {
            let (weak, news) = (Arc::downgrade(cluster), self.news.clone());
            cluster.store.observe(Box::new(move |event| {
                if let Some(cluster) = weak.upgrade() {
                    let _ = news.send(News::Changed(cluster, event.clone()));
                }
            }));
        }
        // Credentials find it first, so that a request that is routed to it is also served by it.
        self.index_keys(cluster);
        let last = match cluster.uid == self.management().uid {
            true => Some(self.management.swap(cluster.clone())),
            false => self.tenants.insert(cluster.uid, cluster.clone()),
        };
        last.filter(|last| !Arc::ptr_eq(last, cluster)).into_iter().for_each(|last| self.retire(last));
        if is_active {
            let news = if cluster.store.revision() > Revision::BASE { News::Opened } else { News::Created };
            let _ = self.news.send(news(cluster.clone()));
        }
    }

    fn retire(&self, cluster: Arc<Cluster>) {
        self.stop_serving(&cluster);
        let _ = self.news.send(News::Left(cluster));
    }

    /// Has the followers look at everything in a tenant again.
    pub(super) fn review(&self, cluster: &Arc<Cluster>) {
        if cluster.store.is_taken() {
            let _ = self.news.send(News::Opened(cluster.clone()));
        }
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
        let cluster = &self.by_uid(cluster.uid).unwrap_or_else(|| cluster.clone());
        let old = cluster.keys.load_full();
        if *old == keys {
            return;
        }
        for gone in old.ids(Timestamp::MIN).filter(|id| !keys.ids(Timestamp::MIN).any(|kept| kept == *id)) {
            self.by_key.remove(gone);
        }
        cluster.keys.replace(keys);
        self.index_keys(cluster);
        self.review(cluster);
    }

    /// Has the followers look at everything in every tenant again.
    pub(super) fn review_all(&self) {
        self.all().iter().for_each(|cluster| self.review(cluster));
    }

    /// From now on its credentials open nothing, and its streams end.
    pub(super) fn stop_serving(&self, cluster: &Cluster) {
        cluster.closed.cancel();
        for key in cluster.keys.load().ids(Timestamp::MIN) {
            self.by_key.remove_if(key, |_, holder| std::ptr::eq(&**holder, cluster));
        }
    }

    pub(super) fn forget(&self, uid: Uuid) {
        self.tenants.remove(&uid).into_iter().for_each(|(_, cluster)| self.retire(cluster));
        self.gates.remove(&uid);
    }

    async fn run(self: Arc<Self>, mut inbox: mpsc::UnboundedReceiver<News>) {
        let mut compaction = tokio::time::interval(COMPACTION_INTERVAL);
        loop {
            tokio::select! {
                _ = compaction.tick() => self.compact(),
                Some(news) = inbox.recv() => match news {
                    News::Created(cluster) => self.followers(&cluster).for_each(|follower| follower.created(&cluster)),
                    News::Opened(cluster) => self.followers(&cluster).for_each(|follower| follower.opened(&cluster)),
                    News::Left(cluster) => self.followers(&cluster).for_each(|follower| follower.left(&cluster)),
                    News::Changed(cluster, event) => {
                        if cluster.uid == self.management().uid {
                            self.note(&cluster, &event);
                        }
                        self.followers(&cluster).for_each(|follower| follower.changed(&cluster, &event));
                    }
                },
            }
        }
    }

    /// Acts on a change in the management API.
    fn note(self: &Arc<Self>, management: &Cluster, event: &Event) {
        match (event.key.resource(), event.object()) {
            (TENANTS, Some(tenant)) => {
                tenant.uid().parse().into_iter().for_each(|uid| self.reconcile(uid));
                self.release(tenant);
            }
            (RECORDS, Some(record)) if event.new.is_none() => {
                let name = record.record::<TenantRecord>().map(|record| record.name).unwrap_or_default();
                management
                    .store
                    .get(&Key::new(TENANTS, "", &name))
                    .into_iter()
                    .for_each(|tenant| self.release(&tenant));
            }
            _ if bears_on_hosts(&event.key) => self.follow_hosts(),
            _ => {}
        }
    }

    fn followers<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Arc<dyn Follower>> {
        let is_tenant = cluster.uid != self.management().uid;
        self.foundation
            .controllers
            .iter()
            .chain(cluster.backend.followers())
            .chain(&self.own_followers[usize::from(is_tenant)])
    }

    fn compact(&self) {
        let Some(before) = Instant::now().checked_sub(HISTORY_AGE) else { return };
        self.all().iter().for_each(|cluster| cluster.store.compact(before));
        self.tenants.shrink_to_fit();
        self.by_key.shrink_to_fit();
        self.gates.shrink_to_fit();
        self.removing.shrink_to_fit();
    }
}
