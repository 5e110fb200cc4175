//! Scans a connection's incoming bytes for floods of HTTP/2 control frames.
//!
//! `h2` bounds the memory that a flood of frames can take, but it answers pings, settings and resets for as long as
//! they come. So the frames that carry no request are counted here, and a peer that sends too many is disconnected.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::state::ConnectionState;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEAD_BYTES: usize = 9;
/// The allowed burst. A client that cancels all of its streams at once sends a reset, and perhaps a ping, for each.
const IDLE_FRAMES_AT_ONCE: f64 = 10_000.0;
const IDLE_FRAMES_A_SECOND: f64 = 100.0;
/// The most bytes read in one poll, so that a fast sender cannot keep the connection's task from yielding.
const BYTES_A_POLL: usize = 256 << 10;

pub struct FloodGuard<S> {
    stream: S,
    state: Arc<ConnectionState>,
    frames: Frames,
    read_since_pause: usize,
}

impl<S> FloodGuard<S> {
    pub fn new(stream: S, state: Arc<ConnectionState>) -> Self {
        Self { stream, state, frames: Frames::new(), read_since_pause: 0 }
    }

    /// Counts no frames, because another replica forwards the resets of all its clients.
    pub fn of_replica(stream: S, state: Arc<ConnectionState>) -> Self {
        Self { frames: Frames { parse_state: ParseState::NotHttp2, ..Frames::new() }, ..Self::new(stream, state) }
    }
}

enum ParseState {
    /// Inside the connection preface, after this many bytes.
    Preface(usize),
    Head([u8; FRAME_HEAD_BYTES], usize),
    /// Inside a payload, with this many bytes left.
    Payload(usize),
    NotHttp2,
}

struct Frames {
    parse_state: ParseState,
    allowance: f64,
    topped_up: Instant,
}

impl Frames {
    fn new() -> Self {
        Self { parse_state: ParseState::Preface(0), allowance: IDLE_FRAMES_AT_ONCE, topped_up: Instant::now() }
    }

    fn is_flood(&self) -> bool {
        self.allowance < 0.0
    }

    fn scan(&mut self, mut bytes: &[u8]) {
        const NEXT: ParseState = ParseState::Head([0; FRAME_HEAD_BYTES], 0);
        while let Some(&byte) = bytes.first().filter(|_| !self.is_flood()) {
            let mut used = 1;
            self.parse_state = match self.parse_state {
                ParseState::NotHttp2 => return,
                ParseState::Preface(at) if PREFACE[at] != byte => ParseState::NotHttp2,
                ParseState::Preface(at) if at + 1 == PREFACE.len() => NEXT,
                ParseState::Preface(at) => ParseState::Preface(at + 1),
                ParseState::Head(mut head, at) => {
                    head[at] = byte;
                    if at + 1 < FRAME_HEAD_BYTES {
                        ParseState::Head(head, at + 1)
                    } else {
                        ParseState::Payload(self.count(head))
                    }
                }
                ParseState::Payload(left) => {
                    used = left.min(bytes.len());
                    if used == left { NEXT } else { ParseState::Payload(left - used) }
                }
            };
            bytes = &bytes[used..];
        }
    }

    /// Returns the length of the frame's payload.
    fn count(&mut self, [high, middle, low, kind, flags, ..]: [u8; FRAME_HEAD_BYTES]) -> usize {
        const DATA: u8 = 0;
        const HEADERS: u8 = 1;
        const WINDOW_UPDATE: u8 = 8;
        const CONTINUATION: u8 = 9;
        const END_STREAM: u8 = 1;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        let is_idle = match kind {
            HEADERS | WINDOW_UPDATE => false,
            DATA => length == 0 && flags & END_STREAM == 0,
            CONTINUATION => length == 0,
            _ => true,
        };
        if is_idle {
            let now = Instant::now();
            let earned = (now - std::mem::replace(&mut self.topped_up, now)).as_secs_f64() * IDLE_FRAMES_A_SECOND;
            self.allowance = (self.allowance + earned).min(IDLE_FRAMES_AT_ONCE) - 1.0;
        }
        length
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for FloodGuard<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.frames.is_flood() {
            // Nothing more is read. The connection's task has been woken to shut it down.
            return Poll::Pending;
        }
        let since_pause = std::mem::take(&mut self.read_since_pause);
        if since_pause > BYTES_A_POLL {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = out.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, out))?;
        let read = &out.filled()[before..];
        self.read_since_pause = since_pause + read.len();
        self.frames.scan(read);
        if self.frames.is_flood() {
            tracing::info!(address = %self.state.address(), "closing a connection that floods HTTP/2 control frames");
            self.state.close.cancel();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for FloodGuard<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0pingping";

    #[tokio::test(start_paused = true)]
    async fn only_frames_that_carry_no_request_count_however_the_bytes_are_cut() {
        let body = PING.repeat(900);
        let data = [&(body.len() as u32).to_be_bytes()[1..], b"\0\0\0\0\0\x01", &body].concat();
        let sent = [PREFACE, &data, &PING.repeat(10_000), &data].concat();
        for size in [1, 7, 4096, sent.len()] {
            let mut frames = Frames::new();
            sent.chunks(size).for_each(|bytes| frames.scan(bytes));
            tokio::time::advance(Duration::from_secs(1)).await;
            frames.scan(&PING.repeat(100));
            assert!(!frames.is_flood(), "{size}");
            frames.scan(PING);
            assert!(frames.is_flood(), "{size}");
        }
        let mut http1 = Frames::new();
        http1.scan(&[b"POST / HTTP/1.1\r\n\r\n".as_slice(), &PING.repeat(20_000)].concat());
        assert!(!http1.is_flood());
    }
}
