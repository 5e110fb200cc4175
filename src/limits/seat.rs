//! Gives each request its seats. While it waits for them, or calls one of the tenant's own servers, the request counts
//! against the tenant's queue instead.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use super::account::Gauge;
use super::account::fair_queue::SharedResource;
use super::{Ticket, UsageAccount, UsageReservation};
use crate::status::Result;

const BYTES_PER_SEAT: u64 = 64 << 10;
/// A quarter of the request timeout, as in kube-apiserver.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

tokio::task_local! {
    static SEAT: RefCell<SeatState>;
}

enum SeatState {
    Seated(Ticket),
    CallingOut { _reservation: UsageReservation },
}

/// A request that has been let into the queue.
pub struct Waiting(UsageReservation);

impl UsageAccount {
    /// Admits a request to the queue. Reads may use twice the limit, so that a webhook can still read while the writes
    /// that wait for it have filled the queue.
    pub fn enqueue(self: &Arc<Self>, most_bytes: u64, is_read: bool) -> Result<Waiting> {
        if self.is_reply_backlog_critical() {
            return Err(self.backed_up());
        }
        let places = self.bounds().queued_requests;
        let reservation = self.reserve_within(Gauge::Queue, width(most_bytes), places << u8::from(is_read));
        reservation.map(Waiting).ok_or_else(|| self.refusal("the tenant's queue is full", "queuedRequests", places))
    }
}

fn width(bytes: u64) -> u64 {
    1 + bytes / BYTES_PER_SEAT
}

impl Waiting {
    /// Waits for seats for a request that has turned out to be of this size, and serves it while holding them.
    pub async fn serve<F: Future>(self, bytes: u64, start: impl FnOnce() -> F) -> Result<F::Output> {
        let account = &self.0.account;
        let mut ticket = Ticket::take(account.clone(), SharedResource::Seat, width(bytes).min(self.0.amount));
        if ticket.must_wait() {
            let refusal = |_| account.refusal("no seat became free in time", "requests", account.bounds().requests);
            ticket = Box::pin(tokio::time::timeout(LONGEST_WAIT, ticket.granted())).await.map_err(refusal)?;
        }
        account.count_served();
        drop(self);
        if ticket.width > 2 {
            super::expect_long_work().await;
        }
        Ok(SEAT.scope(RefCell::new(SeatState::Seated(ticket)), start()).await)
    }
}

/// Releases the seats of this task's request, if any. It is about to wait for a server that may itself need a seat to
/// answer.
pub fn give_up_seat() {
    let _ = SEAT.try_with(|state| {
        let mut state = state.borrow_mut();
        if let SeatState::Seated(ticket) = &*state {
            *state = SeatState::CallingOut { _reservation: ticket.account.reserve(Gauge::Queue, ticket.width) };
        }
    });
}
