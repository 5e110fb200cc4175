//! The interface through which controllers and backends are notified of changes in tenants.

use std::sync::Arc;

use tokio::time::Instant;
use uuid::Uuid;

use super::Cluster;
use crate::store::Event;

/// Is notified of changes in every tenant. Each tenant's notifications come in order, from a task of its own, so a
/// handler should only queue work.
pub trait EventHandler: Send + Sync {
    /// A tenant was loaded that has only the default objects.
    fn created(&self, _cluster: &Arc<Cluster>) {}

    /// A tenant was loaded with objects of its own, or its settings changed: anything in it may need work.
    fn opened(&self, cluster: &Arc<Cluster>);

    fn changed(&self, cluster: &Arc<Cluster>, event: &Arc<Event>);

    /// A cluster is no longer served: its tenant has been removed, or has another owner now.
    fn left(&self, _cluster: &Arc<Cluster>) {}

    /// When it next has work for the tenant, which is now if any is queued.
    fn next_work(&self, _tenant: Uuid) -> Option<Instant> {
        None
    }

    /// The tenant has been unloaded. It drops the tenant's work and returns when that was due, as [`Self::opened`] will
    /// find the work again.
    fn unloaded(&self, _tenant: Uuid) -> Option<Instant> {
        None
    }
}
