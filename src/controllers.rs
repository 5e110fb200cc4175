//! Controllers. Each runs once for all tenants, woken by their changes, and writes through the ordinary write path.

pub mod events;
mod finalizers;
mod garbage;
mod namespace;
mod namespace_defaults;
mod queue;
mod runner;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::runner::{Controller, Next, Runner};
use crate::api::{Client, Cluster, Follower, Origin};

/// How many writes one pass of a controller has in flight, so that they share the log's syncs.
const WRITES_AT_ONCE: usize = 64;

/// Starts every controller. They end when the token is cancelled.
pub fn start(stopping: &CancellationToken) -> Vec<Arc<dyn Follower>> {
    vec![
        Runner::start(namespace_defaults::NamespaceDefaults, stopping),
        Runner::start(namespace::NamespaceDeletion, stopping),
        Runner::start(garbage::GarbageCollector, stopping),
    ]
}

/// Writes under the field manager that people know from a stock cluster.
fn system_client(cluster: &Arc<Cluster>) -> Client {
    Client::new(cluster, "kube-controller-manager", Origin::Tenant)
}
