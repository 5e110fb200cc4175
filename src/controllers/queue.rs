//! The work queue of one controller for all tenants. Tenants are served round-robin, a key is never processed twice at
//! once, and a tenant with no work has no entry.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;
use uuid::Uuid;

use crate::store::Key;

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
const KEPT_CAPACITY: usize = 64;

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    /// The key only waits for a timer or a backoff.
    #[default]
    Idle,
    Queued,
    Running,
    /// The key was woken while it was being processed, so it will be processed again.
    RunningStale,
}

#[derive(Default)]
struct Item {
    stage: Stage,
    due: Option<Instant>,
    /// Present while the key keeps failing. It is boxed so that the other items stay small.
    backoff: Option<Box<ExponentialBackoff>>,
}

struct Tenant<T> {
    handle: T,
    items: HashMap<Key, Item>,
    queued: VecDeque<Key>,
    running: usize,
    has_turn: bool,
}

pub enum SyncOutcome {
    Done,
    Again(Duration),
    Failed,
}

/// `T` is the handle through which a worker reaches a tenant.
pub struct Queue<T> {
    tenants: HashMap<Uuid, Tenant<T>>,
    /// The tenants that have a key queued and room to run it.
    turns: VecDeque<Uuid>,
    timers: BTreeSet<(Instant, Uuid, Key)>,
    most_per_tenant: usize,
    waiting: usize,
}

impl<T: Clone> Queue<T> {
    pub fn new(most_per_tenant: usize) -> Self {
        Self { tenants: HashMap::new(), turns: VecDeque::new(), timers: BTreeSet::new(), most_per_tenant, waiting: 0 }
    }

    /// How many keys wait for a worker.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// Queues a key. `handle` replaces the tenant's previous handle.
    pub fn add(&mut self, id: Uuid, handle: &T, key: Key) {
        self.tenants.entry(id).and_modify(|tenant| tenant.handle = handle.clone()).or_insert_with(|| Tenant {
            handle: handle.clone(),
            items: HashMap::new(),
            queued: VecDeque::new(),
            running: 0,
            has_turn: false,
        });
        self.wake(id, key);
    }

    fn wake(&mut self, id: Uuid, key: Key) {
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        let item = tenant.items.entry(key.clone()).or_default();
        if let Some(due) = item.due.take() {
            self.timers.remove(&(due, id, key.clone()));
        }
        match item.stage {
            Stage::Idle => {
                item.stage = Stage::Queued;
                tenant.queued.push_back(key);
                self.waiting += 1;
            }
            Stage::Running => item.stage = Stage::RunningStale,
            Stage::Queued | Stage::RunningStale => {}
        }
        self.offer_turn(id);
    }

    fn offer_turn(&mut self, id: Uuid) {
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        if tenant.items.is_empty() {
            self.tenants.remove(&id);
            if self.tenants.len() < self.tenants.capacity() / 8 && self.tenants.capacity() > KEPT_CAPACITY {
                self.tenants.shrink_to_fit();
            }
        } else if !tenant.has_turn && !tenant.queued.is_empty() && tenant.running < self.most_per_tenant {
            tenant.has_turn = true;
            self.turns.push_back(id);
        }
    }

    /// The next key to work on, which must be given back to [`Self::finish`].
    pub fn take(&mut self, now: Instant) -> Option<(Uuid, T, Key)> {
        while self.next_timer().is_some_and(|due| due <= now) {
            let (_, id, key) = self.timers.pop_first()?;
            self.wake(id, key);
        }
        let id = self.turns.pop_front()?;
        let tenant = self.tenants.get_mut(&id)?;
        let key = tenant.queued.pop_front()?;
        self.waiting -= 1;
        tenant.items.get_mut(&key)?.stage = Stage::Running;
        (tenant.running, tenant.has_turn) = (tenant.running + 1, false);
        let handle = tenant.handle.clone();
        self.offer_turn(id);
        Some((id, handle, key))
    }

