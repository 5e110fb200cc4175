//! Reports the usage of each tenant that this process serves.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::registry::Registry;
use crate::cluster::Cluster;

/// One tenant's usage. Later versions may add fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantUsage {
    pub name: String,
    pub objects: u64,
    pub stored_bytes: u64,
    pub pods: u64,
    pub watches: u64,
    pub connections: u64,
    pub queued_requests: u64,
    /// This count and the next start when the owner loads the tenant.
    pub requests: u64,
    pub refused_requests: u64,
    pub requests_per_second: f64,
}

impl TenantUsage {
    fn of(cluster: &Cluster) -> Self {
        let usage = cluster.usage();
        Self {
            name: cluster.name.clone(),
            objects: usage.objects,
            stored_bytes: usage.stored_bytes,
            pods: cluster.store.peek_all("pods", "").len() as u64,
            watches: usage.watches,
            connections: usage.connections,
            queued_requests: usage.queued,
            requests: usage.requests_served,
            refused_requests: usage.requests_refused,
            requests_per_second: cluster.account.requests_per_second(),
        }
    }
}

/// The usage of the tenants that this process serves, or of those among them that are listed.
pub fn local_usage(registry: &Registry, only: Option<&[Uuid]>) -> Vec<TenantUsage> {
    let clusters =
        only.map_or_else(|| registry.all(), |uids| uids.iter().filter_map(|uid| registry.by_uid(*uid)).collect());
    let management = registry.management().uid;
    let is_served = |own: &Cluster| own.uid != management && own.store.is_acquired() && !own.closed.is_cancelled();
    clusters.iter().filter(|cluster| is_served(cluster)).map(|cluster| TenantUsage::of(cluster)).collect()
}
