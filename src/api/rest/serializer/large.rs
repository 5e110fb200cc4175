//! Writes a large list in pieces as the client reads it, so that it needs little memory and blocks no thread.

use bytes::Bytes;
use http::StatusCode;

use super::{ListMeta, PIECE_BYTES, Serializer};
use crate::api::rest::backlog::Backlog;
use crate::protocol::media::{Format, ReplyKind};
use crate::protocol::reply::{self, BoxError, Response};
use crate::schema::decode;
use crate::status::Result;

/// Copying this many pieces takes less time than encoding one.
const COPIES_A_POLL: usize = 4;

struct Pieces {
    serializer: Serializer,
    backlog: Backlog,
    /// What goes before the first item.
    opening: Vec<u8>,
    written: usize,
}

pub(super) fn list(serializer: &Serializer, backlog: Backlog, metadata: &ListMeta) -> Result<Response> {
    let mut frame = serializer.list_value(Vec::new(), metadata)?;
    let field = items_field(serializer);
    frame.as_object_mut().and_then(|frame| frame.remove(field));
    let opening = match serializer.format {
        Format::Yaml => format!("{}{field}:\n", decode::to_yaml(&frame)),
        _ if serializer.pretty => format!("{},\n  \"{field}\": [", unclosed(&format!("{frame:#}"))),
        _ => format!("{},\"{field}\":[", unclosed(&frame.to_string())),
    };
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

fn unclosed(object: &str) -> &str {
    object.strip_suffix('}').unwrap_or(object).trim_end()
}

impl Pieces {
    fn write(&mut self) -> Result<Bytes> {
        let objects = self.backlog.take_bytes(PIECE_BYTES)?;
        let bytes: usize = objects.iter().map(|object| object.json().len() + 1).sum();
        let (serializer, mut out) = (&self.serializer, std::mem::take(&mut self.opening));
        let is_json = serializer.format == Format::Json;
        out.reserve_exact(bytes + 8);
        out.extend((is_json && self.written > 0).then_some(b','));
        self.written += 1;
        if serializer.copies_list() {
            serializer.copy_items(&objects, &mut out);
        } else {
            let items = &serializer.partial_list(&objects)?[items_field(serializer)];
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
