//! Finds the tenant and the object that a host object belongs to. It is built from tenants' records, never from labels.

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use uuid::Uuid;

use super::kind::Api;
use super::record::{SYNC_RECORDS, Source, SyncRecord};
use super::tenant_of;
use crate::cluster::Cluster;

#[derive(Default)]
pub struct Directory {
    tenants: DashMap<Uuid, Weak<Cluster>>,
    owners: DashMap<(Api, String), (Weak<Cluster>, Source)>,
}

impl Directory {
    pub fn tenants(&self) -> Vec<Arc<Cluster>> {
        self.tenants.iter().filter_map(|cluster| cluster.upgrade()).collect()
    }

    /// The tenant, if this process has it and all of its records are here.
    pub fn tenant(&self, uid: Uuid) -> Option<Arc<Cluster>> {
        self.tenants.get(&uid)?.upgrade().filter(|cluster| cluster.store.is_owned())
    }

    /// The tenant whose own host namespace this is.
    pub fn tenant_in(&self, host_namespace: &str) -> Option<Arc<Cluster>> {
        // The name is compared first, so that few tenants need their hash computed.
        let (readable, _) = host_namespace.strip_prefix("lodger-")?.rsplit_once('-')?;
        let mut named = self.tenants().into_iter().filter(|cluster| cluster.name.starts_with(readable));
        named.find(|cluster| tenant_of(cluster).namespace().as_str() == host_namespace)
    }

    pub fn knows(&self, tenant: Uuid) -> bool {
        self.tenant(tenant).is_some()
    }

    /// Adds a tenant that has no records yet.
    pub fn add_tenant(&self, cluster: &Arc<Cluster>) {
        self.tenants.insert(cluster.uid, Arc::downgrade(cluster));
    }

    /// Adds a tenant with all of its records.
    pub fn load(&self, cluster: &Arc<Cluster>) {
        sources(cluster).for_each(|source| self.add(cluster, &source));
        self.add_tenant(cluster);
    }

    /// Removes the entries that point to this cluster. Entries of a newer cluster of the same tenant stay.
    pub fn unload(&self, cluster: &Arc<Cluster>) {
        let is_own = |known: &Weak<Cluster>| std::ptr::eq(known.as_ptr(), &**cluster);
        self.tenants.remove_if(&cluster.uid, |_, known| is_own(known));
        for source in sources(cluster) {
            let name = source.host_name(tenant_of(cluster)).to_string();
            self.owners.remove_if(&(source.kind.api(), name), |_, (owner, _)| is_own(owner));
        }
    }

    pub fn forget_tenant(&self, cluster: &Cluster) {
        self.tenants.remove(&cluster.uid);
    }

    pub fn add(&self, cluster: &Arc<Cluster>, source: &Source) {
        let name = source.host_name(tenant_of(cluster)).to_string();
        self.owners.insert((source.kind.api(), name), (Arc::downgrade(cluster), source.clone()));
    }

    pub fn remove(&self, cluster: &Cluster, source: &Source) {
        self.owners.remove(&(source.kind.api(), source.host_name(tenant_of(cluster)).to_string()));
    }

    pub fn owner(&self, api: Api, host_name: &str) -> Option<(Arc<Cluster>, Source)> {
        let owner = self.owners.get(&(api, host_name.to_owned()))?;
        Some((owner.0.upgrade()?, owner.1.clone()))
    }
}

fn sources(cluster: &Cluster) -> impl Iterator<Item = Source> {
    cluster
        .store
        .list(SYNC_RECORDS, "")
        .into_iter()
        .filter_map(|record| Some(record.record::<SyncRecord>().ok()?.source))
}
