//! Shares the processors between tenants.
//!
//! The runtime runs tasks in the order in which they woke, so a tenant with a thousand ready tasks would make another's
//! one wait for them all. Each task that works for a tenant is therefore [`paced`]: the time of its polls is charged to
//! the tenant, and while that tenant is busy and not alone, each poll first waits for a turn. There is one turn fewer
//! than there are processors, so the runtime's queue stays short, and a quiet tenant's tasks run at once.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::account::fair_queue::SharedResource;
use super::cpu::{MILLISECOND, PollMode};
use super::stopwatch::Stopwatch;
use super::{Ticket, UsageAccount};
use crate::telemetry::with_current_request;

/// How much of one poll a task may spend on work that it [starts inline](spawn_inline).
const INLINE_TIME: u64 = MILLISECOND;

tokio::task_local! {
    static TASK: Task;
}

thread_local! {
    /// All the time that has been charged on this thread, so that a poll within another is not charged twice.
    static CHARGED: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
struct Task {
    account: RefCell<Option<Arc<UsageAccount>>>,
    /// The task drops its account once this poll has been charged.
    leaving: Cell<bool>,
    next_poll_is_long: Cell<bool>,
    /// Alive while a [`LongWork`] is.
    long_work: RefCell<Weak<()>>,
    /// This poll runs inline, inside another task's poll.
    is_inline: Cell<bool>,
    /// [`CHARGED`] when this poll began.
    charged_before: Cell<u64>,
}

/// Runs `work` and charges it to an account. It must be the whole of a task, since a granted turn is kept until the
/// next poll. It inherits the caller's request context.
pub fn paced<F: Future>(account: Option<Arc<UsageAccount>>, work: F) -> impl Future<Output = F::Output> {
    pace(Task { account: RefCell::new(account), ..Task::default() }, work)
}

/// Spawns [`paced`] work for this task's account, but polls it inline first, since a new task costs more than the
/// briefest work does. Work that may take longer awaits [`own_task`].
pub fn spawn_inline(work: impl Future<Output = ()> + Send + 'static) {
    let is_inline = TASK.try_with(|host| host.charged_within() < INLINE_TIME).unwrap_or(false);
    let task = Task { account: RefCell::new(current_account()), is_inline: Cell::new(is_inline), ..Task::default() };
    let mut work = Box::pin(pace(task, work));
    // No wakeup is lost, since a newly spawned task is always polled.
    if !is_inline || work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
        tokio::spawn(work);
    }
}

/// Moves work that was [started inline](spawn_inline) to its own task. For any other work it returns at once.
pub async fn own_task() {
    if TASK.try_with(|task| task.is_inline.get()).unwrap_or(false) {
        end_poll().await;
    }
}

fn pace<F: Future>(task: Task, work: F) -> impl Future<Output = F::Output> {
    let pacing = TASK.scope(task, async move {
        let (mut work, mut awaited) = (pin!(work), None::<Ticket>);
        poll_fn(|context| {
            let (start, has_waited) = (Instant::now(), awaited.is_some());
            let poll_mode = TASK.with(|task| {
                task.charged_before.set(CHARGED.get());
                let account = task.account.borrow();
                let Some(account) = account.as_ref() else { return PollMode::Immediate };
                let now = account.shares.clock.at(start);
                let is_long = task.next_poll_is_long.get() || task.long_work.borrow().strong_count() > 0;
                let poll_mode = if is_long { PollMode::Blocking } else { account.poll_mode(now) };
                if poll_mode != PollMode::Immediate && awaited.is_none() {
                    let resource = if poll_mode == PollMode::Blocking {
                        SharedResource::Thread
                    } else {
                        SharedResource::Processor
                    };
                    awaited = Some(Ticket::take(account.clone(), resource, 1));
                    task.is_inline.set(false);
                }
                poll_mode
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
            let is_blocking =
                poll_mode == PollMode::Blocking && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
            let polled = if is_blocking { tokio::task::block_in_place(poll) } else { poll() };
            TASK.with(|task| task.settle(stopwatch, turn));
            polled
        })
        .await
    });
    with_current_request(pacing)
}

impl Task {
    /// The time charged to nested tasks during this poll.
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
                turn.account.flow(turn.resource).served.fetch_add(spent, Relaxed);
            }
        }
        self.is_inline.set(false);
        if self.leaving.take() {
            self.account.take();
        }
    }
}

/// The account that this task works for.
pub fn current_account() -> Option<Arc<UsageAccount>> {
    TASK.try_with(|task| task.account.borrow().clone()).ok().flatten()
}

/// Charges this task to that account from now on, or to none.
pub fn work_for(account: Option<Arc<UsageAccount>>) {
    let _ = TASK.try_with(|task| (task.account.replace(account), task.leaving.take()));
}

/// Charges a task that serves many tenants to one of them, until this is dropped.
pub struct CpuCharge(());

impl CpuCharge {
    /// Starts charging the account, and waits for its turn if it is busy.
    pub async fn begin(account: &Arc<UsageAccount>) -> Self {
        work_for(Some(account.clone()));
        if account.poll_mode(account.shares.clock.now()) != PollMode::Immediate {
            end_poll().await;
        }
        Self(())
    }
}

impl Drop for CpuCharge {
    fn drop(&mut self) {
        let _ = TASK.try_with(|task| task.leaving.set(true));
    }
}

/// Marks the next poll of this task as long, even if its tenant has been quiet so far.
pub async fn expect_long_work() {
    if TASK.try_with(|task| task.next_poll_is_long.set(true)).is_ok() {
        end_poll().await;
    }
}

/// Marks all polls of a task as long, until it is dropped.
pub struct LongWork {
    _alive: Arc<()>,
}

impl LongWork {
    pub async fn begin() -> Self {
        let known = TASK.try_with(|task| task.long_work.borrow().upgrade()).ok().flatten();
        let alive = known.clone().unwrap_or_default();
        if known.is_none() && TASK.try_with(|task| task.long_work.replace(Arc::downgrade(&alive))).is_ok() {
            end_poll().await;
        }
        Self { _alive: alive }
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
    Some(Ticket::take(current_account()?, SharedResource::HostCall, 1).granted().await)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;
    use crate::limits::Shares;

    #[tokio::test]
    async fn a_guest_s_time_is_charged_once_and_uses_up_what_its_host_lends() {
        let (account, start) = (Shares::for_test(&Default::default()).account(), Instant::now());
        let (before, inline_count) = (CHARGED.get(), Arc::new(AtomicUsize::new(0)));
        let inline_work = |inline_count: Arc<AtomicUsize>| async move {
            inline_count.fetch_add(1, Relaxed);
            let stopwatch = Stopwatch::start(Instant::now());
            while stopwatch.stop(Instant::now()).as_nanos() < u128::from(4 * INLINE_TIME) {}
        };
        paced(Some(account), async { (0..2).for_each(|_| spawn_inline(inline_work(inline_count.clone()))) }).await;
        assert_eq!(inline_count.load(Relaxed), 1);
        assert!((4 * INLINE_TIME..=start.elapsed().as_nanos() as u64).contains(&(CHARGED.get() - before)));
    }
}
