//! Closes a watch or a large list whose client has stopped reading.
//!
//! hyper asks a body for more only when the client has room, so a stalled body never runs and cannot end itself.
//! Instead it notes when it last handed over a chunk, and the task that carries it gives up: an HTTP/2 stream's task,
//! which resets that stream alone, or an HTTP/1.1 connection's.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, ready};
use std::time::Duration;

use futures::StreamExt;
use http_body_util::BodyExt;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::api::STALL_TIME;
use crate::limits::current_account;
use crate::protocol::reply::{self, Body};

/// Replaces [`STALL_TIME`] while the tenant's unread responses are at their memory limit.
const BRIEF_STALL: Duration = Duration::from_secs(2);

tokio::task_local! {
    /// When this task's watch handed over a chunk, if it has not been asked for another since.
    static HANDED_OVER: Cell<Option<Instant>>;
}

/// Makes a body subject to [`unless_stalled`].
pub fn watched(body: Body) -> Body {
    let mut chunks = body.into_data_stream();
    reply::streamed(futures::stream::poll_fn(move |context| {
        let polled = chunks.poll_next_unpin(context);
        let _ = HANDED_OVER.try_with(|since| since.set(matches!(polled, Poll::Ready(Some(_))).then(Instant::now)));
        polled
    }))
}

/// Runs `serving` to its end, or drops it once a [`watched`] body in it has stalled.
pub fn unless_stalled<F: Future>(serving: F) -> impl Future<Output = Option<F::Output>> {
    HANDED_OVER.scope(Cell::new(None), async move {
        let (mut serving, mut timer) = (pin!(serving), None::<Pin<Box<Sleep>>>);
        poll_fn(|context| {
            if let Poll::Ready(output) = serving.as_mut().poll(context) {
                return Poll::Ready(Some(output));
            }
            let Some(since) = HANDED_OVER.with(Cell::get) else { return Poll::Pending };
            loop {
                let (now, is_short_of_room) =
                    (Instant::now(), || current_account().is_some_and(|own| own.is_backed_up()));
                if now >= since + STALL_TIME || (now >= since + BRIEF_STALL && is_short_of_room()) {
                    tracing::debug!("closing a reply whose client has stopped reading");
                    return Poll::Ready(None);
                }
                let next_check = (now + BRIEF_STALL).min(since + STALL_TIME);
                let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(next_check)));
                timer.as_mut().reset(next_check);
                ready!(timer.as_mut().poll(context));
            }
        })
        .await
    })
}
