//! Writes a large list in pieces as the client reads it, so that it needs little memory and blocks no thread.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use serde_json::Value;

use super::{ListMeta, Serializer};
use crate::api::rest::backlog::Backlog;
use crate::limits::{Size, UsageAccount};
use crate::protocol::media::{self, Format, ReplyKind};
use crate::protocol::reply::{self, BoxError, Response};
use crate::schema::{decode, protobuf};
use crate::status::{Result, Status};
use crate::store::Object;

/// A list of up to this many stored bytes is written at once.
pub(super) const LARGE_BYTES: usize = 256 << 10;
const PIECE_BYTES: usize = 64 << 10;
/// Copying this many pieces takes less time than encoding one.
const COPIES_A_POLL: usize = 4;

struct Pieces {
    serializer: Serializer,
    backlog: Backlog,
    /// What goes before the first item.
    opening: Vec<u8>,
    written: usize,
}

pub(super) fn list(
    serializer: &Serializer,
    account: &Arc<UsageAccount>,
    objects: Vec<Arc<Object>>,
    metadata: &ListMeta,
) -> Result<Response> {
    let mut frame = serializer.list_value(Vec::new(), metadata)?;
    if serializer.format == Format::Protobuf {
        return protobuf_list(serializer, account, &objects, &frame);
    }
    let field = items_field(serializer);
    frame.as_object_mut().and_then(|frame| frame.remove(field));
    let opening = match serializer.format {
        Format::Yaml => format!("{}{field}:\n", decode::to_yaml(&frame)),
        _ if serializer.pretty => format!("{},\n  \"{field}\": [", unclosed(&format!("{frame:#}"))),
        _ => format!("{},\"{field}\":[", unclosed(&frame.to_string())),
    };
    let backlog = Backlog::new(account, objects);
    let pieces = Pieces { serializer: serializer.clone(), backlog, opening: opening.into(), written: 0 };
    let pieces = futures::stream::try_unfold(pieces, async |mut pieces| {
        if pieces.backlog.is_empty() {
            return Ok::<_, BoxError>(None);
        }
        if pieces.written > 0 && (!pieces.serializer.copies_list() || pieces.written % COPIES_A_POLL == 0) {
            tokio::task::yield_now().await;
        }
        Ok(Some((pieces.write()?, pieces)))
    });
    Ok(reply::with_body(StatusCode::OK, serializer.format.media_type(), reply::streamed(pieces)))
}

fn items_field(serializer: &Serializer) -> &'static str {
    if matches!(serializer.shape, ReplyKind::Table(_)) { "rows" } else { "items" }
}

/// A list of only these objects.
fn partial_list(serializer: &Serializer, objects: &[Arc<Object>]) -> Result<Value> {
    serializer.list_value(objects.iter().map(|object| object.view()).collect::<Result<_, _>>()?, &ListMeta::default())
}

/// Encodes a list as protobuf. The length comes first, so it cannot be streamed. It is encoded in parts, as
/// concatenated protobuf messages merge into one.
fn protobuf_list(
    serializer: &Serializer,
    account: &UsageAccount,
    objects: &[Arc<Object>],
    frame: &Value,
) -> Result<Response> {
    let no_form = || media::not_acceptable(format_args!("{} has no protobuf form", frame["kind"]));
    let (most, mut message, mut bytes) = (account.bounds().reply_bytes, Vec::new(), 0);
    let ends_part = |object: &Arc<Object>| {
        bytes = bytes % PIECE_BYTES + object.json().len();
        bytes >= PIECE_BYTES
    };
    for part in objects.split_inclusive(ends_part) {
        message.extend(protobuf::encode_message(&partial_list(serializer, part)?).ok_or_else(no_form)?);
        if message.len() as u64 > most {
            return Err(Status::too_large(format_args!(
                "the list is too long for protobuf (limits.replyBytes is {}); ask for JSON, or for pages",
                Size::new(most)
            )));
        }
    }
    message.extend(protobuf::encode_message(frame).ok_or_else(no_form)?);
    let [api_version, kind] = ["apiVersion", "kind"].map(|name| frame[name].as_str().unwrap_or_default());
    Ok(reply::ok(serializer.format.media_type(), protobuf::envelope(api_version, kind, &message)))
}

fn unclosed(object: &str) -> &str {
    object.strip_suffix('}').unwrap_or(object).trim_end()
}

impl Pieces {
    fn write(&mut self) -> Result<Bytes> {
        let (mut objects, mut bytes) = (Vec::new(), 0);
        while bytes < PIECE_BYTES
            && let Some(object) = self.backlog.next().transpose()?
        {
            bytes += object.json().len() + 1;
            objects.push(object);
        }
        let (serializer, mut out) = (&self.serializer, std::mem::take(&mut self.opening));
        let is_json = serializer.format == Format::Json;
        out.reserve_exact(bytes + 8);
        out.extend((is_json && self.written > 0).then_some(b','));
        self.written += 1;
        if serializer.copies_list() {
            serializer.copy_items(&objects, &mut out);
        } else {
            let items = &partial_list(serializer, &objects)?[items_field(serializer)];
            let inside = |list: &str| list[1..list.len() - 1].trim_end().replace('\n', "\n  ");
            let text = match serializer.format {
                Format::Yaml => decode::to_yaml(items),
                _ if serializer.pretty => inside(&format!("{items:#}")),
                _ => inside(&items.to_string()),
            };
            out.extend_from_slice(text.as_bytes());
        }
        if is_json && self.backlog.is_empty() {
            out.extend_from_slice(if serializer.pretty { b"\n  ]\n}\n" } else { b"]}\n" });
        }
        Ok(out.into())
    }
}
