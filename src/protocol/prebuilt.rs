//! A document that is built once and then served as bytes, with an ETag and a gzipped copy.

use std::io::Write;

use aws_lc_rs::digest;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, ETAG, IF_NONE_MATCH, VARY};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::reply::{self, Response};

/// Smaller documents gain nothing from compression.
const GZIP_FROM_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Prebuilt {
    content_type: &'static str,
    plain: Bytes,
    gzipped: Option<Bytes>,
    pub hash: String,
}

impl Prebuilt {
    pub fn json(document: &serde_json::Value) -> Self {
        Self::new(reply::JSON, document.to_string().into_bytes())
    }

    pub fn new(content_type: &'static str, plain: Vec<u8>) -> Self {
        let hash = digest::digest(&digest::SHA256, &plain).as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
        let gzip = || {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&plain).and_then(|()| encoder.finish()).ok()
        };
        let gzipped =
            (plain.len() >= GZIP_FROM_BYTES).then(gzip).flatten().map(|bytes| bytes.into_boxed_slice().into());
        Self { content_type, plain: plain.into_boxed_slice().into(), gzipped, hash }
    }

    pub fn parsed(&self) -> Option<serde_json::Value> {
        serde_json::from_slice(&self.plain).ok()
    }

    /// A changed copy of a JSON document.
    pub fn edited(&self, edit: impl FnOnce(&mut serde_json::Value)) -> Option<Self> {
        let mut document = self.parsed()?;
        edit(&mut document);
        Some(Self::new(self.content_type, document.to_string().into_bytes()))
    }

    pub fn serve(&self, request: &HeaderMap) -> Response {
        let entries = |name| {
            request.get_all(name).iter().filter_map(|value| value.to_str().ok()).flat_map(|text| text.split(','))
        };
        let etag = format!("\"{}\"", self.hash);
        let unchanged = entries(IF_NONE_MATCH).any(|known| known.trim().trim_start_matches("W/") == etag);
        let takes_gzip = entries(ACCEPT_ENCODING).any(|entry| match entry.trim().split_once(';') {
            Some((coding, weight)) => coding == "gzip" && weight.trim().trim_end_matches(['0', '.']) != "q=",
            None => entry.trim() == "gzip",
        });
        let mut response = match self.gzipped.as_ref().filter(|_| takes_gzip) {
            _ if unchanged => reply::with_body(StatusCode::NOT_MODIFIED, self.content_type, reply::full("")),
            None => reply::ok(self.content_type, self.plain.clone()),
            Some(gzipped) => {
                let mut response = reply::ok(self.content_type, gzipped.clone());
                response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
                response
            }
        };
        response.headers_mut().extend(HeaderValue::from_str(&etag).ok().map(|etag| (ETAG, etag)));
        response.headers_mut().insert(VARY, HeaderValue::from_static("Accept, Accept-Encoding"));
        response
    }

    /// Serves the document at a URL that holds its hash. Tenants share URLs, so only the client may cache it.
    pub fn serve_immutable(&self, request: &HeaderMap) -> Response {
        let mut response = self.serve(request);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, max-age=31536000, immutable"));
        response
    }
}
