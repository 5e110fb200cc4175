//! Measures the processor time of a poll.
//!
//! The wall clock alone would charge a tenant for time in which the system ran something else, and reading the thread's
//! CPU clock costs a system call. So the CPU clock is read at most once a millisecond, and after a poll that seems
//! long.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

const PRECISION: Duration = Duration::from_millis(1);

thread_local! {
    static LAST_READING: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub(super) struct Stopwatch {
    start: Instant,
    thread_time: Duration,
}

impl Stopwatch {
    pub fn start(now: Instant) -> Self {
        let recent = LAST_READING.get().filter(|(read, _)| now.saturating_duration_since(*read) < PRECISION);
        let reading = recent.unwrap_or_else(|| (now, thread_time()));
        LAST_READING.set(Some(reading));
        Self { start: now, thread_time: reading.1 }
    }

    /// Must be called on the thread that started the stopwatch.
    pub fn stop(self, now: Instant) -> Duration {
        let passed = now.saturating_duration_since(self.start);
        if passed < PRECISION { passed } else { passed.min(thread_time().saturating_sub(self.thread_time)) }
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_counts_and_time_off_the_processor_does_not() {
        const WORK: Duration = Duration::from_millis(20);
        let (stopwatch, before) = (Stopwatch::start(Instant::now()), thread_time());
        while thread_time() - before < WORK {}
        std::thread::sleep(10 * WORK);
        let spent = stopwatch.stop(Instant::now());
        assert!((WORK..5 * WORK).contains(&spent), "{spent:?}");
    }
}
