//! Writes a large list as protobuf. It is encoded in pieces, as concatenated messages merge into one.
//!
//! The envelope states the length first. So the first pieces are kept while the length is found, and the others are
//! encoded a second time as the client reads them.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde_json::Value;

use super::{ListMeta, PIECE_BYTES, Serializer};
use crate::api::rest::backlog::Backlog;
use crate::limits::UsageAccount;
use crate::protocol::media;
use crate::protocol::reply::{self, BoxError, Response};
use crate::schema::protobuf;
use crate::status::Result;
use crate::store::Object;

/// How many stored bytes of a list are encoded only once.
const KEPT_BYTES: usize = 8 << 20;

pub(super) fn list(
    serializer: &Serializer,
    account: &Arc<UsageAccount>,
    mut objects: Vec<Arc<Object>>,
    metadata: &ListMeta,
) -> Result<Response> {
    let frame = serializer.list_value(Vec::new(), metadata)?;
    let closing = encode(&frame)?;
    let mut bytes = 0;
    let is_kept = |object: &&Arc<Object>| {
        bytes += object.json().len();
        bytes <= KEPT_BYTES
    };
    let rest = objects.split_off(objects.iter().take_while(is_kept).count());
    let (to_measure, first, rest) =
        (Backlog::new(account, rest.clone()), serializer.backlog(account, objects), serializer.backlog(account, rest));
    let (media_type, serializer, account) = (serializer.format.media_type(), serializer.clone(), account.clone());
    let whole = async move {
        let length =
            pieces(serializer.clone(), to_measure).try_fold(0, async |sum, piece| Ok(sum + piece.len())).await?;
        let hold = |piece: Bytes| (account.hold_for_stream(piece.len(), piece.len()), piece);
        let kept: Vec<_> = pieces(serializer.clone(), first).map_ok(hold).try_collect().await?;
        let length = length + closing.len() + kept.iter().map(|(_, piece)| piece.len()).sum::<usize>();
        let [api_version, kind] = ["apiVersion", "kind"].map(|name| frame[name].as_str().unwrap_or_default());
        let opening = protobuf::envelope_opening(api_version, kind, length).into();
        let kept = stream::iter([opening]).chain(stream::iter(kept).map(|(_, piece)| piece));
        Ok::<_, BoxError>(kept.map(Ok).chain(pieces(serializer, rest)).chain(stream::iter([Ok(closing)])))
    };
    Ok(reply::with_body(StatusCode::OK, media_type, reply::streamed(stream::once(whole).try_flatten())))
}

fn pieces(serializer: Serializer, backlog: Backlog) -> impl futures::Stream<Item = Result<Bytes, BoxError>> {
    stream::try_unfold((serializer, backlog), async |(serializer, mut backlog)| {
        if backlog.is_empty() {
            return Ok(None);
        }
        tokio::task::yield_now().await;
        let piece = encode(&serializer.partial_list(&backlog.take_bytes(PIECE_BYTES)?)?)?;
        Ok(Some((piece, (serializer, backlog))))
    })
}

fn encode(list: &Value) -> Result<Bytes> {
    let no_form = || media::not_acceptable(format_args!("{} has no protobuf form", list["kind"]));
    Ok(protobuf::encode_message(list).ok_or_else(no_form)?.into())
}
