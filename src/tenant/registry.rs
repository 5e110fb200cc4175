//! The set of tenants that this process knows, indexed by UID and by the keys that sign their credentials.
//!
//! It loads nothing itself. The loader puts clusters in, and each change is sent on as a [`Notification`].

use std::sync::Arc;

use arc_swap::ArcSwap;
use dashmap::DashMap;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::{Mutex, RwLock, mpsc};
use uuid::Uuid;

use super::object::TENANTS;
use crate::api::{Client, Origin};
use crate::auth::keyring::TenantKeys;
use crate::auth::keys::KeyId;
use crate::cluster::Cluster;
use crate::status::{Optional, Result};
use crate::store::{Event, Key, Object, Revision};

/// What the controllers are told about a cluster.
pub enum Notification {
    Created(Arc<Cluster>),
    Opened(Arc<Cluster>),
    Changed(Arc<Cluster>, Arc<Event>),
    Left(Arc<Cluster>),
}

/// The locks that keep a tenant on this replica. They outlive its cluster, which a change of owner replaces.
#[derive(Default)]
pub struct OwnershipLocks {
    /// Locked while the tenant is acquired or released. True while etcd may name this replica as the owner.
    pub claimed: Mutex<bool>,
    /// Each request in flight holds a read lock.
    pub requests: Arc<RwLock<()>>,
}

pub struct Registry {
    management: ArcSwap<Cluster>,
    tenants: DashMap<Uuid, Arc<Cluster>>,
    by_key: DashMap<KeyId, Arc<Cluster>>,
    locks: DashMap<Uuid, Arc<OwnershipLocks>>,
    notifications: mpsc::UnboundedSender<Notification>,
}

impl Registry {
    pub fn new(management: Arc<Cluster>) -> (Arc<Self>, mpsc::UnboundedReceiver<Notification>) {
        let (notifications, receiver) = mpsc::unbounded_channel();
        let (tenants, by_key, locks) = Default::default();
        (Arc::new(Self { management: ArcSwap::new(management), tenants, by_key, locks, notifications }), receiver)
    }

    pub fn management(&self) -> Arc<Cluster> {
        self.management.load_full()
    }

    /// Any cluster: the management API's, or that of a tenant which may be deleted or another replica's.
    pub fn by_uid(&self, uid: Uuid) -> Option<Arc<Cluster>> {
        let tenant = self.tenants.get(&uid).map(|cluster| cluster.clone());
        tenant.or_else(|| Some(self.management()).filter(|management| management.uid == uid))
    }

    /// Every cluster, the management API's included.
    pub fn all(&self) -> Vec<Arc<Cluster>> {
        self.tenants.iter().map(|cluster| cluster.clone()).chain([self.management()]).collect()
    }

    /// The tenant that is being served under a name.
    pub fn served(&self, name: &str) -> Option<Arc<Cluster>> {
        let tenant = self.management().store.get(&Key::new(TENANTS, "", name))?;
        let cluster = self.tenants.get(&tenant.uid().parse::<Uuid>().ok()?)?.clone();
        (!tenant.meta().is_deleting() && !cluster.closed.is_cancelled()).then_some(cluster)
    }

    pub fn by_key(&self, key: &KeyId) -> Option<Arc<Cluster>> {
        self.by_key.get(key).map(|cluster| cluster.clone())
    }

    /// False for a cluster whose Tenant has been deleted.
    pub fn is_wanted(&self, cluster: &Cluster) -> bool {
        cluster.uid == self.management().uid || self.tenant_of(cluster).is_some()
    }

    pub fn tenant_of(&self, cluster: &Cluster) -> Option<Arc<Object>> {
        let tenant = self.management().store.get(&Key::new(TENANTS, "", &cluster.name));
        tenant.filter(|tenant| tenant.uid().parse() == Ok(cluster.uid) && !tenant.meta().is_deleting())
    }

    /// Updates the Tenant of this name, unless it is gone or has another UID.
    pub async fn edit_tenant(
        &self,
        uid: Uuid,
        name: &str,
        subresource: &str,
        edit: impl Fn(&mut Value) + Sync,
    ) -> Result<()> {
        let tenant = self.management().store.get(&Key::new(TENANTS, "", name));
        let Some(tenant) = tenant.filter(|tenant| tenant.uid() == uid.to_string()) else { return Ok(()) };
        let edit = |tenant: &mut Value| {
            edit(tenant);
            Ok(())
        };
        Client::new(&self.management(), "lodger", Origin::Tenant)
            .update(&tenant, subresource, edit)
            .await
            .optional()
            .map(drop)
    }

    pub fn locks(&self, uid: Uuid) -> Option<Arc<OwnershipLocks>> {
        let known = self.locks.get(&uid).map(|locks| locks.clone());
        known.or_else(|| self.by_uid(uid).map(|_| self.locks.entry(uid).or_default().clone()))
    }

    /// Adds a cluster, and retires the one that its tenant had before.
    pub fn serve(&self, cluster: &Arc<Cluster>) {
        let is_active = cluster.store.is_acquired() && !cluster.closed.is_cancelled();
        if is_active {
            let (weak, sender) = (Arc::downgrade(cluster), self.notifications.clone());
            cluster.store.observe(Box::new(move |event| {
                if let Some(cluster) = weak.upgrade() {
                    let _ = sender.send(Notification::Changed(cluster, event.clone()));
                }
            }));
        }
        // The keys are indexed first, so that a request that is routed to this cluster is also authenticated against
        // it.
        self.index_keys(cluster);
        let last = match cluster.uid == self.management().uid {
            true => Some(self.management.swap(cluster.clone())),
            false => self.tenants.insert(cluster.uid, cluster.clone()),
        };
        last.filter(|last| !Arc::ptr_eq(last, cluster)).into_iter().for_each(|last| self.retire(last));
        if is_active {
            let notification =
                if cluster.store.revision() > Revision::BASE { Notification::Opened } else { Notification::Created };
            let _ = self.notifications.send(notification(cluster.clone()));
        }
    }

    fn retire(&self, cluster: Arc<Cluster>) {
        self.stop_serving(&cluster);
        let _ = self.notifications.send(Notification::Left(cluster));
    }

    /// Asks the controllers to reconcile every object of a tenant.
    pub fn resync(&self, cluster: &Arc<Cluster>) {
        if cluster.store.is_acquired() {
            let _ = self.notifications.send(Notification::Opened(cluster.clone()));
        }
    }

    /// Asks the controllers to reconcile every object of every tenant.
    pub fn resync_all(&self) {
        self.all().iter().for_each(|cluster| self.resync(cluster));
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
    pub fn adopt_keys(&self, cluster: &Arc<Cluster>, keys: TenantKeys) {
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
        self.resync(cluster);
    }

    /// Rejects the cluster's credentials from now on, and ends its streams.
    pub fn stop_serving(&self, cluster: &Cluster) {
        cluster.closed.cancel();
        for key in cluster.keys.load().ids(Timestamp::MIN) {
            self.by_key.remove_if(key, |_, holder| std::ptr::eq(&**holder, cluster));
        }
    }

    pub fn forget(&self, uid: Uuid) {
        self.tenants.remove(&uid).into_iter().for_each(|(_, cluster)| self.retire(cluster));
        self.locks.remove(&uid);
    }

    /// Returns the memory of removed tenants' slots.
    pub fn shrink(&self) {
        self.tenants.shrink_to_fit();
        self.by_key.shrink_to_fit();
        self.locks.shrink_to_fit();
    }
}
