//! The interface through which controllers and backends are notified of changes in tenants.

use std::sync::Arc;

use super::Cluster;
use crate::store::Event;

/// Is notified of changes in every tenant. One task calls all handlers, so a handler must only queue work.
pub trait EventHandler: Send + Sync {
    /// A tenant was loaded that has only the default objects.
    fn created(&self, _cluster: &Arc<Cluster>) {}

    /// A tenant was loaded with objects of its own, or its settings changed: anything in it may need work.
    fn opened(&self, cluster: &Arc<Cluster>);

    fn changed(&self, cluster: &Arc<Cluster>, event: &Arc<Event>);

    /// A cluster is no longer served: its tenant has been removed, or has another owner now.
    fn left(&self, _cluster: &Arc<Cluster>) {}
}
