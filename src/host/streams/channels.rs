//! Exec and attach over WebSocket. The host's API server accepts the upgrade before it has asked the kubelet, so the
//! kubelet's refusal, which names the host's pod, arrives inside the stream. That one message is rewritten.

use std::io;

use http::HeaderMap;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::protocol::reply::BoxError;

/// With any other protocol, the peer is the container runtime, whose messages name only container IDs.
const PROTOCOL: &str = "v5.channel.k8s.io";
/// The first byte of a message says which channel it is on.
const STATUS_CHANNEL: u8 = 3;
const MAX_STATUS_BYTES: u64 = 64 << 10;
const BUFFER_BYTES: usize = 64 << 10;

pub fn is_negotiated(reply: &HeaderMap) -> bool {
    reply.get(SEC_WEBSOCKET_PROTOCOL).is_some_and(|protocol| protocol == PROTOCOL)
}

pub async fn tunnel(client: OnUpgrade, host: OnUpgrade, own_names: impl Fn(&str) -> String) {
    let carry = async {
        let (from_client, to_client) = tokio::io::split(TokioIo::new(client.await?));
        let (from_host, mut to_host) = tokio::io::split(TokioIo::new(host.await?));
        let down = async {
            tokio::io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, from_client), &mut to_host).await?;
            to_host.shutdown().await
        };
        let from_host = BufReader::with_capacity(BUFFER_BYTES, from_host);
        tokio::try_join!(down, pass_frames(from_host, BufWriter::with_capacity(BUFFER_BYTES, to_client), own_names))?;
        Ok::<_, BoxError>(())
    };
    if let Err(error) = carry.await {
        tracing::debug!("a tunnel ended: {error}");
    }
}

async fn pass_frames(
    mut host: impl AsyncBufRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    own_names: impl Fn(&str) -> String,
) -> io::Result<()> {
    while !host.fill_buf().await?.is_empty() {
        let mut head = Vec::new();
        let (header, length) = loop {
            head.push(host.read_u8().await?);
            if let Some(whole) = FrameHeader::parse(&mut io::Cursor::new(&head)).map_err(io::Error::other)? {
                break whole;
            }
        };
        let mut payload = (&mut host).take(length);
        let is_message = header.is_final && header.opcode == OpCode::Data(Data::Binary) && header.mask.is_none();
        if is_message && length <= MAX_STATUS_BYTES && payload.fill_buf().await?.first() == Some(&STATUS_CHANNEL) {
            let mut status = Vec::new();
            payload.read_to_end(&mut status).await?;
            let status = own_names(&String::from_utf8_lossy(&status));
            head.clear();
            header.format(status.len() as u64, &mut head).map_err(io::Error::other)?;
            client.write_all(&[&head, status.as_bytes()].concat()).await?;
        } else {
            client.write_all(&head).await?;
            tokio::io::copy_buf(&mut payload, &mut client).await?;
        }
        client.flush().await?;
    }
    client.shutdown().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_status_is_rewritten_however_the_bytes_arrive() {
        let long = [&[0x82, 126, 1, 0, 1][..], &[b'x'; 255]].concat();
        let stream =
            |status: &[u8]| [b"\x82\x01\x03\x82\x05\x01host\x8a\x00", &long[..], status, b"\x88\x02\x03\xe8"].concat();
        let sent = stream(b"\x82\x08\x03no host");
        for at_once in [1, 3, 1024] {
            let mut received = Vec::new();
            let host = BufReader::with_capacity(at_once, &sent[..]);
            pass_frames(host, &mut received, |text| text.replace("host", "tenant")).await.unwrap();
            assert_eq!(received, stream(b"\x82\x0a\x03no tenant"));
        }
    }
}
