//! Shares the processors between tenants.
//!
//! The runtime runs tasks in the order in which they woke, so a tenant with a thousand ready tasks would make another's
//! one wait for them all. Each task that works for a tenant is therefore [`paced`]: the time of its polls is charged to
//! the tenant, and while that tenant is busy and not alone, each poll first waits for a turn. There is one turn fewer
//! than there are processors, so the runtime's queue stays short, and a quiet tenant's tasks run at once.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::gate::Good;
use super::stopwatch::Stopwatch;
use super::{Account, Ticket};
use crate::telemetry::carried;

/// Times here are in nanoseconds since the server started.
const MILLISECOND: u64 = 1_000_000;
/// A tenant is busy while it uses more than one part in this many of a processor...
const QUIET_SHARE: u64 = 10;
/// ...once it has spent this much beyond that.
const BURST: u64 = 20 * MILLISECOND;
/// How long a tenant stays busy, at most, after its work ends.
const LONGEST_DEBT: u64 = 2_000 * MILLISECOND;
/// How long a tenant counts as present after its last work.
const PRESENCE: u64 = 2_000 * MILLISECOND;
/// A poll is long from here on, when others are present and when they are not.
const LONG_POLL: (u64, u64) = (4 * MILLISECOND, 25 * MILLISECOND);
/// For how long after a long poll, beside its own length, more are expected.
const LONG_POLL_ECHO: u64 = 100 * MILLISECOND;
/// How much of one poll a task lends to work that [begins in it](begin_here).
const LENT_TIME: u64 = MILLISECOND;

tokio::task_local! {
    static TASK: Task;
}

thread_local! {
    /// All the time that has been charged on this thread, so that a poll within another is not charged twice.
    static CHARGED: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
struct Task {
    account: RefCell<Option<Arc<Account>>>,
    /// It works for nobody once this poll has been charged.
    leaving: Cell<bool>,
    next_poll_is_long: Cell<bool>,
    /// This poll is within another task's.
    is_guest: Cell<bool>,
    /// [`CHARGED`] when this poll began.
    charged_before: Cell<u64>,
}

/// The time, and whether more than one tenant is present.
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

    fn at(&self, moment: Instant) -> u64 {
        moment.saturating_duration_since(self.start).as_nanos() as u64
    }

    fn is_contended(&self, now: u64) -> bool {
        now < self.contended_until.load(Relaxed)
    }
}

/// How hard an account has been working the processors.
#[derive(Debug, Default)]
pub(super) struct Exertion {
    is_tenant: bool,
    /// When a quiet tenant would have earned the time that this one has used.
    paid_off: AtomicU64,
    long_polls_until: AtomicU64,
}

impl Exertion {
    pub fn of_tenant() -> Self {
        Self { is_tenant: true, ..Self::default() }
    }
}

/// How a task's next poll is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Manner {
    AtOnce,
    InTurn,
    /// In turn, and after handing the thread's other tasks to another thread.
    Apart,
}

impl Account {
    pub(super) fn manner(&self, now: u64) -> Manner {
        let Exertion { paid_off, long_polls_until, is_tenant } = &self.exertion;
        if paid_off.load(Relaxed) <= now + BURST * QUIET_SHARE {
            Manner::AtOnce
        } else if now < long_polls_until.load(Relaxed) {
            Manner::Apart
        } else if !is_tenant || self.shares.clock.is_contended(now) {
            Manner::InTurn
        } else {
            Manner::AtOnce
        }
    }

    pub(super) fn charge(&self, spent: u64, now: u64) {
        let (Exertion { paid_off, long_polls_until, is_tenant }, clock) = (&self.exertion, &self.shares.clock);
        // Polls that end together may lose one's charge, which matters less than a loop here would.
        paid_off.store((paid_off.load(Relaxed).max(now) + spent * QUIET_SHARE).min(now + LONGEST_DEBT), Relaxed);
        let own = std::ptr::from_ref(self).addr();
        if *is_tenant && clock.last_tenant.load(Relaxed) != own && clock.last_tenant.swap(own, Relaxed) != 0 {
            clock.contended_until.store(now + PRESENCE, Relaxed);
        }
        if spent > if clock.is_contended(now) { LONG_POLL.0 } else { LONG_POLL.1 } {
            long_polls_until.store(now + spent + LONG_POLL_ECHO, Relaxed);
        }
    }
}

/// Runs `work` for an account. It must be the whole of a task, since a turn that has come is held until the next poll.
/// It belongs to the same request as its caller.
pub fn paced<F: Future>(account: Option<Arc<Account>>, work: F) -> impl Future<Output = F::Output> {
    pace(Task { account: RefCell::new(account), ..Task::default() }, work)
}

/// Spawns [`paced`] work for this task's account, but tries it here first, since a task costs more than the briefest
/// work does. What may not be brief waits for its [`own_task`].
pub fn begin_here(work: impl Future<Output = ()> + Send + 'static) {
    let is_guest = TASK.try_with(|host| host.charged_within() < LENT_TIME).unwrap_or(false);
    let task = Task { account: RefCell::new(current_account()), is_guest: Cell::new(is_guest), ..Task::default() };
    let mut work = Box::pin(pace(task, work));
    // No wake is missed, as a new task is polled in any case.
    if !is_guest || work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
        tokio::spawn(work);
    }
}

