//! Ends an ordinary request that takes too long. The deadline covers the time until the reply's head, so it never
//! touches an upgraded connection; long-running requests have none.

use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Method, Uri};
use tower::{Layer, Service};

use super::identity::Identified;
use crate::cluster::Cluster;
use crate::protocol::reply::Response;
use crate::status::{Result, Status};

pub struct DeadlineLayer;

impl<S> Layer<S> for DeadlineLayer {
    type Service = Deadline<S>;

    fn layer(&self, inner: S) -> Deadline<S> {
        Deadline(inner)
    }
}

#[derive(Clone)]
pub struct Deadline<S>(S);

impl<S> Service<Identified> for Deadline<S>
where
    S: Service<Identified, Response = Response, Error = Status, Future: Send + 'static>,
{
    type Response = Response;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, identified: Identified) -> Self::Future {
        let Some(deadline) = identified.request.info.deadline else { return self.0.call(identified).boxed() };
        let (cluster, http) = (identified.cluster.clone(), &identified.request.http);
        let (method, uri) = (http.method().clone(), http.uri().clone());
        tokio::time::timeout_at(deadline, self.0.call(identified))
            .map(move |result| result.unwrap_or_else(|_| Err(timed_out(&cluster, &method, &uri))))
            .boxed()
    }
}

pub fn timed_out(cluster: &Cluster, method: &Method, uri: &Uri) -> Status {
    tracing::warn!(tenant = cluster.name, %method, path = super::observer::before_proxy(uri.path()), "a request timed out");
    Status::timeout("request did not complete within the allotted timeout")
}
