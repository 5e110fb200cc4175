//! The front door: TLS, connections, and the steps that every request passes on its way to a tenant's API.

mod authentication;
mod connection;
mod deadline;
mod identity;
mod impersonation;
mod stall;
mod step;
mod tls;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use hyper::body::Incoming;
use tower::{Service, ServiceBuilder};

use self::authentication::AuthenticationLayer;
pub use self::connection::Gateway;
use self::deadline::DeadlineLayer;
use self::identity::{Authenticator, Identified, Peer};
use self::step::StepLayer;
pub use self::tls::server_config;
use crate::api::reply::{self, Response};
use crate::api::request::RequestInfo;
use crate::api::{self, Authorized};
use crate::status::{Result, Status};

struct Parsed {
    info: RequestInfo,
    http: http::Request<Incoming>,
}

/// The way of a request, from the outside in. Each step takes the type that the one before it gives, and may answer
/// instead of passing it on.
fn stack(
    authenticator: Arc<Authenticator>,
    peer: Arc<Peer>,
) -> impl Service<http::Request<Incoming>, Response = Response, Error = Status, Future: Send> + Clone + Send {
    ServiceBuilder::new()
        .map_future(answer_whatever_happens)
        .layer(StepLayer(|http: http::Request<Incoming>| {
            Ok(Parsed { info: RequestInfo::parse(http.method(), http.uri())?, http })
        }))
        .layer(AuthenticationLayer(authenticator, peer))
        // After authentication, so that a timeout is logged with its tenant; before authorization, as upstream has it.
        .layer(DeadlineLayer)
        .layer(StepLayer(|request| Ok(impersonation::apply(request)?)))
        .layer(StepLayer(|Identified { cluster, user, pass, request }| {
            Ok(Authorized::check(cluster, user, pass, request.info, request.http)?)
        }))
        .service_fn(api::serve)
}

/// An error becomes its `Status`, and a panic costs one request.
fn answer_whatever_happens(serving: impl Future<Output = Result<Response>>) -> impl Future<Output = Result<Response>> {
    AssertUnwindSafe(serving)
        .catch_unwind()
        .unwrap_or_else(|_| Err(Status::internal("the request caused a panic; see the server's log")))
        .map(|result| Ok(result.unwrap_or_else(|status| reply::failure(&status))))
}
