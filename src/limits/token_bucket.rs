//! A token bucket that is one number and has no timer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const SECOND: u64 = 1_000_000_000;
/// A tenant may be this far ahead of its rate. The write that takes it further goes through, however large it is.
const BURST: u64 = 2 * SECOND;

/// When the tenant's writes so far will have been paid for, in nanoseconds since the server started.
#[derive(Debug, Default)]
pub(super) struct TokenBucket(AtomicU64);

impl TokenBucket {
    /// Returns the time to wait, as an error and with nothing charged if it is longer than `patience`.
    pub fn charge(&self, cost: u64, now: u64, patience: u64) -> Result<u64, u64> {
        let wait = |paid_at: u64| paid_at.saturating_sub(now + BURST);
        let charged = |paid_at: u64| (wait(paid_at) <= patience).then(|| paid_at.max(now).saturating_add(cost));
        self.0.fetch_update(Relaxed, Relaxed, charged).map(wait).map_err(wait)
    }

    pub fn refund(&self, cost: u64) {
        self.0.fetch_sub(cost, Relaxed);
    }
}
