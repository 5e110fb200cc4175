//! Keeps the log writable: holds each tenant to its rate of writing, and leaves the last room to deletions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Effect, Origin, WriteRequest};
use crate::status::Result;
use crate::store::log::{LogError, Pressure};
use crate::store::{CommitError, Key, Object};

/// How much watch history is left to a tenant whose old versions take room that the log needs.
const SHORT_HISTORY: Duration = Duration::from_secs(1);

impl WriteRequest {
    /// Waits until the tenant may make this write. No lock is held meanwhile, so a deletion can overtake it.
    pub(super) async fn await_write_rate(&self, key: &Key, old: Option<&Object>, effect: &Effect) -> Result<()> {
        if self.options.dry_run {
            return Ok(());
        }
        let (store, pressure) = (&self.cluster.store, self.cluster.store.log_pressure());
        let mut frees_history = pressure == Pressure::Full;
        if let Effect::Put(new) = effect
            && self.cluster.management.is_none()
            && self.origin == Origin::Tenant
            && !old.is_some_and(|old| self.releases(old, new))
        {
            let charge = self.cluster.account.charge_write(json_bytes(new), pressure, self.options.deadline).await?;
            frees_history |= charge.has_waited && pressure != Pressure::None;
            // A write that was overtaken starts again, and is charged then.
            if !charge.has_waited || store.get(key).map(|now| now.revision()) == old.map(Object::revision) {
                charge.keep();
            }
        }
        if frees_history || (pressure != Pressure::None && !matches!(effect, Effect::Put(_))) {
            self.shorten_history();
        }
        Ok(())
    }

    /// Whether a write takes a finalizer off an object that is being deleted.
    fn releases(&self, old: &Object, new: &Value) -> bool {
        let finalizers = new.pointer("/metadata/finalizers").and_then(Value::as_array).map_or(0, Vec::len);
        old.meta().is_deleting()
            && (finalizers < old.meta().finalizers.len() || (self.options.is_own && self.subresource == "finalize"))
    }

    /// Refuses a write that adds data while the log is full, unless a deletion may depend on it.
    pub(super) fn require_room_in_log(&self, old: Option<&Object>) -> Result<()> {
        let is_trusted = self.options.is_own || self.cluster.management.is_some();
        let is_needed = is_trusted && old.is_some_and(|old| old.meta().is_deleting());
        if self.cluster.store.log_pressure() == Pressure::Full && !is_needed {
            return Err(CommitError::Log(LogError::Full).into());
        }
        Ok(())
    }

    /// Compacts the tenant's history soon after this write, since only that removes what it replaces from the log.
    fn shorten_history(&self) {
        let store = Arc::downgrade(&self.cluster.store);
        tokio::spawn(async move {
            tokio::time::sleep(SHORT_HISTORY).await;
            let before = Instant::now();
            tokio::time::sleep(SHORT_HISTORY).await;
            store.upgrade().inspect(|store| store.compact(before));
        });
    }
}

/// About the length of a value's JSON, found without writing it.
fn json_bytes(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.len() as u64 + 3,
        Value::Array(items) => 2 + items.iter().map(json_bytes).sum::<u64>(),
        Value::Object(fields) => {
            2 + fields.iter().map(|(name, value)| name.len() as u64 + 3 + json_bytes(value)).sum::<u64>()
        }
        _ => 6,
    }
}
