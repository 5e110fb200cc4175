//! An HTTP/2 connection for making load, which has to cost far less than the server that it measures.
//!
//! hyper takes a task for each request, and compresses `Authorization` anew each time, which the server then has to
//! undo. Go's client sends the token once, and after that its index. So does this.

use std::pin::pin;
use std::task::{Context as Task, Poll, Waker};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, BytesMut};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use http::uri::Authority;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::connection::{authority_of, bearer_of, dial, secure};
use super::hpack::{Decoder, Encoder};
use super::{Protocol, Request};
use crate::kubeconfig::Kubeconfig;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEAD: usize = 9;
const MAX_FRAME: usize = 16_384;
const FIRST_WINDOW: usize = 65_535;
/// For the connection, and for each stream. A stream's is never renewed.
const WINDOW: u32 = 1 << 30;
const READ_BYTES: usize = 128 << 10;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const ENABLE_PUSH: u16 = 2;
const INITIAL_WINDOW_SIZE: u16 = 4;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// A piece of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    Head { is_success: bool },
    Data(&'a [u8]),
    End,
}

/// The caller keeps to the server's limit on streams. Whatever is unusual, such as a reset or padding, is an error.
#[derive(Debug)]
pub struct Wire {
    socket: TlsStream<BufReader<TcpStream>>,
    authority: Authority,
    bearer: Option<HeaderValue>,
    encoder: Encoder,
    decoder: Decoder,
    unsent: Vec<u8>,
    unread: BytesMut,
    next_stream: u32,
    /// The bytes of bodies that the server has room for.
    room: usize,
    /// The bytes of bodies that have come since the window was last renewed.
    received: u32,
}

impl Wire {
    pub async fn open(kubeconfig: &Kubeconfig) -> Result<Self> {
        let socket = BufReader::with_capacity(READ_BYTES, dial(kubeconfig).await?);
        let (mut unsent, mut settings) = (PREFACE.to_vec(), Vec::new());
        for (setting, value) in [(ENABLE_PUSH, 0), (INITIAL_WINDOW_SIZE, WINDOW)] {
            settings.put_u16(setting);
            settings.put_u32(value);
        }
        put_frame(&mut unsent, SETTINGS, 0, 0, &settings);
        put_frame(&mut unsent, WINDOW_UPDATE, 0, 0, &WINDOW.to_be_bytes());
        Ok(Self {
            socket: secure(kubeconfig, Protocol::Http2, socket).await?,
            authority: authority_of(kubeconfig)?,
            bearer: bearer_of(kubeconfig)?,
            encoder: Encoder::default(),
            decoder: Decoder::default(),
            unsent,
            unread: BytesMut::new(),
            next_stream: 1,
            room: FIRST_WINDOW,
            received: 0,
        })
    }

    /// Whether any request can be sent now. If not, a later [`Self::turn`] makes room.
    pub fn has_room(&self) -> bool {
        self.room >= MAX_FRAME
    }

    /// Queues a request, whose head and body must each fit in 16 KiB, and gives the number of its stream.
    pub fn send(&mut self, Request { method, target, headers, body }: &Request) -> Result<u32> {
        let mut block = Vec::with_capacity(256);
        for (name, value) in
            [(":method", method.as_str()), (":scheme", "https"), (":authority", self.authority.as_str())]
        {
            self.encoder.lasting(&mut block, name, value.as_bytes());
        }
        Encoder::passing(&mut block, ":path", target.as_bytes());
        if let Some(bearer) = self.bearer.as_ref().filter(|_| !headers.contains_key(AUTHORIZATION)) {
            self.encoder.lasting(&mut block, AUTHORIZATION.as_str(), bearer.as_bytes());
        }
        for (name, value) in headers {
            match *name {
                AUTHORIZATION => Encoder::passing(&mut block, name.as_str(), value.as_bytes()),
                _ => self.encoder.lasting(&mut block, name.as_str(), value.as_bytes()),
            }
        }
        if !body.is_empty() {
            Encoder::passing(&mut block, "content-length", body.len().to_string().as_bytes());
        }
        ensure!(block.len().max(body.len()) <= MAX_FRAME, "the request does not fit in a frame");
        self.room = self.room.checked_sub(body.len()).context("the server has no room for the body")?;
        let stream = self.next_stream;
        self.next_stream += 2;
        if body.is_empty() {
            put_frame(&mut self.unsent, HEADERS, END_HEADERS | END_STREAM, stream, &block);
        } else {
            put_frame(&mut self.unsent, HEADERS, END_HEADERS, stream, &block);
            put_frame(&mut self.unsent, DATA, END_STREAM, stream, body);
        }
        Ok(stream)
    }

