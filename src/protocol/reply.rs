//! HTTP responses.

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WARNING};
use http::{HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full, StreamBody};

use super::key_order;
use crate::status::Status;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, BoxError>>;
pub type Response = http::Response<Body>;

pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain; charset=utf-8";

/// Warnings past this many bytes are dropped, as proxies limit the size of headers.
const MAX_WARNING_BYTES: usize = 4096;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Either::Left(Full::new(bytes.into()))
}

pub fn streamed(chunks: impl Stream<Item = Result<Bytes, BoxError>> + Send + 'static) -> Body {
    Either::Right(StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))).boxed_unsync())
}

pub fn with_body(code: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, const { HeaderValue::from_static("no-cache, private") });
    response
}

pub fn ok(content_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    with_body(StatusCode::OK, content_type, full(bytes))
}

/// The one place where an error becomes a response. Clients read JSON errors whatever they asked for.
pub fn failure(status: &Status) -> Response {
    let code = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response = with_body(code, JSON, full(key_order::line(&status.to_value())));
    if let Some(seconds) = status.details.as_ref().and_then(|details| details.retry_after_seconds) {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

pub fn add_warnings(response: &mut Response, warnings: &[String]) {
    let mut room = MAX_WARNING_BYTES;
    for (at, warning) in warnings.iter().enumerate() {
        if warnings[..at].contains(warning) {
            continue;
        }
        let text = warning[..warning.floor_char_boundary(room)].replace(char::is_control, " ");
        room -= text.len();
        let quoted = format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        if let Ok(value) = HeaderValue::from_bytes(quoted.as_bytes()) {
            response.headers_mut().append(WARNING, value);
        }
        if text.len() < warning.len() && room < 4 {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_stays_one_quoted_text() {
        let mut response = ok(JSON, "");
        let warning = "a \"b\\\"\r\nSet-Cookie: c".to_owned();
        add_warnings(&mut response, &[warning.clone(), warning]);
        let sent: Vec<_> = response.headers().get_all(WARNING).iter().collect();
        assert_eq!(sent, [r#"299 - "a \"b\\\"  Set-Cookie: c""#]);
    }
}