    pub fn finish(&mut self, id: Uuid, key: Key, outcome: SyncOutcome, now: Instant) {
        let Some(tenant) = self.tenants.get_mut(&id) else { return };
        let Some(item) = tenant.items.get_mut(&key) else { return };
        tenant.running -= 1;
        let stale = std::mem::take(&mut item.stage) == Stage::RunningStale;
        let backoff = item.backoff.take();
        let wait = match outcome {
            // A failed key backs off even if it was woken meanwhile, since the waking event is often its own failure
            // report.
            SyncOutcome::Failed => {
                let backoff = item.backoff.insert(backoff.unwrap_or_else(|| Box::new(RETRIES.build())));
                // backon doubles in `f32`, which is off by some nanoseconds.
                backoff.next().map(|wait| Duration::from_millis((wait.as_secs_f64() * 1e3).round() as u64))
            }
            _ if stale => Some(Duration::ZERO),
            SyncOutcome::Again(wait) => Some(wait),
            SyncOutcome::Done => None,
        };
        item.due = wait.and_then(|wait| now.checked_add(wait));
        match item.due {
            Some(due) => drop(self.timers.insert((due, id, key))),
            None => drop(tenant.items.remove(&key)),
        }
        self.offer_turn(id);
    }

    /// When the tenant's first key is due.
    pub fn next_work(&self, id: Uuid, now: Instant) -> Option<Instant> {
        let tenant = self.tenants.get(&id)?;
        if tenant.running > 0 || !tenant.queued.is_empty() {
            return Some(now);
        }
        tenant.items.values().filter_map(|item| item.due).min()
    }

    /// Drops a tenant's keys, except those that are being processed, unless it has another handle by now.
    pub fn forget(&mut self, id: Uuid, is_handle: impl Fn(&T) -> bool) {
        let Some(tenant) = self.tenants.get_mut(&id).filter(|tenant| is_handle(&tenant.handle)) else { return };
        for (key, item) in tenant.items.extract_if(|_, item| matches!(item.stage, Stage::Idle | Stage::Queued)) {
            item.due.into_iter().for_each(|due| _ = self.timers.remove(&(due, id, key.clone())));
        }
        self.waiting -= std::mem::take(&mut tenant.queued).len();
        if std::mem::take(&mut tenant.has_turn) {
            self.turns.retain(|own| *own != id);
        }
        self.offer_turn(id);
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, ..)| *due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Uuid = Uuid::from_u128(1);
    const B: Uuid = Uuid::from_u128(2);

    fn key(name: &str) -> Key {
        Key::new("things", "", name)
    }

    fn take_all(queue: &mut Queue<()>, now: Instant) -> Vec<String> {
        std::iter::from_fn(|| queue.take(now)).map(|(_, (), key)| key.name().to_owned()).collect()
    }

    #[test]
    fn tenants_take_turns_and_none_gets_all_workers() {
        let (mut queue, now) = (Queue::new(2), Instant::now());
        for (id, name) in [(A, "a1"), (A, "a2"), (A, "a1"), (A, "a3"), (B, "b1")] {
            queue.add(id, &(), key(name));
        }
        assert_eq!(queue.waiting(), 4);
        assert_eq!(take_all(&mut queue, now), ["a1", "b1", "a2"]);
        assert_eq!(queue.waiting(), 1);
        queue.finish(A, key("a1"), SyncOutcome::Done, now);
        assert_eq!(take_all(&mut queue, now), ["a3"]);
    }

    #[test]
    fn a_key_woken_while_it_runs_runs_once_more_and_then_nothing_is_kept() {
        let (mut queue, now) = (Queue::new(2), Instant::now());
        queue.add(A, &(), key("a"));
        for _ in 0..2 {
            assert_eq!(take_all(&mut queue, now), ["a"]);
            queue.add(A, &(), key("a"));
            assert!(queue.take(now).is_none());
            queue.finish(A, key("a"), SyncOutcome::Done, now);
        }
        assert_eq!(take_all(&mut queue, now), ["a"]);
        queue.finish(A, key("a"), SyncOutcome::Done, now);
        assert!(queue.tenants.is_empty() && queue.next_timer().is_none());
    }

    #[test]
    fn failures_wait_twice_as_long_each_time_up_to_a_bound() {
        let (mut queue, mut now) = (Queue::new(1), Instant::now());
        queue.add(A, &(), key("a"));
        let waits: Vec<_> = (0..40)
            .map(|_| {
                assert_eq!(take_all(&mut queue, now), ["a"]);
                queue.finish(A, key("a"), SyncOutcome::Failed, now);
                let before = std::mem::replace(&mut now, queue.next_timer().unwrap());
                (now - before).as_millis()
            })
            .collect();
        assert_eq!((&waits[..3], waits[39]), (&[10, 20, 40][..], 30_000));
    }
}
