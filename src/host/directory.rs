//! Finds the tenant and the object that a host object belongs to, whether or not the tenant is loaded. It is built from
//! tenants' records, never from labels.

use std::sync::Arc;

use compact_str::CompactString;
use dashmap::DashMap;
use uuid::Uuid;

use super::kind::Api;
use super::names::Tenant;
use super::record::{SYNC_RECORDS, Source, SyncRecord};
use super::tenant_of;
use crate::cluster::{Cluster, Clusters, Urgency};
use crate::status::Result;

#[derive(Default)]
pub struct Directory {
    /// The name of the host.
    host: String,
    pub clusters: Clusters,
    /// The names of the tenants whose records are all here. A tenant is added when it is first loaded.
    tenants: DashMap<Uuid, CompactString>,
    owners: DashMap<(Api, String), (Uuid, Source)>,
}

impl Directory {
    pub fn new(host: &str, clusters: &Clusters) -> Self {
        Self { host: host.to_owned(), clusters: clusters.clone(), ..Self::default() }
    }

    /// The tenants whose names are selected.
    pub fn tenants(&self, is_selected: impl Fn(&str) -> bool) -> Vec<Uuid> {
        self.tenants.iter().filter(|tenant| is_selected(tenant.value())).map(|tenant| *tenant.key()).collect()
    }

    /// The tenant, if it is loaded and runs on this host.
    pub fn loaded(&self, tenant: Uuid) -> Option<Arc<Cluster>> {
        self.clusters.source()?.loaded(tenant).filter(|cluster| self.hosts(cluster))
    }

    /// Loads the tenant if need be. Returns `None` unless it is this replica's and runs on this host.
    pub async fn load(&self, tenant: Uuid) -> Result<Option<Arc<Cluster>>> {
        let Some(source) = self.clusters.source() else { return Ok(None) };
        Ok(source.load(tenant).await?.filter(|cluster| self.hosts(cluster)))
    }

    fn hosts(&self, cluster: &Cluster) -> bool {
        cluster.backend.host() == Some(&self.host)
    }

    /// Lets `queue_work` name what has changed in a loaded tenant. Any other is woken, and reconciles everything.
    pub fn notify(&self, tenant: Uuid, urgency: Urgency, queue_work: impl FnOnce(&Arc<Cluster>)) {
        match (self.loaded(tenant), self.clusters.source()) {
            (Some(cluster), _) => queue_work(&cluster),
            (None, Some(source)) if self.tenants.contains_key(&tenant) => source.wake(tenant, urgency),
            (None, _) => {}
        }
    }

    /// The tenant whose own host namespace this is.
    pub fn tenant_in(&self, host_namespace: &str) -> Option<Uuid> {
        // The name is compared first, so that few tenants need their hash computed.
        let (readable, _) = host_namespace.strip_prefix("lodger-")?.rsplit_once('-')?;
        let mut named = self.tenants.iter().filter(|tenant| tenant.value().starts_with(readable));
        let found =
            named.find(|own| Tenant { name: own.value(), uid: *own.key() }.namespace().as_str() == host_namespace);
        found.map(|tenant| *tenant.key())
    }

    /// Whether the tenant is this replica's, and all of its records are here.
    pub fn knows(&self, tenant: Uuid) -> bool {
        self.tenants.contains_key(&tenant) && self.clusters.source().is_some_and(|source| source.is_here(tenant))
    }

    /// Adds a tenant with all of its records.
    pub fn add_tenant(&self, cluster: &Cluster) {
        sources(cluster).for_each(|source| self.add(cluster, &source));
        self.tenants.insert(cluster.uid, cluster.name.as_str().into());
    }

    pub fn remove_tenant(&self, cluster: &Cluster) {
        self.tenants.remove(&cluster.uid);
        sources(cluster).for_each(|source| self.remove(cluster, &source));
    }

    /// Removes the tenants that have left while they were not loaded, whose records cannot be read here.
    pub fn retain_tenants(&self, stays: impl Fn(Uuid) -> bool) {
        let mut left = self.tenants(|_| true);
        left.retain(|tenant| !stays(*tenant) && self.tenants.remove(tenant).is_some());
        if !left.is_empty() {
            left.sort_unstable();
            self.owners.retain(|_, (tenant, _)| left.binary_search(tenant).is_err());
        }
        self.tenants.shrink_to_fit();
        self.owners.shrink_to_fit();
    }

    pub fn add(&self, cluster: &Cluster, source: &Source) {
        let name = source.host_name(tenant_of(cluster)).to_string();
        self.owners.insert((source.kind.api(), name), (cluster.uid, source.clone()));
    }

    pub fn remove(&self, cluster: &Cluster, source: &Source) {
        self.owners.remove(&(source.kind.api(), source.host_name(tenant_of(cluster)).to_string()));
    }

    pub fn owner(&self, api: Api, host_name: &str) -> Option<(Uuid, Source)> {
        self.owners.get(&(api, host_name.to_owned())).map(|owner| owner.clone())
    }
}

fn sources(cluster: &Cluster) -> impl Iterator<Item = Source> {
    cluster
        .store
        .list(SYNC_RECORDS, "")
        .into_iter()
        .filter_map(|record| Some(record.record::<SyncRecord>().ok()?.source))
}
