//! The outermost step. Whatever happens to a request, it gets a reply with an `Audit-Id`, and its audit trail is ended.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Either};
use tower::{Service, ServiceExt};
use uuid::Uuid;

use super::link::Link;
use crate::api::reply::{self, Response};
use crate::audit::{Auditor, Trail};
use crate::status::{Result, Status};

const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
const MAX_ID_BYTES: usize = 128;

/// An error becomes its `Status`, and a panic costs one request.
pub async fn answer<S, B>(
    rest: S,
    auditor: Option<Arc<Auditor>>,
    link: Arc<Link>,
    mut request: http::Request<B>,
) -> Result<Response>
where
    S: Service<http::Request<B>, Response = Response, Error = Status>,
{
    let is_usable = |id: &&HeaderValue| id.to_str().is_ok_and(|id| (1..=MAX_ID_BYTES).contains(&id.len()));
    let id = request.headers().get(AUDIT_ID).filter(is_usable).cloned().unwrap_or_else(new_id);
    let trail =
        auditor.map(|auditor| Trail::begin(auditor, id.to_str().unwrap_or_default(), link.address.ip(), &request));
    if let Some(trail) = &trail {
        request.extensions_mut().insert(trail.clone());
    }
    let result = AssertUnwindSafe(rest.oneshot(request)).catch_unwind().await.unwrap_or_else(|_| {
        trail.iter().for_each(Trail::panicked);
        Err(Status::internal("the request caused a panic; see the server's log"))
    });
    let mut response = result.unwrap_or_else(|status| reply::failure(&status));
    response.headers_mut().insert(AUDIT_ID, id);
    let Some(trail) = trail else { return Ok(response) };
    trail.answered(&response);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        link.keep_until_closed(trail);
        return Ok(response);
    }
    Ok(response.map(|body| match body {
        Either::Right(stream) => {
            let keep_trail = move |error| {
                let _ = &trail;
                error
            };
            Either::Right(stream.map_err(keep_trail).boxed_unsync())
        }
        whole => whole,
    }))
}

fn new_id() -> HeaderValue {
    let mut text = Uuid::encode_buffer();
    HeaderValue::from_str(Uuid::new_v4().hyphenated().encode_lower(&mut text)).unwrap_or(HeaderValue::from_static(""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::Audit;
    use crate::gateway::link::Lobby;
    use crate::limits::Shares;

    #[tokio::test]
    async fn a_panic_before_or_after_the_first_wait_is_a_500_and_an_event() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let auditor = Audit { path: Some(file.path().into()), ..Audit::default() }.start().unwrap().unwrap();
        let link = Lobby::new(Shares::new(&Default::default()).strangers()).admit(([127, 0, 0, 1], 1).into());
        for at_once in [true, false] {
            let rest = tower::service_fn(|_| {
                assert!(!at_once, "on purpose");
                tokio::task::yield_now().map(|()| -> Result<Response> { panic!("on purpose") })
            });
            let response = answer(rest, Some(auditor.clone()), link.clone(), http::Request::new(())).await.unwrap();
            assert_eq!(response.status(), 500);
        }
        auditor.flush();
        assert_eq!(std::fs::read_to_string(file.path()).unwrap().matches(r#""stage":"Panic""#).count(), 2);
    }
}