/// Returns once this is not work that has [begun](begin_here) in another's task and is still there.
pub async fn own_task() {
    if TASK.try_with(|task| task.is_guest.get()).unwrap_or(false) {
        end_poll().await;
    }
}

fn pace<F: Future>(task: Task, work: F) -> impl Future<Output = F::Output> {
    let pacing = TASK.scope(task, async move {
        let (mut work, mut awaited) = (pin!(work), None::<Ticket>);
        poll_fn(|context| {
            let (start, has_waited) = (Instant::now(), awaited.is_some());
            let manner = TASK.with(|task| {
                task.charged_before.set(CHARGED.get());
                let account = task.account.borrow();
                let Some(account) = account.as_ref() else { return Manner::AtOnce };
                let now = account.shares.clock.at(start);
                let manner = if task.next_poll_is_long.get() { Manner::Apart } else { account.manner(now) };
                if manner != Manner::AtOnce && awaited.is_none() {
                    awaited = Some(Ticket::take(account.clone(), Good::Processor, 1));
                    task.is_guest.set(false);
                }
                manner
            });
            if let Some(ticket) = &mut awaited {
                ready!(ticket.poll_granted(context));
                if !has_waited {
                    // Otherwise tasks that are ready together would each find the turn free, and none would ever queue.
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
                TASK.with(|task| task.next_poll_is_long.set(false));
            }
            let (turn, stopwatch) = (awaited.take(), Stopwatch::start(start));
            let mut poll = || work.as_mut().poll(context);
            let is_apart = manner == Manner::Apart && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
            let polled = if is_apart { tokio::task::block_in_place(poll) } else { poll() };
            TASK.with(|task| task.settle(stopwatch, turn));
            polled
        })
        .await
    });
    carried(pacing)
}

impl Task {
    /// What guests have been charged during this poll.
    fn charged_within(&self) -> u64 {
        CHARGED.get() - self.charged_before.get()
    }

    fn settle(&self, stopwatch: Stopwatch, turn: Option<Ticket>) {
        if let Some(account) = &*self.account.borrow() {
            let end = Instant::now();
            let spent = stopwatch.stop(end).as_nanos() as u64;
            let own = spent.saturating_sub(self.charged_within());
            CHARGED.set(CHARGED.get() + own);
            account.charge(own, account.shares.clock.at(end));
            if let Some(turn) = turn {
                turn.account.lane(Good::Processor).served.fetch_add(spent, Relaxed);
            }
        }
        self.is_guest.set(false);
        if self.leaving.take() {
            self.account.take();
        }
    }
}

/// The account that this task works for.
pub fn current_account() -> Option<Arc<Account>> {
    TASK.try_with(|task| task.account.borrow().clone()).ok().flatten()
}

/// From now on this task works for that account, or for nobody.
pub fn work_for(account: Option<Arc<Account>>) {
    let _ = TASK.try_with(|task| (task.account.replace(account), task.leaving.take()));
}

/// A time for which a task that serves many tenants works for one.
pub struct Shift(());

impl Shift {
    /// Returns in the account's turn, if it has to take turns.
    pub async fn begin(account: &Arc<Account>) -> Self {
        work_for(Some(account.clone()));
        if account.manner(account.shares.clock.now()) != Manner::AtOnce {
            end_poll().await;
        }
        Self(())
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        let _ = TASK.try_with(|task| task.leaving.set(true));
    }
}

/// What this task does next may take long, even if its tenant has been quiet so far.
pub async fn expect_long_work() {
    if TASK.try_with(|task| task.next_poll_is_long.set(true)).is_ok() {
        end_poll().await;
    }
}

async fn end_poll() {
    let mut ended = false;
    poll_fn(|context| {
        if std::mem::replace(&mut ended, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Waits until the tenant that this task works for may call the host. Lodger's own calls never wait.
pub async fn host_turn() -> Option<Ticket> {
    Some(Ticket::take(current_account()?, Good::HostCall, 1).granted().await)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::Shares;

    #[tokio::test]
    async fn a_guest_s_time_is_charged_once_and_uses_up_what_its_host_lends() {
        let (account, start) = (Shares::new(&Default::default()).account(), Instant::now());
        let (before, guests) = (CHARGED.get(), Arc::new(AtomicUsize::new(0)));
        let guest = |guests: Arc<AtomicUsize>| async move {
            guests.fetch_add(1, Relaxed);
            let stopwatch = Stopwatch::start(Instant::now());
            while stopwatch.stop(Instant::now()).as_nanos() < u128::from(4 * LENT_TIME) {}
        };
        paced(Some(account), async { (0..2).for_each(|_| begin_here(guest(guests.clone()))) }).await;
        assert_eq!(guests.load(Relaxed), 1);
        assert!((4 * LENT_TIME..=start.elapsed().as_nanos() as u64).contains(&(CHARGED.get() - before)));
    }
}
