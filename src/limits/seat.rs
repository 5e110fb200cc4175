//! Gives each request its seats. While it waits for them, or calls one of the tenant's own servers, the request counts
//! against the tenant's queue instead.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::account::Gauge;
use super::account::fair_queue::SharedResource;
use super::{Ticket, UsageAccount, UsageReservation};
use crate::memory::{KIB, MemoryCharge, Need};
use crate::status::Result;

const BYTES_PER_SEAT: u64 = 64 << 10;
/// A quarter of the request timeout, as in kube-apiserver.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// The memory of a request beside its head and body.
const REQUEST_BYTES: u64 = 16 * KIB;
/// So many small requests may wait without being charged, which spares most requests the cost of a charge.
const UNCHARGED_REQUESTS: u64 = 64;
/// After this, a controller's task no longer holds one of the workers that tenants share.
const LONGEST_WORKER_TURN: Duration = Duration::from_millis(50);

tokio::task_local! {
    static SEAT: RefCell<SeatState>;
}

enum SeatState {
    Seated(Ticket),
    CallingOut {
        _reservation: UsageReservation,
    },
    /// The task is a controller's, with one of its workers or with none.
    Working(Option<OwnedSemaphorePermit>),
}

/// A request that has been let into the queue.
pub struct Waiting(UsageReservation, MemoryCharge);

impl UsageAccount {
    /// Admits a request to the queue. Reads may use twice the limit, so that a webhook can still read while the writes
    /// that wait for it have filled the queue.
    pub fn enqueue(self: &Arc<Self>, most_bytes: u64, is_read: bool) -> Result<Waiting> {
        if self.is_reply_backlog_critical() {
            return Err(self.backed_up());
        }
        let places = self.bounds().queued_requests;
        let reservation = self.reserve_within(Gauge::Queue, width(most_bytes), places << u8::from(is_read));
        let place = reservation.ok_or_else(|| self.refusal("the tenant's queue is full", "queuedRequests", places))?;
        if most_bytes <= REQUEST_BYTES && self.level(Gauge::Queue) <= UNCHARGED_REQUESTS {
            return Ok(Waiting(place, MemoryCharge::default()));
        }
        Ok(Waiting(place, self.reserve_now(Need::Buffers, REQUEST_BYTES + most_bytes)?))
    }
}

fn width(bytes: u64) -> u64 {
    1 + bytes / BYTES_PER_SEAT
}

impl Waiting {
    /// Waits for seats for a request that has turned out to be of this size, and serves it while holding them.
    pub async fn serve<F: Future>(self, bytes: u64, start: impl FnOnce() -> F) -> Result<F::Output> {
        let Self(place, mut memory) = self;
        memory.resize(REQUEST_BYTES + bytes);
        let account = &place.account;
        let mut ticket = Ticket::take(account.clone(), SharedResource::Seat, width(bytes).min(place.amount));
        if ticket.must_wait() {
            let refusal = |_| account.refusal("no seat became free in time", "requests", account.bounds().requests);
            ticket = Box::pin(tokio::time::timeout(LONGEST_WAIT, ticket.granted())).await.map_err(refusal)?;
        }
        account.count_served();
        drop(place);
        if ticket.width > 2 {
            super::expect_long_work().await;
        }
        Ok(SEAT.scope(RefCell::new(SeatState::Seated(ticket)), start()).await)
    }
}

/// Runs a controller's task, which gives its worker back early if it calls one of the tenant's servers or takes long.
pub async fn as_worker<F: Future>(worker: OwnedSemaphorePermit, work: F) -> F::Output {
    let working = async {
        let mut work = std::pin::pin!(work);
        if let Ok(done) = tokio::time::timeout(LONGEST_WORKER_TURN, &mut work).await {
            return done;
        }
        give_up_seat();
        work.await
    };
    SEAT.scope(RefCell::new(SeatState::Working(Some(worker))), working).await
}

/// Releases the seats of this task's request, or its worker. It is about to wait for a server that may itself need a
/// seat to answer, or may never answer.
pub fn give_up_seat() {
    let _ = SEAT.try_with(|state| {
        let mut state = state.borrow_mut();
        match &mut *state {
            SeatState::Seated(ticket) => {
                *state = SeatState::CallingOut { _reservation: ticket.account.reserve(Gauge::Queue, ticket.width) };
            }
            SeatState::Working(worker) => *worker = None,
            SeatState::CallingOut { .. } => {}
        }
    });
}
