//! Applies a tenant's limits to a request: queues it, reads its body, waits for a seat, and charges the memory of its
//! response.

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

/// The limit on a request's line and headers.
pub const MAX_HEAD_BYTES: u32 = 128 << 10;
/// How long reading the body may take, for a request that has no deadline of its own.
const BODY_TIME: Duration = Duration::from_secs(60);
/// A reply up to this size costs no more than its stream does, and is not counted.
const SMALL_REPLY_BYTES: usize = 4 << 10;
/// A read with a larger response is refused while the tenant's clients leave too many responses unread.
const LARGE_REPLY_BYTES: u64 = 64 << 10;
/// The bytes of memory that a stream keeps for each byte of its query, in the form of parsed selectors.
const QUERY_EXPANSION: usize = 32;

pub(super) async fn serve<S>(inner: S, state: Arc<ConnectionState>, mut identified: Identified) -> Result<Response>
where
    S: Service<Identified, Response = Response, Error = Status>,
{
    // Knowing a tenant's host name must not be enough to use up its connections.
    if identified.is_unprivileged_anonymous() {
        return inner.oneshot(identified).await;
    }
    let account = identified.cluster.account.clone();
    state.claim(&account)?;
    state.set_credential(&identified.guard);
    let cpu_charge = CpuCharge::begin(&account).await;
    let (info, http) = (&identified.request.info, &identified.request.http);
    let (verb, has_deadline, is_read) = (info.verb, info.deadline.is_some(), http.method() == Method::GET);
    let is_brief = verb == Verb::Get && info.target.as_ref().is_some_and(|target| target.subresource.is_empty());
    if verb == Verb::Watch && account.is_backed_up() {
        return Err(account.backed_up());
    }
    let watch = (!has_deadline || http.headers().contains_key(UPGRADE)).then(|| account.open_watch()).transpose()?;
    // A long list refers to its objects weakly, so their tenant must stay loaded until it has been sent.
    let loaded = (verb == Verb::List).then(|| identified.cluster.clone());
    let query_bytes = http.uri().query().map_or(0, str::len);
    let headers = http.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
    let head_bytes = (http.uri().path().len() + query_bytes + headers.sum::<usize>()) as u64;
    // hyper's own limit is not exact for HTTP/1.1: it accepts any head that its last read completed.
    if head_bytes > u64::from(MAX_HEAD_BYTES) {
        return Err(Status::new(431, "", format_args!("the request's headers are longer than {MAX_HEAD_BYTES} bytes")));
    }
    let announced = http.body().size_hint().upper().unwrap_or(u64::MAX).min(MAX_BODY_BYTES as u64);
    let waiting = account.enqueue(head_bytes + announced, is_read)?;
    // The body is read before the wait for a seat. Unread bodies would fill their connection's flow-control window, and
    // stall the requests that have seats.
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
            let selectors = query_bytes * QUERY_EXPANSION;
            let guards = (watch, loaded, account.hold_for_stream(selectors, selectors), cpu_charge);
            let body = counted_stream(account, streamed, guards);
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

/// Bytes that are charged to a tenant until the connection has written and dropped them.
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

fn counted_stream(account: Arc<UsageAccount>, body: Body, guards: impl Send + 'static) -> Body {
    let state = (account, body.into_data_stream(), guards);
    reply::streamed(futures::stream::unfold(state, async |(account, mut chunks, guards)| {
        account.wait_for_reply_backlog().await;
        let chunk = chunks.by_ref().map_ok(|chunk| always_counted(&account, chunk)).next().await?;
        Some((chunk, (account, chunks, guards)))
    }))
}