    /// Writes what is queued, waits for the server, and hands over all that has come, each part with its stream.
    pub async fn turn(&mut self, mut take: impl FnMut(u32, Part) -> Result<()>) -> Result<()> {
        if !self.unsent.is_empty() {
            self.socket.write_all(&self.unsent).await?;
            self.socket.flush().await?;
            self.unsent.clear();
        }
        self.unread.reserve(READ_BYTES);
        ensure!(self.socket.read_buf(&mut self.unread).await? > 0, "the server closed the connection");
        while self.unread.len() < READ_BYTES && self.read_without_waiting()? > 0 {}
        while let Some(mut head) = self.unread.get(..FRAME_HEAD) {
            let (length, kind, flags, stream) =
                (head.get_uint(3) as usize, head.get_u8(), head.get_u8(), head.get_u32());
            if self.unread.len() < FRAME_HEAD + length {
                break;
            }
            let frame = self.unread.split_to(FRAME_HEAD + length);
            self.follow(kind, flags, stream, &frame[FRAME_HEAD..], &mut take)?;
        }
        if self.received >= WINDOW / 2 {
            put_frame(&mut self.unsent, WINDOW_UPDATE, 0, 0, &std::mem::take(&mut self.received).to_be_bytes());
        }
        Ok(())
    }

    fn read_without_waiting(&mut self) -> std::io::Result<usize> {
        match pin!(self.socket.read_buf(&mut self.unread)).poll(&mut Task::from_waker(Waker::noop())) {
            Poll::Ready(read) => read,
            Poll::Pending => Ok(0),
        }
    }

    fn follow(
        &mut self,
        kind: u8,
        flags: u8,
        stream: u32,
        mut payload: &[u8],
        take: &mut impl FnMut(u32, Part) -> Result<()>,
    ) -> Result<()> {
        match (kind, flags & !END_STREAM) {
            (DATA, 0) => {
                self.received += payload.len() as u32;
                take(stream, Part::Data(payload))?;
            }
            (HEADERS, END_HEADERS) => {
                let is_success = self.decoder.is_success(payload).context("a response's head is malformed")?;
                take(stream, Part::Head { is_success })?;
            }
            (DATA | HEADERS, _) => bail!("a frame of type {kind} has the flags {flags:#x}"),
            (SETTINGS, _) if flags != ACK => put_frame(&mut self.unsent, SETTINGS, ACK, 0, &[]),
            (PING, _) if flags != ACK => put_frame(&mut self.unsent, PING, ACK, 0, payload),
            (WINDOW_UPDATE, _) if stream == 0 => self.room += payload.try_get_u32()? as usize,
            (RESET, _) => bail!("the server reset a stream, with the code {}", payload.try_get_u32()?),
            (GO_AWAY, _) => bail!("the server is going away: {}", payload.escape_ascii()),
            _ => {}
        }
        if [DATA, HEADERS].contains(&kind) && flags & END_STREAM != 0 { take(stream, Part::End) } else { Ok(()) }
    }
}

fn put_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.put_uint(payload.len() as u64, 3);
    out.extend([kind, flags]);
    out.put_u32(stream);
    out.extend_from_slice(payload);
}
