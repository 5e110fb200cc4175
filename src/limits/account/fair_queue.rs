//! Fair queueing for a resource that tenants share: seats, processors or calls to the host.
//!
//! Each tenant has its own queue, which exists only while it has waiters. Free capacity goes to the tenant that is
//! using the least, and among equals to the one that has been served least, so a long queue gains its tenant nothing.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::limits::UsageAccount;
use crate::telemetry::MetricFamilies;

/// A resource that tenants compete for.
#[derive(Clone, Copy, Debug)]
pub(in crate::limits) enum SharedResource {
    Seat,
    Processor,
    /// A thread for a poll that is expected to be long. It has a queue of its own, so that no short poll waits for one.
    Thread,
    HostCall,
}

/// One tenant's counters at one fair queue.
#[derive(Debug, Default)]
pub(in crate::limits) struct Flow {
    pub in_use: AtomicU64,
    /// How much the tenant has been served, in the fair queue's virtual time.
    pub served: AtomicU64,
}

#[derive(Debug)]
pub(in crate::limits) struct FairQueue {
    resource: SharedResource,
    pub capacity: u64,
    /// The amount that each tenant can have even when the others have taken all capacity.
    floor: u64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    in_use: u64,
    /// Virtual time: how much the tenant that went last had been served. No tenant lags behind it, so idling earns no
    /// credit.
    clock: u64,
    last_position: u64,
    queues: BTreeMap<usize, Queue>,
}

#[derive(Debug)]
struct Queue {
    account: Arc<UsageAccount>,
    waiters: BTreeMap<u64, Waiter>,
}

#[derive(Debug)]
struct Waiter {
    width: u64,
    waker: Option<Waker>,
}

fn id(account: &Arc<UsageAccount>) -> usize {
    Arc::as_ptr(account).addr()
}

impl FairQueue {
    pub fn new(resource: SharedResource, capacity: u64, floor: u64) -> Self {
        Self { resource, capacity, floor, state: Mutex::default() }
    }

    pub fn report(&self, report: &mut MetricFamilies) {
        let name = match self.resource {
            SharedResource::Seat => "seats",
            SharedResource::Processor => "processors",
            SharedResource::Thread => "threads",
            SharedResource::HostCall => "host-calls",
        };
        let state = self.state.lock();
        let (in_use, waiting) = (state.in_use, state.queues.values().map(|queue| queue.waiters.len() as u64).sum());
        drop(state);
        for (metric, help, level) in [
            ("lodger_fair_queue_capacity", "How much there is of what tenants share", self.capacity),
            ("lodger_fair_queue_held", "How much of it they hold", in_use),
            ("lodger_fair_queue_waiting", "Requests and tasks that wait for it", waiting),
        ] {
            report.gauge(metric, help).add([("queue", name)], level as f64);
        }
    }

    /// Any free capacity admits a request of any width. Otherwise narrow requests could starve a wide one.
    fn has_room(&self, state: &State, account: &UsageAccount) -> bool {
        let own = account.flow(self.resource).in_use.load(Relaxed);
        own < account.most(self.resource) && (state.in_use < self.capacity || own < self.floor)
    }

    fn grant(&self, state: &mut State, account: &UsageAccount, width: u64) {
        let flow = account.flow(self.resource);
        flow.in_use.fetch_add(width, Relaxed);
        state.in_use += width;
        state.clock = state.clock.max(flow.served.load(Relaxed));
        flow.served.fetch_max(state.clock + width, Relaxed);
    }

    /// Admits the waiters that now fit, as after a change of limits.
    pub fn review(&self) {
        self.dispatch(&mut self.state.lock());
    }

    fn dispatch(&self, state: &mut State) {
        while let Some(id) = self.next_queue(state)
            && let Some(queue) = state.queues.get_mut(&id)
            && let Some((_, Waiter { width, waker })) = queue.waiters.pop_first()
        {
            let account = queue.account.clone();
            if queue.waiters.is_empty() {
                state.queues.remove(&id);
            }
            self.grant(state, &account, width);
            waker.into_iter().for_each(Waker::wake);
        }
    }

    fn next_queue(&self, state: &State) -> Option<usize> {
        let rank = |account: &UsageAccount| {
            let flow = account.flow(self.resource);
            (flow.in_use.load(Relaxed), flow.served.load(Relaxed))
        };
        let ready = state.queues.iter().filter(|(_, queue)| self.has_room(state, &queue.account));
        ready.min_by_key(|(_, queue)| rank(&queue.account)).map(|(id, _)| *id)
    }
}

/// A position in a queue, and once it is granted, a share of the resource. Dropping it releases either.
#[derive(Debug)]
pub struct Ticket {
    pub(in crate::limits) account: Arc<UsageAccount>,
    pub(in crate::limits) resource: SharedResource,
    pub(in crate::limits) width: u64,
    /// The position in the queue. It is absent once the ticket is known to be granted.
    position: Option<u64>,
}

impl Ticket {
    pub(in crate::limits) fn take(account: Arc<UsageAccount>, resource: SharedResource, width: u64) -> Self {
        let fair_queue = account.shares.fair_queue(resource);
        let mut state = fair_queue.state.lock();
        // A tenant that has room has no waiters, since every release admits all waiters that fit.
        let position = if fair_queue.has_room(&state, &account) {
            fair_queue.grant(&mut state, &account, width);
            None
        } else {
            account.flow(resource).served.fetch_max(state.clock, Relaxed);
            state.last_position += 1;
            let position = state.last_position;
            let new = || Queue { account: account.clone(), waiters: BTreeMap::new() };
            state
                .queues
                .entry(id(&account))
                .or_insert_with(new)
                .waiters
                .insert(position, Waiter { width, waker: None });
            Some(position)
        };
        drop(state);
        Self { account, resource, width, position }
    }

    pub(in crate::limits) fn must_wait(&self) -> bool {
        self.position.is_some()
    }

    pub(in crate::limits) fn poll_granted(&mut self, context: &Context<'_>) -> Poll<()> {
        let Some(position) = self.position else { return Poll::Ready(()) };
        let mut state = self.account.shares.fair_queue(self.resource).state.lock();
        if let Some(waiter) =
            state.queues.get_mut(&id(&self.account)).and_then(|queue| queue.waiters.get_mut(&position))
        {
            waiter.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        self.position = None;
        Poll::Ready(())
    }

    pub(in crate::limits) async fn granted(mut self) -> Self {
        poll_fn(|context| self.poll_granted(context)).await;
        self
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let fair_queue = self.account.shares.fair_queue(self.resource);
        let mut state = fair_queue.state.lock();
        if let Some(position) = self.position
            && let Some(queue) = state.queues.get_mut(&id(&self.account))
            && queue.waiters.remove(&position).is_some()
        {
            if queue.waiters.is_empty() {
                state.queues.remove(&id(&self.account));
            }
            return;
        }
        self.account.flow(self.resource).in_use.fetch_sub(self.width, Relaxed);
        state.in_use -= self.width;
        fair_queue.dispatch(&mut state);
    }
}
