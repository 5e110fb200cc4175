//! A watch over a WebSocket: one message an event.

use futures::{SinkExt, StreamExt};
use http::header::{SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use super::{STALL_TIME, Watcher};
use crate::limits;
use crate::protocol::media::Format;
use crate::protocol::reply::{self, BoxError, Response};
use crate::status::{Result, Status};

/// The client sends only pings and a close frame, so its messages are small.
const MAX_CLIENT_MESSAGE: usize = 4096;
/// The size of the length prefix of each protobuf event, which a WebSocket message omits.
const FRAME_LENGTH_BYTES: usize = 4;

pub fn is_requested(request: &http::Request<Incoming>) -> bool {
    request.headers().get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn serve(mut request: http::Request<Incoming>, watcher: Watcher) -> Result<Response> {
    let mut response = create_response_with_body(&request, || reply::full("")).map_err(Status::bad_request)?;
    let offered = request.headers().get(SEC_WEBSOCKET_PROTOCOL).and_then(|offered| offered.to_str().ok());
    if let Some(first) = offered.and_then(|offered| offered.split(',').next()?.trim().parse().ok()) {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, first);
    }
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(limits::paced(Some(watcher.cluster.account.clone()), async move {
        if let Err(error) = relay(upgrade, watcher).await {
            tracing::debug!("a WebSocket watch ended: {error}");
        }
    }));
    Ok(response)
}

async fn relay(upgrade: OnUpgrade, mut watcher: Watcher) -> Result<(), BoxError> {
    let limit = Some(MAX_CLIENT_MESSAGE);
    let config =
        WebSocketConfig::default().read_buffer_size(MAX_CLIENT_MESSAGE).max_message_size(limit).max_frame_size(limit);
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, Some(config)).await;
    let binary = watcher.serializer.format() == Format::Protobuf;
    let account = watcher.cluster.account.clone();
    loop {
        account.wait_for_reply_backlog().await;
        let message = tokio::select! {
            event = watcher.next() => match event {
                Some(frame) if binary => Message::Binary(frame.slice(FRAME_LENGTH_BYTES..)),
                Some(line) => Message::Text(line.try_into()?),
                None => return Ok(timeout(STALL_TIME, socket.close(None)).await??),
            },
            heard = socket.next() => match heard.transpose()? {
                Some(_) => continue,
                None => return Ok(()),
            },
        };
        let _memory = account.hold_for_reply(message.len());
        timeout(STALL_TIME, socket.send(message)).await??;
    }
}
