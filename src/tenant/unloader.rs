//! Takes an idle tenant's objects out of memory, and leaves a note of when it must be loaded again.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::dispatcher::EventDispatcher;
use super::registry::Registry;
use super::slot::Slot;
use super::summary::Summary;
use super::wake_queue::WakeQueue;
use crate::memory::{MIB, MemoryUse};
use crate::store::Revision;
use crate::store::log::{Log, Note};

/// Freeing more takes too long for a thread that serves requests.
const LARGE_TENANT_BYTES: u64 = 4 * MIB;

/// How quiet a tenant must be to be unloaded.
#[derive(Clone, Copy)]
pub struct Patience {
    /// The time since its last use.
    pub idle: Duration,
    /// The time until its controllers' next work.
    pub free: Duration,
}

impl Patience {
    pub const UNDER_PRESSURE: Self = Self { idle: Duration::from_millis(100), free: Duration::from_secs(3) };

    /// By default, `free` is more than a controller's longest backoff, which unloading would reset.
    pub fn after(idle: Duration) -> Self {
        Self { idle, free: idle.saturating_mul(2).saturating_add(Duration::from_secs(2)) }
    }
}

pub struct Unloader {
    pub(super) registry: Arc<Registry>,
    pub(super) dispatcher: Arc<EventDispatcher>,
    pub(super) wakes: Arc<WakeQueue>,
    pub(super) log: Arc<dyn Log>,
    /// For when memory is not short.
    pub(super) usual: Patience,
}

impl Unloader {
    /// Unloads a tenant unless anything holds it or it is not quiet enough. Returns how much memory that has freed.
    pub async fn unload(&self, slot: &Slot, Patience { idle, free }: Patience) -> Option<u64> {
        if !slot.is_unheld() || slot.idle_for() < idle {
            return None;
        }
        let (mut state, uid) = (slot.loading.try_lock().ok()?, slot.profile.uid);
        let next_work = self.dispatcher.earliest(&*slot.owned()?, |handler| handler.next_work(uid));
        if next_work.is_some_and(|due| due.saturating_duration_since(Instant::now()) < free) {
            return None;
        }
        let cluster = slot.requests.try_write().ok().and_then(|_no_requests| slot.take_unheld())?;
        let due = self.dispatcher.earliest(&cluster, |handler| handler.unloaded(uid));
        let (last, inputs) = (self.registry.summary(uid), self.registry.inputs_of(uid));
        let mut summary = Summary::of(&cluster, last.as_ref(), inputs, due.map(Instant::into_std));
        // A commit that is in flight, or whose outcome is unknown, has reached no controller.
        if Arc::strong_count(&cluster.store) > 1 || cluster.store.is_stale() {
            summary.wake_at = Some(Timestamp::now().as_second());
        }
        cluster.store.release();
        cluster.closed.cancel();
        let freed = cluster.account.memory.bytes(MemoryUse::State);
        if freed > LARGE_TENANT_BYTES {
            let _ = tokio::task::spawn_blocking(move || drop(cluster)).await;
        } else {
            drop(cluster);
        }
        let revision = Revision(summary.revision);
        let is_news = revision > Revision::BASE && last.as_ref() != Some(&summary);
        let text = serde_json::to_vec(&summary).ok().filter(|_| is_news);
        self.wakes.schedule(uid, summary.wake_at);
        self.registry.update_entry(uid, |entry| entry.summary = Some(Box::new(summary)));
        // With no note, the next start loads the tenant once. If it is not released, the reclaimer tries again.
        match self.log.release(uid, text.map(|text| Note { revision, text: text.into() })).await {
            Ok(()) => state.claimed = false,
            Err(error) => tracing::debug!(tenant = slot.profile.name, "cannot leave a note: {error}"),
        }
        Some(freed)
    }

    /// Tells the log that a tenant which is not loaded is not this replica's either.
    pub(super) async fn release_claim(&self, slot: &Slot) {
        let Some(mut state) = slot.loading.try_lock().ok().filter(|state| state.claimed) else { return };
        if slot.cluster().is_none() && self.log.release(slot.profile.uid, None).await.is_ok() {
            state.claimed = false;
        }
    }
}
