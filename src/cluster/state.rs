//! A tenant's in-memory state outside its store.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::activity::Activity;
use super::api_services::cache::DiscoveryCache;
use super::blocking_pool::BlockingQueues;
use super::dependents::Index;
use super::journal::Journal;
use super::oidc_keys::KeyCache;

/// Each part is allocated on first use, so an idle tenant pays only for the empty cells.
#[derive(Default)]
pub struct ClusterState {
    /// Filled only for a tenant with `sleepAfter`.
    pub(super) activity: OnceLock<Arc<Activity>>,
    pub(super) aggregated_apis: OnceLock<Box<Mutex<DiscoveryCache>>>,
    pub(super) blocking_queues: OnceLock<BlockingQueues>,
    pub(super) journal: OnceLock<Box<Journal>>,
    pub(crate) oidc_keys: OnceLock<Arc<KeyCache>>,
    /// The garbage collector's index, from the first owner reference on.
    pub(crate) dependents: OnceLock<Arc<Mutex<Index>>>,
    /// Whether a sweep of expired Events is scheduled. No write can need an earlier sweep than that one.
    pub(crate) event_sweep_scheduled: AtomicBool,
}
