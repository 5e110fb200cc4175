//! A store's ownership among replicas. A store is acquired by this replica, or is a read-only copy.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::log::{Log, LogError, Selection};
use super::{Base, Event, HistoryLimit, Opening, Store};

impl Store {
    /// Reads a tenant without acquiring it. Writes are refused. It serves no watches, so it keeps no history.
    pub async fn read_only(log: Arc<dyn Log>, base: Base, opening: Opening) -> Result<Arc<Self>, LogError> {
        let loaded = log.peek(base.tenant(), opening.selection).await?;
        Self::new(log, base, Opening { history: HistoryLimit { events: 0, bytes: 0 }, ..opening }, loaded).await
    }

    /// Brings a read-only copy up to date, and returns the changes. Returns `None` if the log has compacted some of
    /// them, or if this store was ever acquired; a new copy is needed then.
    pub async fn catch_up(&self) -> Result<Option<Vec<Arc<Event>>>, LogError> {
        let _only_one = self.reloading.lock().await;
        let loaded = self.log.peek(self.tenant, Selection::after(self.revision())).await?;
        if loaded.floor > self.revision() || self.lease.is_some() {
            return Ok(None);
        }
        let events = self.replay(loaded.records)?;
        self.state.write().compaction.obsolete.clear();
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
