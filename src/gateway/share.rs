//! Gives a request its tenant's share of the server: a place in the queue, its body, a seat, and room for its reply.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::header::UPGRADE;
use http::{Method, StatusCode};
use http_body::Body as _;
use http_body_util::{BodyExt, Either};
use tokio::time::{Instant, timeout_at};
use tower::{Service, ServiceExt};

use super::identity::Identified;
use super::state::ConnectionState;
use super::{deadline, stall};
use crate::limits::{self, CpuCharge, UsageAccount, UsageReservation};
use crate::protocol::body::{self, MAX_BODY_BYTES};
use crate::protocol::reply::{self, Body, Response};
use crate::protocol::request::Verb;
use crate::status::{Result, Status};

/// A request's line and headers.
pub const MAX_HEAD_BYTES: u32 = 128 << 10;
/// For a request that has no deadline of its own.
const BODY_TIME: Duration = Duration::from_secs(60);
/// A reply up to this size costs no more than its stream does, and is not counted.
const SMALL_REPLY_BYTES: usize = 4 << 10;
/// A read of more than this is refused while the tenant's other replies lie unread.
const LARGE_REPLY_BYTES: u64 = 64 << 10;
/// What a stream keeps of each byte of its query: a selector, parsed.
const QUERY_EXPANSION: usize = 32;

pub(super) async fn serve<S>(inner: S, state: Arc<ConnectionState>, mut identified: Identified) -> Result<Response>
where
    S: Service<Identified, Response = Response, Error = Status>,
{
    // Knowing its host name must not be enough to use up a tenant's connections.
    if identified.is_from_a_stranger() {
        return inner.oneshot(identified).await;
    }
    let account = identified.cluster.account.clone();
    state.claim(&account)?;
    state.set_credential(&identified.pass);
    let shift = CpuCharge::begin(&account).await;
    let (info, http) = (&identified.request.info, &identified.request.http);
    let (verb, has_deadline, is_read) = (info.verb, info.deadline.is_some(), http.method() == Method::GET);
    let is_brief = verb == Verb::Get && info.target.as_ref().is_some_and(|target| target.subresource.is_empty());
    if verb == Verb::Watch && account.is_backed_up() {
        return Err(account.backed_up());
    }
    let watch = (!has_deadline || http.headers().contains_key(UPGRADE)).then(|| account.open_watch()).transpose()?;
    let query_bytes = http.uri().query().map_or(0, str::len);
    let headers = http.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    let head_bytes = (http.uri().path().len() + query_bytes + headers.sum::<usize>()) as u64;
    // In HTTP/1.1, hyper lets through whatever its last read happened to complete.
    if head_bytes > u64::from(MAX_HEAD_BYTES) {
        return Err(Status::new(431, "", format_args!("the request's headers are longer than {MAX_HEAD_BYTES} bytes")));
    }
    let announced = http.body().size_hint().upper().unwrap_or(u64::MAX).min(MAX_BODY_BYTES as u64);
    let waiting = account.enqueue(head_bytes + announced, is_read)?;
    // Before the wait for a seat: unread bodies would fill their connection's window, and stall the seated requests.
    let body_bytes = if announced > 0 { receive_body(&mut identified).await? } else { 0 };
    if !is_brief || state.sole_owner().is_none() {
        limits::own_task().await;
    }
    let serving = || async {
        if !has_deadline && verb != Verb::Watch {
            limits::give_up_seat();
        }
        (account.is_backed_up(), inner.oneshot(identified).await)
    };
    let (was_backed_up, response) = waiting.serve(head_bytes + body_bytes, serving).await?;
    let response = response?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        state.keep_until_closed(watch);
        return Ok(response);
    }
    if was_backed_up && is_read && response.body().size_hint().exact().is_none_or(|size| size > LARGE_REPLY_BYTES) {
        return Err(account.backed_up());
    }
    Ok(response.map(|body| match body {
        Either::Left(whole) => reply::full(counted(&account, whole.into_inner().unwrap_or_default())),
        streamed => {
            let held = (watch, account.hold_for_reply(query_bytes * QUERY_EXPANSION), shift);
            let body = counted_stream(account, streamed, held);
            if matches!(verb, Verb::Watch | Verb::List | Verb::DeleteCollection) { stall::watched(body) } else { body }
        }
    }))
}

async fn receive_body(identified: &mut Identified) -> Result<u64> {
    let deadline = identified.request.info.deadline.unwrap_or_else(|| Instant::now() + BODY_TIME);
    let received = timeout_at(deadline, body::receive(&mut identified.request.http)).await;
    let http = &identified.request.http;
    received.map_err(|_| deadline::timed_out(&identified.cluster, http.method(), http.uri()))
}

/// Bytes that count against a tenant until the connection has written them and lets them go.
struct Counted {
    bytes: Bytes,
    _memory: UsageReservation,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn counted(account: &Arc<UsageAccount>, bytes: Bytes) -> Bytes {
    if bytes.len() <= SMALL_REPLY_BYTES { bytes } else { always_counted(account, bytes) }
}

fn always_counted(account: &Arc<UsageAccount>, bytes: Bytes) -> Bytes {
    Bytes::from_owner(Counted { _memory: account.hold_for_reply(bytes.len()), bytes })
}

fn counted_stream(account: Arc<UsageAccount>, body: Body, held: impl Send + 'static) -> Body {
    let state = (account, body.into_data_stream(), held);
    reply::streamed(futures::stream::unfold(state, async |(account, mut chunks, held)| {
        account.until_not_choked().await;
        let chunk = chunks.by_ref().map_ok(|chunk| always_counted(&account, chunk)).next().await?;
        Some((chunk, (account, chunks, held)))
    }))
}
