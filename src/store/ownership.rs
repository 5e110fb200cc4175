//! A store's ownership among replicas. A store is acquired by this replica, a read-only copy of another replica's, or an
//! empty placeholder.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::log::{Loaded, Log, LogError};
use super::{Base, Event, HistoryLimit, Revision, Store};

/// A read-only copy serves no watches, so it keeps no history.
const NO_HISTORY: HistoryLimit = HistoryLimit { events: 0, bytes: 0 };

impl Store {
    /// Reads a tenant without acquiring it. Writes are refused.
    pub async fn read_only(log: Arc<dyn Log>, base: Base) -> Result<Arc<Self>, LogError> {
        let loaded = log.peek(base.tenant(), Revision::ZERO).await?;
        Self::new(log, base, NO_HISTORY, loaded)
    }

    /// Holds only the default objects, and refuses writes.
    pub fn placeholder(log: Arc<dyn Log>, base: Base) -> Result<Arc<Self>, LogError> {
        Self::new(log, base, NO_HISTORY, Loaded::default())
    }

    /// Brings a read-only copy up to date, and returns the changes. Returns `None` if the log has compacted some of
    /// them, or if this store was ever acquired; a new copy is needed then.
    pub async fn catch_up(&self) -> Result<Option<Vec<Arc<Event>>>, LogError> {
        let _only_one = self.reloading.lock().await;
        let loaded = self.log.peek(self.tenant, self.revision()).await?;
        if loaded.floor > self.revision() || self.lease.is_some() {
            return Ok(None);
        }
        let mut state = self.state.write();
        let events = state.replay(loaded.records)?;
        state.compaction.obsolete.clear();
        Ok(Some(events))
    }

    /// Whether this replica acquired the tenant and has not released it.
    pub fn is_acquired(&self) -> bool {
        self.acquired.load(Ordering::Relaxed)
    }

    /// Whether this replica acquired the tenant and its lease is still valid. It is checked before each request and each
    /// write to the host, so that a replica that wakes from a pause does no harm.
    pub fn is_owned(&self) -> bool {
        self.is_acquired() && self.lease.as_ref().is_none_or(|lease| lease.is_valid())
    }

    /// Refuses all further writes. The log is not told.
    pub fn release(&self) {
        let _no_commit_is_being_queued = self.writer.lock();
        self.acquired.store(false, Ordering::Relaxed);
    }
}
