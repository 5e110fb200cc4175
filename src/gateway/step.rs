//! A tower layer made of a plain function, which turns a request into the next layer's or answers it.

use std::future::{Ready, ready};
use std::task::{Context, Poll};

use futures::future::Either;
use tower::{Layer, Service};

use crate::protocol::reply::Response;
use crate::status::{Result, Status};

/// Why a request goes no further.
pub enum Stop {
    Answered(Box<Response>),
    Refused(Status),
}

impl From<Status> for Stop {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

pub struct StepLayer<F>(pub F);

impl<F: Clone, S> Layer<S> for StepLayer<F> {
    type Service = Step<F, S>;

    fn layer(&self, inner: S) -> Step<F, S> {
        Step { step: self.0.clone(), inner }
    }
}

#[derive(Clone)]
pub struct Step<F, S> {
    step: F,
    inner: S,
}

impl<F, S, Request, Next> Service<Request> for Step<F, S>
where
    F: Fn(Request) -> Result<Next, Stop>,
    S: Service<Next, Response = Response, Error = Status>,
{
    type Response = Response;
    type Error = Status;
    type Future = Either<S::Future, Ready<Result<Response>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        match (self.step)(request) {
            Ok(next) => Either::Left(self.inner.call(next)),
            Err(Stop::Answered(response)) => Either::Right(ready(Ok(*response))),
            Err(Stop::Refused(status)) => Either::Right(ready(Err(status))),
        }
    }
}

/// A tower layer made of an asynchronous function, which is given the rest of the stack to call.
pub struct AroundLayer<F>(pub F);

impl<F: Clone, S> Layer<S> for AroundLayer<F> {
    type Service = Around<F, S>;

    fn layer(&self, inner: S) -> Around<F, S> {
        Around { around: self.0.clone(), inner }
    }
}

#[derive(Clone)]
pub struct Around<F, S> {
    around: F,
    inner: S,
}

impl<F, S: Clone, Request, Serving> Service<Request> for Around<F, S>
where
    F: Fn(S, Request) -> Serving,
    Serving: Future<Output = Result<Response>>,
{
    type Response = Response;
    type Error = Status;
    type Future = Serving;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Serving {
        (self.around)(self.inner.clone(), request)
    }
}
