//! Among replicas, the step before all others: a request is served here only if its tenant is here.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::header::{AUTHORIZATION, CONNECTION};
use http::{HeaderValue, Request, StatusCode, Version};
use hyper::body::Incoming;
use tower::{Service, ServiceExt};
use uuid::Uuid;

use super::Gateway;
use super::forward::{self, Caller, Routed};
use super::link::Link;
use crate::api::reply::{self, Response};
use crate::status::{Result, Status};
use crate::telemetry::Call;

/// Serves one connection.
#[derive(Clone)]
pub struct Routing {
    pub gateway: Arc<Gateway>,
    /// Absent on another replica's connection, where each request says.
    pub caller: Option<Arc<Caller>>,
    pub link: Arc<Link>,
}

impl Service<Request<Incoming>> for Routing {
    type Response = Response;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let Self { gateway, caller, link } = self.clone();
        Box::pin(async move {
            let is_clients_http1 = caller.is_some() && request.version() < Version::HTTP_2;
            let answer = match caller {
                Some(caller) => gateway.answer_among_replicas(&caller, link, request).await,
                None => gateway.answer_replica(&link, request).await,
            };
            let mut response = answer.unwrap_or_else(|status| reply::failure(&status));
            // A client that kept the connection could send a request just as this replica closes it.
            if is_clients_http1 && gateway.may_stop_after(&response) {
                response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
            }
            Ok(response)
        })
    }
}

impl Gateway {
    /// A watch or a log lasts for long, and may well end because this replica stops.
    fn may_stop_after(&self, response: &Response) -> bool {
        response.headers().contains_key("x-accel-buffering")
            || self.registry.replicas().is_some_and(|own| !own.is_ready())
    }

    pub(super) async fn answer_among_replicas(
        &self,
        caller: &Caller,
        link: Arc<Link>,
        request: Request<Incoming>,
    ) -> Result<Response> {
        let tenant = self.tenant_of(caller, &request).await?;
        let has_credential = caller.encoded_certificate().is_some() || request.headers().contains_key(AUTHORIZATION);
        let routed = match tenant {
            Some(tenant) => forward::route(&self.registry, tenant, caller, request, &self.stopping).await?,
            None if is_readiness_probe(&request) && !self.registry.replicas().is_some_and(|own| own.is_ready()) => {
                return Err(Status::unavailable("this replica is stopping, or has no lease from etcd"));
            }
            None => Routed::Here(Box::new(request), None),
        };
        match routed {
            Routed::Answered(response) => {
                Call::with(Call::note_passed_on);
                let is_proven = response.status() != StatusCode::UNAUTHORIZED && !response.status().is_server_error();
                if let Some(cluster) = tenant
                    .filter(|_| has_credential && is_proven && caller.hops == 0)
                    .and_then(|uid| self.registry.by_uid(uid))
                {
                    link.adopt(&cluster.account);
                }
                Ok(*response)
            }
            Routed::Here(request, _staying) => {
                let peer = Arc::new(self.authenticator.peer_of(caller));
                super::stack(self.authenticator.clone(), self.auditor.clone(), peer, link).oneshot(*request).await
            }
        }
    }

    /// A key or a name that is not known may be of a tenant that another replica has just made.
    async fn tenant_of(&self, caller: &Caller, request: &Request<Incoming>) -> Result<Option<Uuid>> {
        let Some(claim) = self.authenticator.claim(caller, request) else { return Ok(None) };
        if let Some(tenant) = claim.tenant(&self.registry) {
            return Ok(Some(tenant));
        }
        self.registry.catch_up().await?;
        Ok(claim.tenant(&self.registry))
    }
}

fn is_readiness_probe(request: &Request<Incoming>) -> bool {
    request.uri().path().starts_with("/readyz")
}
