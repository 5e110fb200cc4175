//! The stack's outermost step. It makes sure that every request gets a response, and that its audit trail is ended.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use http::StatusCode;
use http_body_util::{BodyExt, Either};
use tower::{Service, ServiceExt};

use super::pretty::Indent;
use super::state::ConnectionState;
use crate::audit::{AuditTrail, Auditor};
use crate::protocol::reply::{self, Response};
use crate::status::{Result, Status};
use crate::telemetry::RequestContext;

/// Turns an error into a `Status` response. A panic fails only its own request.
pub async fn answer<S, B>(
    rest: S,
    auditor: Option<Arc<Auditor>>,
    state: Arc<ConnectionState>,
    mut request: http::Request<B>,
) -> Result<Response>
where
    S: Service<http::Request<B>, Response = Response, Error = Status>,
{
    let trail = auditor.and_then(|auditor| RequestContext::with(|call| AuditTrail::begin(auditor, call, &request)));
    if let Some(trail) = &trail {
        request.extensions_mut().insert(trail.clone());
    }
    let indent = Indent::of(&request);
    let result = AssertUnwindSafe(rest.oneshot(request)).catch_unwind().await.unwrap_or_else(|_| {
        trail.iter().for_each(AuditTrail::panicked);
        Err(Status::internal("the request caused a panic; see the server's log"))
    });
    let response = indent.apply(result.unwrap_or_else(|status| reply::failure(&status)));
    let Some(trail) = trail else { return Ok(response) };
    trail.answered(&response);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        state.keep_until_closed(trail);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::Audit;
    use crate::gateway::state::AnonymousPool;
    use crate::limits::Shares;

    #[tokio::test]
    async fn a_panic_before_or_after_the_first_wait_is_a_500_and_an_event() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let auditor = Audit { path: Some(file.path().into()), ..Audit::default() }.start().unwrap().unwrap();
        let state = AnonymousPool::new(Shares::for_test(&Default::default()).anonymous_account())
            .admit(([127, 0, 0, 1], 1).into());
        for at_once in [true, false] {
            let rest = tower::service_fn(|_| {
                assert!(!at_once, "on purpose");
                tokio::task::yield_now().map(|()| -> Result<Response> { panic!("on purpose") })
            });
            let answering = answer(rest, Some(auditor.clone()), state.clone(), http::Request::new(()));
            let call = RequestContext::new(&Default::default(), state.address().ip(), Vec::new(), None);
            assert_eq!(call.during(answering).await.unwrap().status(), 500);
        }
        auditor.flush();
        assert_eq!(std::fs::read_to_string(file.path()).unwrap().matches(r#""stage":"Panic""#).count(), 2);
    }
}
