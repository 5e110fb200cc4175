//! Estimates a tenant's recent requests per second, with two counters and no timer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const WINDOW_SECONDS: u64 = 10;
const WINDOW: u64 = WINDOW_SECONDS * 1_000_000_000;

/// One counter for even windows and one for odd: the window's number in the upper 32 bits, and its count in the lower.
#[derive(Debug, Default)]
pub(super) struct Rate([AtomicU64; 2]);

impl Rate {
    /// Times are in nanoseconds since the server started.
    pub fn add(&self, now: u64) {
        let window = now / WINDOW;
        let slot = &self.0[(window % 2) as usize];
        if slot.load(Relaxed) >> 32 < window {
            slot.fetch_max(window << 32, Relaxed);
        }
        slot.fetch_add(1, Relaxed);
    }

    /// The rate over the last window's length, assuming that the previous window's requests were evenly spread.
    pub fn per_second(&self, now: u64) -> f64 {
        let count = |window: u64| {
            let slot = self.0[(window % 2) as usize].load(Relaxed);
            if slot >> 32 == window { f64::from(slot as u32) } else { 0.0 }
        };
        let (window, passed) = (now / WINDOW, (now % WINDOW) as f64 / WINDOW as f64);
        (count(window) + window.checked_sub(1).map_or(0.0, count) * (1.0 - passed)) / WINDOW_SECONDS as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_is_found_at_any_moment_and_fades_when_it_ends() {
        let (rate, tenth) = (Rate::default(), 100_000_000);
        for now in (0..500).map(|tick| tick * tenth) {
            assert!(now < WINDOW || (rate.per_second(now) - 30.0).abs() < 1e-6, "{now}");
            (0..3).for_each(|_| rate.add(now));
        }
        assert_eq!([550, 600, 650, 700].map(|tick| rate.per_second(tick * tenth)), [15.0, 0.0, 0.0, 0.0]);
    }
}
