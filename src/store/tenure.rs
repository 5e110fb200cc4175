//! Stores among replicas: one that this replica has taken, a copy of another's, and an empty stand-in for one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::log::{Loaded, Log, LogError};
use super::{Base, Event, HistoryLimit, Revision, Store};

/// A copy serves no watches.
const NO_HISTORY: HistoryLimit = HistoryLimit { events: 0, bytes: 0 };

impl Store {
    /// Reads a tenant without taking it. Writes are refused.
    pub async fn copy(log: Arc<dyn Log>, base: Base) -> Result<Arc<Self>, LogError> {
        let loaded = log.peek(base.tenant(), Revision::ZERO).await?;
        Self::new(log, base, NO_HISTORY, loaded)
    }

    /// Holds only the default objects, and refuses writes.
    pub fn vacant(log: Arc<dyn Log>, base: Base) -> Result<Arc<Self>, LogError> {
        Self::new(log, base, NO_HISTORY, Loaded::default())
    }

    /// Brings a copy up to date, and gives what has changed. It gives nothing if the log has dropped some of that, or
    /// this store has once been taken: a new copy is needed then.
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

    /// Whether this replica took the tenant, and has not let it go.
    pub fn is_taken(&self) -> bool {
        self.taken.load(Ordering::Relaxed)
    }

    /// Whether no other replica can have the tenant at this moment. It is asked before each request and each write to
    /// the host, so that a replica that wakes from a pause does no harm.
    pub fn is_held(&self) -> bool {
        self.is_taken() && self.lease.as_ref().is_none_or(|lease| lease.holds())
    }

    /// Refuses all further writes. The log is not told.
    pub fn let_go(&self) {
        let _no_commit_is_being_queued = self.writer.lock();
        self.taken.store(false, Ordering::Relaxed);
    }
}
