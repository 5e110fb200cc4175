//! Reads and parses request bodies.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, EXPECT};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;

use super::media::{Format, PROTOBUF, YAML};
use crate::schema::decode::{self, Document};
use crate::schema::protobuf;
use crate::status::{Result, Status};

pub const MAX_BODY_BYTES: usize = 3 << 20;

/// How long a refused body is read and thrown away. Closing at once would reset the connection under a client that is
/// still sending, which would never see the 413.
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// Takes the request's body, and leaves its head.
pub async fn read(request: http::Request<Incoming>) -> Result<(http::request::Parts, Bytes)> {
    let (head, mut body) = request.into_parts();
    let announced_too_much = body.size_hint().lower() > MAX_BODY_BYTES as u64;
    if !announced_too_much {
        match Limited::new(&mut body, MAX_BODY_BYTES).collect().await {
            Ok(collected) => return Ok((head, collected.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => {}
            Err(error) => {
                return Err(Status::bad_request(format_args!("the request's body could not be read: {error}")));
            }
        }
    }
    if !(announced_too_much && head.headers.contains_key(EXPECT)) {
        tokio::spawn(tokio::time::timeout(DISCARD_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
    Err(Status::too_large(format_args!("limit is {MAX_BODY_BYTES}")))
}

/// `Content-Type` without its parameters.
pub fn media_type(headers: &http::HeaderMap) -> &str {
    let full = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    full.split(';').next().unwrap_or_default().trim()
}

/// Parses an object in whichever format the request names.
pub fn parse(headers: &http::HeaderMap, bytes: &[u8], has_protobuf: bool) -> Result<Document> {
    let format = match media_type(headers) {
        "" => Some(Format::Json),
        named => Format::named(named),
    };
    let parsed = match format {
        Some(Format::Json) => decode::json(bytes),
        Some(Format::Yaml) => decode::yaml(bytes),
        Some(Format::Protobuf) if has_protobuf => {
            protobuf::decode(bytes).map(|value| Document { value, duplicates: Vec::new() })
        }
        _ => return Err(unknown_format(&["application/json", YAML, PROTOBUF][..2 + usize::from(has_protobuf)])),
    };
    parsed.map_err(Status::bad_request)
}

pub(super) fn unknown_format(accepted: &[&str]) -> Status {
    Status::unsupported_media_type(format_args!(
        "the body of the request was in an unknown format - accepted media types include: {}",
        accepted.join(", ")
    ))
}
