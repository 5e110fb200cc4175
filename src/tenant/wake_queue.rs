//! The tenants that are to be loaded without a request: at once, in turn, or at a time.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;

use crate::cluster::Urgency;

/// The longest wait between checks. Timers stop while a machine is suspended, and the clock may be changed.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct WakeQueue {
    state: Mutex<State>,
    /// One for each [`Urgency`].
    added: [Notify; 2],
}

#[derive(Default)]
struct State {
    /// One for each [`Urgency`]. An item counts only while `queued` agrees with it.
    queues: [VecDeque<Uuid>; 2],
    queued: HashMap<Uuid, Urgency>,
    /// In Unix seconds.
    timers: BTreeSet<(i64, Uuid)>,
    due: HashMap<Uuid, i64>,
}

impl WakeQueue {
    pub fn wake(&self, uid: Uuid, urgency: Urgency) {
        let mut state = self.state.lock();
        if state.queued.get(&uid).is_none_or(|queued| *queued != urgency && urgency == Urgency::Now) {
            state.queued.insert(uid, urgency);
            state.queues[urgency as usize].push_back(uid);
            self.added[urgency as usize].notify_one();
        }
    }

    /// Replaces the tenant's timer.
    pub fn schedule(&self, uid: Uuid, unix_seconds: Option<i64>) {
        let mut state = self.state.lock();
        if let Some(last) = state.due.remove(&uid) {
            state.timers.remove(&(last, uid));
        }
        if let Some(at) = unix_seconds {
            state.due.insert(uid, at);
            state.timers.insert((at, uid));
            self.added[Urgency::Now as usize].notify_one();
        }
    }

    /// Waits for the next tenant of this urgency. A timer that has run out is urgent.
    pub async fn next(&self, urgency: Urgency) -> Uuid {
        loop {
            match self.take(urgency) {
                Ok(uid) => return uid,
                Err(wait) => drop(tokio::time::timeout(wait, self.added[urgency as usize].notified()).await),
            }
        }
    }

    fn take(&self, urgency: Urgency) -> Result<Uuid, Duration> {
        let (state, now) = (&mut *self.state.lock(), Timestamp::now().as_millisecond());
        let timer = state.timers.first().copied().filter(|_| urgency == Urgency::Now);
        let left = timer.map(|(at, _)| at.saturating_mul(1000).saturating_sub(now).max(0).unsigned_abs());
        if let Some((at, uid)) = timer.filter(|_| left == Some(0)) {
            state.timers.remove(&(at, uid));
            state.due.remove(&uid);
            return Ok(uid);
        }
        while let Some(uid) = state.queues[urgency as usize].pop_front() {
            if state.queued.get(&uid) == Some(&urgency) {
                state.queued.remove(&uid);
                return Ok(uid);
            }
        }
        state.queues[urgency as usize].shrink_to_fit();
        if state.queued.is_empty() {
            state.queued.shrink_to_fit();
        }
        Err(left.map_or(LONGEST_WAIT, Duration::from_millis).min(LONGEST_WAIT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_is_queued_once_at_its_highest_urgency_and_timers_come_first() {
        let (queue, [a, b, c, d]) = (WakeQueue::default(), [1, 2, 3, 4].map(Uuid::from_u128));
        let now = Timestamp::now().as_second();
        for (uid, urgency) in [(a, Urgency::InTurn), (b, Urgency::InTurn), (a, Urgency::Now), (a, Urgency::InTurn)] {
            queue.wake(uid, urgency);
        }
        queue.schedule(c, Some(now - 1));
        queue.schedule(d, Some(now - 2));
        queue.schedule(d, Some(now + 3600));
        let drain = |urgency| Vec::from_iter(std::iter::from_fn(|| queue.take(urgency).ok()));
        assert_eq!((drain(Urgency::InTurn), drain(Urgency::Now)), (vec![b], vec![c, a]));
    }
}
