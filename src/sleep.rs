//! When a tenant that sleeps after idleness was last used. Other tenants keep no such note.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::user::User;

pub struct Activity {
    state: Mutex<State>,
    /// Rung by a request that finds the tenant asleep.
    alarm: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

struct State {
    last: Instant,
    visits: usize,
    is_resting: bool,
    /// A request has come since it began to rest.
    is_stirred: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SleepDecision {
    Sleep,
    Wake,
    LookAgain(Duration),
    Nothing,
}

/// Keeps a tenant from being idle until it is dropped.
pub struct ActivityGuard(Arc<Activity>);

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        (state.last, state.visits) = (Instant::now(), state.visits - 1);
    }
}

impl Activity {
    fn new() -> Self {
        let state = State { last: Instant::now(), visits: 0, is_resting: false, is_stirred: false };
        Self { state: Mutex::new(state), alarm: OnceLock::new() }
    }

    pub fn of(cluster: &Cluster) -> Arc<Self> {
        let built = cluster.store.derived(&[], Self::new);
        // Two may be built at once, and one of them is kept.
        cluster.store.derived_if_built().unwrap_or(built)
    }

    /// The tenant's own pods do not count: an operator's lease alone would keep it awake for ever.
    pub(super) fn visit(cluster: &Cluster, user: &User) -> Option<ActivityGuard> {
        let settings = cluster.settings.load();
        (settings.sleep_after.is_some() && !user.is_pod()).then(|| Self::of(cluster).begin(settings.asleep))
    }

    fn begin(self: Arc<Self>, is_asleep: bool) -> ActivityGuard {
        let rings = {
            let mut state = self.state.lock();
            state.visits += 1;
            state.is_resting |= is_asleep;
            state.is_resting && !std::mem::replace(&mut state.is_stirred, true)
        };
        self.alarm.get().filter(|_| rings).into_iter().for_each(|alarm| alarm());
        ActivityGuard(self)
    }

    pub fn set_alarm(&self, alarm: impl Fn() + Send + Sync + 'static) {
        let _ = self.alarm.set(Box::new(alarm));
    }

    pub fn due(&self, is_asleep: bool, patience: Duration) -> SleepDecision {
        let mut state = self.state.lock();
        if is_asleep {
            state.is_resting = true;
            return if state.is_stirred { SleepDecision::Wake } else { SleepDecision::Nothing };
        }
        if state.is_resting {
            (state.is_resting, state.is_stirred, state.last) = (false, false, Instant::now());
        }
        let left = if state.visits > 0 { patience } else { patience.saturating_sub(state.last.elapsed()) };
        state.is_resting = left.is_zero();
        if state.is_resting { SleepDecision::Sleep } else { SleepDecision::LookAgain(left) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn an_open_stream_keeps_it_awake_and_a_request_while_it_falls_asleep_wakes_it() {
        let activity = Arc::new(Activity::new());
        let stream = activity.clone().begin(false);
        tokio::time::advance(HOUR * 2).await;
        assert_eq!(activity.due(false, HOUR), SleepDecision::LookAgain(HOUR));
        drop(stream);
        tokio::time::advance(HOUR / 4).await;
        assert_eq!(activity.due(false, HOUR), SleepDecision::LookAgain(HOUR / 4 * 3));
        tokio::time::advance(HOUR).await;
        assert_eq!(activity.due(false, HOUR), SleepDecision::Sleep);
        drop(activity.clone().begin(false));
        assert_eq!(activity.due(true, HOUR), SleepDecision::Wake);
        assert_eq!(activity.due(false, HOUR), SleepDecision::LookAgain(HOUR));
        // Earlier requests do not undo an order to sleep.
        drop(activity.clone().begin(false));
        assert_eq!(activity.due(true, HOUR), SleepDecision::Nothing);
    }
}
