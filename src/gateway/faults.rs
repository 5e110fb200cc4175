//! Makes a request fail as its tenant's fault rules say. Controllers do not come this way, so no fault touches them.

mod watch;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::Either;
use http::HeaderValue;
use tower::{Service, ServiceExt};

use self::watch::FaultyWatch;
use crate::api::MODIFIED;
use crate::cluster::fault_injector::{ActiveRule, ActiveRules, FaultTarget, InjectedFault};
use crate::cluster::settings::faults::Fault;
use crate::cluster::{Authorized, TenantProfile};
use crate::limits;
use crate::protocol::reply::{self, Response};
use crate::protocol::request::Verb;
use crate::status::{Result, Status, Subject};

const HEADER: &str = "lodger-fault";

/// Marks a response that is never sent.
#[derive(Clone, Copy)]
struct Lost;

/// Turns a lost reply into an error, on which hyper resets the stream or closes the connection.
pub(super) fn drop_if_lost(response: Result<Response>) -> Result<Response> {
    match response? {
        lost if lost.extensions().get::<Lost>().is_some() => Err(Status::unavailable("the reply was lost on purpose")),
        response => Ok(response),
    }
}

pub(super) fn inject<S>(rest: S, request: Authorized) -> impl Future<Output = Result<Response>> + Send + use<S>
where
    S: Service<Authorized, Response = Response, Error = Status, Future: Send> + Send + 'static,
{
    // A watch may meet a rule that is added later.
    let is_safe = request.cluster.faults.rules().is_empty() && request.info.verb != Verb::Watch;
    if is_safe || request.info.target.is_none() {
        Either::Left(rest.oneshot(request))
    } else {
        Either::Right(serve(rest, request).boxed())
    }
}

/// Draws a fault for a request, and logs it.
fn draw(
    tenant: &TenantProfile,
    rules: &ActiveRules,
    request: &FaultTarget,
    eligible: impl Fn(&Arc<ActiveRule>) -> bool,
) -> Option<(Arc<ActiveRule>, InjectedFault)> {
    let drawn = tenant.faults.inject(rules, request, eligible);
    drawn.inspect(|(_, fault)| {
        tracing::debug!(tenant = tenant.name, user = fault.user, verb = fault.verb, path = fault.path, "{fault}")
    })
}

async fn serve<S>(rest: S, request: Authorized) -> Result<Response>
where
    S: Service<Authorized, Response = Response, Error = Status>,
{
    let (tenant, verb) = (request.cluster.profile.clone(), request.info.verb);
    let asked = FaultTarget {
        user: request.user.name.clone(),
        verb,
        target: request.target().clone(),
        path: request.info.path.to_string(),
    };
    let (changed, rules) = (tenant.faults.changed(), Arc::clone(&tenant.faults.rules()));
    let is_upgrade = request.http.headers().contains_key(http::header::UPGRADE);
    let drawn = draw(&tenant, &rules, &asked, |active| !(is_upgrade && active.rule.fault.is_of_streams()));
    if let Some(delay) =
        drawn.as_ref().filter(|(_, own)| !own.fault.is_of_streams()).and_then(|(own, _)| own.rule.delay)
    {
        limits::give_up_seat();
        tokio::time::sleep(delay.0).await;
    }
    let subject = Subject { group: &asked.target.group, kind: &asked.target.resource, name: &asked.target.name };
    let result = match drawn.as_ref().map(|(_, injected)| (injected.fault, injected)) {
        Some((Fault::Conflict, injected)) => Err(Status::conflict(subject, format_args!("{MODIFIED}: {injected}"))),
        Some((Fault::TooManyRequests, injected)) => {
            Err(Status::too_many_requests(format_args!("Too many requests, please try again later: {injected}"))
                .retry_after(1))
        }
        Some((Fault::InternalError, injected)) => Err(Status::internal(injected)),
        _ => rest.oneshot(request).await,
    };
    let mut response = result.unwrap_or_else(|status| reply::failure(&status));
    if let Some((_, injected)) = &drawn {
        response.headers_mut().extend(
            HeaderValue::try_from(injected.to_string()).map(|own| (http::HeaderName::from_static(HEADER), own)),
        );
        if injected.fault == Fault::LostReply {
            response.extensions_mut().insert(Lost);
        }
    }
    if verb != Verb::Watch || response.status() != http::StatusCode::OK {
        return Ok(response);
    }
    Ok(FaultyWatch::new(tenant, asked, rules, changed).wrap(response, drawn))
}
