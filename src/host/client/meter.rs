//! Counts and traces a call to the host, however it ends.

use std::time::Instant;

use http::{Method, Request, StatusCode};

use crate::telemetry::{HostCalls, Span};

pub struct CallMeter<'a> {
    calls: &'a HostCalls,
    method: Method,
    began: Instant,
    span: Option<Span>,
    /// Absent until the host answers.
    pub code: Option<StatusCode>,
}

impl<'a> CallMeter<'a> {
    pub fn begin<B>(calls: &'a HostCalls, request: &mut Request<B>) -> Self {
        let span = crate::telemetry::outgoing_span();
        span.iter().for_each(|span| span.context.mark(request.headers_mut()));
        Self { calls, method: request.method().clone(), began: Instant::now(), span, code: None }
    }
}

impl Drop for CallMeter<'_> {
    fn drop(&mut self) {
        self.calls.add(&self.method, self.code, self.began.elapsed());
        if let Some(span) = self.span.take() {
            let code = self.code.map(|code| code.as_u16());
            let attributes = vec![("http.response.status_code", code.into())];
            span.end(format!("host {:.16}", self.method.as_str()), attributes, code.is_none_or(|code| code >= 400));
        }
    }
}
