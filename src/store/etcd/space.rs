//! How much of its quota etcd uses, and the pressure on writers that follows from it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tokio::sync::Notify;

use crate::store::pressure::Pressure;

/// etcd's own default.
pub(super) const DEFAULT_QUOTA: u64 = 2 << 30;
/// From this percentage of the quota, heavy writers are slowed.
pub(super) const HIGH_PERCENT: u64 = 50;
/// From this percentage, the rest is kept for deletions.
const FULL_PERCENT: u64 = 80;
/// Under pressure, no tenant can use up the room that is left in less than so many seconds.
const SECONDS_TO_FILL: u64 = 60;
/// etcd is measured again as soon as this percentage of the quota has been written.
const MEASURE_PERCENT: u64 = 2;

pub(super) struct Space {
    pub quota: AtomicU64,
    /// The bytes in use on the fullest member, when it was last measured.
    pub in_use: AtomicU64,
    /// What this replica has written since.
    pub written: AtomicU64,
    pub has_alarm: AtomicBool,
    pub needs_measuring: Notify,
}

impl Space {
    pub fn new(quota: u64) -> Self {
        let (in_use, written, has_alarm, needs_measuring) = Default::default();
        Self { quota: quota.into(), in_use, written, has_alarm, needs_measuring }
    }

    pub fn percent(&self, percent: u64) -> u64 {
        self.quota.load(Relaxed) / 100 * percent
    }

    pub fn count_written(&self, bytes: u64) {
        if self.written.fetch_add(bytes, Relaxed) + bytes > self.percent(MEASURE_PERCENT) {
            self.needs_measuring.notify_one();
        }
    }

    pub fn pressure(&self) -> Pressure {
        let used = self.in_use.load(Relaxed) + self.written.load(Relaxed);
        match self.percent(FULL_PERCENT).checked_sub(used).filter(|_| !self.has_alarm.load(Relaxed)) {
            None => Pressure::Full,
            Some(_) if used < self.percent(HIGH_PERCENT) => Pressure::None,
            Some(room) => Pressure::High { bytes_per_second: room / SECONDS_TO_FILL },
        }
    }
}
