//! An object's JSON as the log and memory hold it. All but small objects are compressed in the log. In memory, those
//! that are large or many, and seldom read, stay compressed too.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;
use std::sync::OnceLock;

use bytes::Bytes;
use zstd::bulk::{Compressor, Decompressor};

/// The size of the largest object, as JSON. It is etcd's default limit on a request.
pub const MAX_OBJECT_BYTES: usize = 1536 * 1024;
/// The resources that stay compressed in memory. What is needed of them is parsed once and kept apart.
pub(super) const COLD_RESOURCES: [&str; 2] =
    ["customresourcedefinitions.apiextensions.k8s.io", "tenantrecords.lodger.dev"];
/// Below this size, compression saves too little for its time.
const LEAST_COMPRESSED_BYTES: usize = 2000;
/// How a Zstandard frame begins. No JSON does.
const FRAME_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// An object can be longer than the limit by the digits of its revision.
const MAX_FRAME_CONTENT: usize = MAX_OBJECT_BYTES + 64;

/// What all tenants' records have in common: their fields, and the fixed parts of their certificates and keys. With it a
/// record takes a third less. Frames refer to it, so it is part of the stored format.
pub const DICTIONARY: &str = concat!(
    r#"{"kind":"Record","apiVersion":"lodger.dev/v1","metadata":{"resourceVersion":""},"spec":{"baseLayer":1,"created":""#,
    r#"Z","keys":{"clientCa":{"newest":{"certificate":"-----BEGIN CERTIFICATE-----\nMIIBqjCCAVCgAwIBAgIR"#,
    r"wCgYIKoZIzj0EAwIwJDEi\nMCAGA1UEAwwZbG9kZ2VyLWNsaWVudC1jYSaMCQxIjAgBgNVBAMMGWxvZGdlci1jbGllbnQtY2Et\n",
    r"wWTATBgcqhkjOPQIBBggqhkjOPQMBBwNCAAo2MwYTAfBgNVHSMEGDAWgBDAOBgNVHQ8B\nAf8EBAMCAoQwHQYDVR0OBBYEF",
    r#"MA8GA1UdEwEB\n/wQFMAMBAf8wCgYIKoZIzj0EAwIDSAAwRQIh==\n-----END CERTIFICATE-----\n","key":{"id":""#,
    r#"","pem":"-----BEGIN PRIVATE KEY-----\nMIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQghRANCAA"#,
    r#"\n-----END PRIVATE KEY-----\n"}}},"frontProxyCa":{"newest":{CCAVmgAwIBAgIQDAKBggqhkjOPQQDAjApMScw\n"#,
    r"JQYDVQQDDB5sb2RnZXItZnJvbnQtcHJveHktY2EtWjApMScwJQYDVQQDDB5sb2RnZXItZnJvbnQt\ncHJveHktY2Et",
    r"AOBgNVHQ8BAf8EBAMCAoQwHQYDVR0OBBYEF\nMA8GA1UdEwEB/wQFMAMBAf8wCgYIKoZIzj0EAwIDS",
    r#""}}},"revocations":{"generation":0},"tokens":{"newest":{"id":""}}},"name":"","uid":""#,
);

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static RECORD_COMPRESSOR: RefCell<Compressor<'static>> =
        Compressor::with_dictionary(0, DICTIONARY.as_bytes()).expect("any bytes are a dictionary").into();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> =
        Decompressor::with_dictionary(DICTIONARY.as_bytes()).expect("any bytes are a dictionary").into();
}

/// Returns a frame, unless it would be hardly smaller than the JSON.
pub(super) fn compress(json: &[u8], is_record: bool) -> Option<Bytes> {
    let worthwhile = Some(json).filter(|json| (LEAST_COMPRESSED_BYTES..=MAX_FRAME_CONTENT).contains(&json.len()))?;
    let compressor = if is_record { &RECORD_COMPRESSOR } else { &COMPRESSOR };
    let frame = compressor.with_borrow_mut(|compressor| compressor.compress(worthwhile)).ok()?;
    (frame.len() < json.len() / 10 * 9).then(|| Bytes::copy_from_slice(&frame))
}

fn decompress(frame: &[u8]) -> io::Result<Vec<u8>> {
    let length = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten();
    let length = length.and_then(|length| usize::try_from(length).ok()).filter(|length| *length <= MAX_FRAME_CONTENT);
    let length = length.ok_or_else(|| io::Error::other("its compressed form is damaged"))?;
    DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(frame, length))
}

/// Splits a record's content into the JSON and, if it is compressed, the frame.
pub(super) fn unpack(stored: Bytes) -> io::Result<(Bytes, Option<Bytes>)> {
    if stored.starts_with(&FRAME_MAGIC) { Ok((decompress(&stored)?.into(), Some(stored))) } else { Ok((stored, None)) }
}

pub(super) enum Json {
    Plain(Bytes),
    Compressed(Box<Compressed>),
}

pub(super) struct Compressed {
    frame: Bytes,
    length: usize,
    /// Filled by the first reader, and emptied by [`Json::deflate`].
    plain: OnceLock<Bytes>,
}

impl Compressed {
    fn inflate(&self) -> Vec<u8> {
        decompress(&self.frame).expect("the frame was made from JSON here, or has been read once")
    }
}

impl Json {
    pub fn compressed(frame: Bytes, length: usize) -> Self {
        Self::Compressed(Box::new(Compressed { frame, length, plain: OnceLock::new() }))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Plain(json) => json.len(),
            Self::Compressed(compressed) => compressed.length,
        }
    }

    pub fn bytes(&self) -> &Bytes {
        match self {
            Self::Plain(json) => json,
            Self::Compressed(compressed) => compressed.plain.get_or_init(|| compressed.inflate().into()),
        }
    }

    /// As [`Self::bytes`], but keeps no decompressed copy.
    pub fn briefly(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Compressed(compressed) if compressed.plain.get().is_none() => compressed.inflate().into(),
            _ => self.bytes()[..].into(),
        }
    }

    pub fn deflate(&mut self) {
        if let Self::Compressed(compressed) = self {
            compressed.plain.take();
        }
    }
}
