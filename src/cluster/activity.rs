//! Decides when a tenant with `sleepAfter` goes to sleep and when it wakes, from a record of its requests.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub struct Activity {
    state: Mutex<Record>,
    /// Called by a request that finds the tenant asleep.
    wake_callback: Mutex<Option<Box<dyn Fn() + Send + Sync>>>,
}

struct Record {
    last: Instant,
    requests_in_flight: usize,
    is_sleeping: bool,
    /// A request has arrived since the tenant went to sleep.
    wake_requested: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SleepDecision {
    Sleep,
    Wake,
    CheckAfter(Duration),
    Nothing,
}

/// Keeps a tenant from being idle until it is dropped.
pub struct ActivityGuard(Arc<Activity>);

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        (state.last, state.requests_in_flight) = (Instant::now(), state.requests_in_flight - 1);
    }
}

impl Default for Activity {
    fn default() -> Self {
        let state = Record { last: Instant::now(), requests_in_flight: 0, is_sleeping: false, wake_requested: false };
        Self { state: Mutex::new(state), wake_callback: Mutex::default() }
    }
}

impl Activity {
    /// Records the start of a request.
    pub(crate) fn begin(self: Arc<Self>, is_asleep: bool) -> ActivityGuard {
        let must_wake = {
            let mut state = self.state.lock();
            state.requests_in_flight += 1;
            state.is_sleeping |= is_asleep;
            state.is_sleeping && !std::mem::replace(&mut state.wake_requested, true)
        };
        if must_wake && let Some(wake_callback) = &*self.wake_callback.lock() {
            wake_callback();
        }
        ActivityGuard(self)
    }

    pub fn on_wake_request(&self, wake_callback: impl Fn() + Send + Sync + 'static) {
        *self.wake_callback.lock() = Some(Box::new(wake_callback));
    }

    pub fn decide(&self, is_asleep: bool, sleep_after: Duration) -> SleepDecision {
        let mut state = self.state.lock();
        if is_asleep {
            state.is_sleeping = true;
            return if state.wake_requested { SleepDecision::Wake } else { SleepDecision::Nothing };
        }
        if state.is_sleeping {
            (state.is_sleeping, state.wake_requested, state.last) = (false, false, Instant::now());
        }
        let left =
            if state.requests_in_flight > 0 { sleep_after } else { sleep_after.saturating_sub(state.last.elapsed()) };
        state.is_sleeping = left.is_zero();
        if state.is_sleeping { SleepDecision::Sleep } else { SleepDecision::CheckAfter(left) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn an_open_stream_keeps_it_awake_and_a_request_while_it_falls_asleep_wakes_it() {
        let activity = Arc::new(Activity::default());
        let stream = activity.clone().begin(false);
        tokio::time::advance(HOUR * 2).await;
        assert_eq!(activity.decide(false, HOUR), SleepDecision::CheckAfter(HOUR));
        drop(stream);
        tokio::time::advance(HOUR / 4).await;
        assert_eq!(activity.decide(false, HOUR), SleepDecision::CheckAfter(HOUR / 4 * 3));
        tokio::time::advance(HOUR).await;
        assert_eq!(activity.decide(false, HOUR), SleepDecision::Sleep);
        drop(activity.clone().begin(false));
        assert_eq!(activity.decide(true, HOUR), SleepDecision::Wake);
        assert_eq!(activity.decide(false, HOUR), SleepDecision::CheckAfter(HOUR));
        // Earlier requests do not undo an order to sleep.
        drop(activity.clone().begin(false));
        assert_eq!(activity.decide(true, HOUR), SleepDecision::Nothing);
    }
}
