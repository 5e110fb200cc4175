//! Tracks the processor time that each tenant uses, and decides from it whether the tenant's tasks wait for a turn.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

/// Times here are in nanoseconds since the server started.
pub(super) const MILLISECOND: u64 = 1_000_000;
/// A tenant is busy while it uses more than `1 / QUIET_SHARE` of a processor.
const QUIET_SHARE: u64 = 10;
/// How much processor time a tenant may use beyond that share before it counts as busy.
const BURST: u64 = 20 * MILLISECOND;
/// How long a tenant stays busy, at most, after its work ends.
const LONGEST_DEBT: u64 = 2_000 * MILLISECOND;
/// How long the processors count as contended after work has switched from one tenant to another.
const CONTENTION_TIME: u64 = 2_000 * MILLISECOND;
/// The duration from which a poll counts as long: when the processors are contended, and when they are not.
const LONG_POLL: (u64, u64) = (4 * MILLISECOND, 25 * MILLISECOND);
/// For how long after a long poll, plus that poll's own duration, further long polls are expected.
const LONG_POLL_MEMORY: u64 = 100 * MILLISECOND;

/// Tells the time, and tracks whether more than one tenant is using the processors.
#[derive(Debug)]
pub(super) struct Clock {
    start: Instant,
    last_tenant: AtomicUsize,
    contended_until: AtomicU64,
}

impl Default for Clock {
    fn default() -> Self {
        Self { start: Instant::now(), last_tenant: AtomicUsize::new(0), contended_until: AtomicU64::new(0) }
    }
}

impl Clock {
    pub fn now(&self) -> u64 {
        self.at(Instant::now())
    }

    pub fn at(&self, moment: Instant) -> u64 {
        moment.saturating_duration_since(self.start).as_nanos() as u64
    }

    fn is_contended(&self, now: u64) -> bool {
        now < self.contended_until.load(Relaxed)
    }
}

/// An account's recent use of the processors.
#[derive(Debug, Default)]
pub(super) struct CpuUsage {
    is_tenant: bool,
    /// The time at which the quiet share will have paid for the processor time that the tenant has used.
    paid_off: AtomicU64,
    long_polls_until: AtomicU64,
}

impl CpuUsage {
    pub fn of_tenant() -> Self {
        Self { is_tenant: true, ..Self::default() }
    }

    pub fn poll_mode(&self, clock: &Clock, now: u64) -> PollMode {
        let Self { paid_off, long_polls_until, is_tenant } = self;
        if paid_off.load(Relaxed) <= now + BURST * QUIET_SHARE {
            PollMode::Immediate
        } else if now < long_polls_until.load(Relaxed) {
            PollMode::Blocking
        } else if !is_tenant || clock.is_contended(now) {
            PollMode::Queued
        } else {
            PollMode::Immediate
        }
    }

    pub fn charge(&self, clock: &Clock, spent: u64, now: u64) {
        let Self { paid_off, long_polls_until, is_tenant } = self;
        // Polls that end at the same moment may lose one charge, which costs less than a compare-and-swap loop would.
        paid_off.store((paid_off.load(Relaxed).max(now) + spent * QUIET_SHARE).min(now + LONGEST_DEBT), Relaxed);
        let own = std::ptr::from_ref(self).addr();
        if *is_tenant && clock.last_tenant.load(Relaxed) != own && clock.last_tenant.swap(own, Relaxed) != 0 {
            clock.contended_until.store(now + CONTENTION_TIME, Relaxed);
        }
        if spent > if clock.is_contended(now) { LONG_POLL.0 } else { LONG_POLL.1 } {
            long_polls_until.store(now + spent + LONG_POLL_MEMORY, Relaxed);
        }
    }
}

/// How a task's next poll is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PollMode {
    Immediate,
    Queued,
    /// Waits for a turn, and then runs under `block_in_place`, which hands the thread's other tasks to another thread.
    Blocking,
}
