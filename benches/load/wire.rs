//! An HTTP/2 connection for making load, which has to cost far less than the server that it measures.
//!
//! hyper takes a task for each request, and compresses `Authorization` anew each time, which the server then has to
//! undo. Go's client sends the token once, and after that its index. So does this.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use http::uri::Authority;
use lodger_harness::connection::{authority_of, bearer_of};
use lodger_harness::{Kubeconfig, Request};

use crate::hpack::{Decoder, Encoder};
use crate::tls::Tls;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEAD: usize = 9;
const MAX_FRAME: usize = 16_384;
const FIRST_WINDOW: usize = 65_535;
/// For the connection, and for each stream. A stream's is never renewed.
const WINDOW: u32 = 1 << 30;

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
pub struct Wire {
    tls: Tls,
    authority: Authority,
    bearer: Option<HeaderValue>,
    encoder: Encoder,
    next_stream: u32,
    frames: Frames,
}

/// Reads the server's frames, however they are cut, and queues the answers to them.
#[derive(Default)]
struct Frames {
    decoder: Decoder,
    unsent: Vec<u8>,
    /// The head of the frame that is coming, and its payload unless that is data.
    partial: Vec<u8>,
    /// How much of that payload has come.
    seen: usize,
    /// The bytes of bodies that the server has room for.
    room: usize,
    /// The bytes of bodies that have come since the window was last renewed.
    received: u32,
}

impl Wire {
    pub async fn open(kubeconfig: &Kubeconfig) -> Result<Self> {
        let (mut unsent, mut settings) = (PREFACE.to_vec(), Vec::new());
        for (setting, value) in [(ENABLE_PUSH, 0), (INITIAL_WINDOW_SIZE, WINDOW)] {
            settings.put_u16(setting);
            settings.put_u32(value);
        }
        put_frame(&mut unsent, SETTINGS, 0, 0, &settings);
        put_frame(&mut unsent, WINDOW_UPDATE, 0, 0, &WINDOW.to_be_bytes());
        let mut frames = Frames { unsent, room: FIRST_WINDOW, ..Frames::default() };
        let early = |bytes: &[u8]| frames.read(bytes, &mut |_, _| bail!("an answer came before any request"));
        Ok(Self {
            tls: Tls::open(kubeconfig, early).await?,
            authority: authority_of(kubeconfig)?,
            bearer: bearer_of(kubeconfig)?,
            encoder: Encoder::default(),
            next_stream: 1,
            frames,
        })
    }

    /// Whether any request can be sent now. If not, a later [`Self::turn`] makes room.
    pub fn has_room(&self) -> bool {
        self.frames.room >= MAX_FRAME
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
        let Frames { room, unsent, .. } = &mut self.frames;
        *room = room.checked_sub(body.len()).context("the server has no room for the body")?;
        let stream = self.next_stream;
        self.next_stream += 2;
        if body.is_empty() {
            put_frame(unsent, HEADERS, END_HEADERS | END_STREAM, stream, &block);
        } else {
            put_frame(unsent, HEADERS, END_HEADERS, stream, &block);
            put_frame(unsent, DATA, END_STREAM, stream, body);
        }
        Ok(stream)
    }

    /// Writes what is queued, waits for the server, and hands over all that has come, each part with its stream.
    pub async fn turn(&mut self, mut take: impl FnMut(u32, Part) -> Result<()>) -> Result<()> {
        let Self { tls, frames, .. } = self;
        if !frames.unsent.is_empty() {
            tls.send(&frames.unsent).await?;
            frames.unsent.clear();
        }
        tls.receive(|bytes| frames.read(bytes, &mut take)).await?;
        if frames.received >= WINDOW / 2 {
            put_frame(&mut frames.unsent, WINDOW_UPDATE, 0, 0, &std::mem::take(&mut frames.received).to_be_bytes());
        }
        Ok(())
    }
}

impl Frames {
    fn read(&mut self, mut bytes: &[u8], take: &mut impl FnMut(u32, Part) -> Result<()>) -> Result<()> {
        let mut next = |most: usize| bytes.split_off(..most.min(bytes.len())).unwrap_or_default();
        loop {
            self.partial.extend(next(FRAME_HEAD.saturating_sub(self.partial.len())));
            let Some(mut head) = self.partial.get(..FRAME_HEAD) else { return Ok(()) };
            let (length, kind, flags, stream) =
                (head.get_uint(3) as usize, head.get_u8(), head.get_u8(), head.get_u32());
            let piece = next(length - self.seen);
            self.seen += piece.len();
            match kind {
                DATA if piece.is_empty() => {}
                DATA => take(stream, Part::Data(piece))?,
                _ => self.partial.extend(piece),
            }
            if self.seen < length {
                return Ok(());
            }
            let mut frame = std::mem::take(&mut self.partial);
            self.follow(kind, flags, stream, &frame[FRAME_HEAD..], take)?;
            frame.clear();
            (self.partial, self.seen) = (frame, 0);
        }
    }

    /// Acts on a frame that has come whole.
    fn follow(
        &mut self,
        kind: u8,
        flags: u8,
        stream: u32,
        mut payload: &[u8],
        take: &mut impl FnMut(u32, Part) -> Result<()>,
    ) -> Result<()> {
        match (kind, flags & !END_STREAM) {
            (DATA, 0) => self.received += self.seen as u32,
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

// The benchmark has no test harness, so tests/harness.rs includes this file and runs these.
#[cfg(test)]
mod tests {
    #[test]
    fn frames_are_read_the_same_however_their_bytes_are_cut() {
        use super::*;

        let mut sent = Vec::new();
        put_frame(&mut sent, PING, 0, 0, b"pingping");
        put_frame(&mut sent, HEADERS, END_HEADERS, 1, &[0x88]);
        put_frame(&mut sent, DATA, 0, 1, b"a body");
        put_frame(&mut sent, DATA, END_STREAM, 1, b"");
        for size in 1..=sent.len() {
            let (mut frames, mut heard) = (Frames::default(), Vec::new());
            let mut take = |_, part: Part| {
                heard.extend(match part {
                    Part::Head { is_success: true } => b"<",
                    Part::Head { is_success: false } => b"!",
                    Part::Data(data) => data,
                    Part::End => b">",
                });
                Ok(())
            };
            sent.chunks(size).for_each(|bytes| frames.read(bytes, &mut take).unwrap());
            assert_eq!((heard.as_slice(), frames.received), (&b"<a body>"[..], 6), "{size}");
            assert_eq!(frames.unsent, b"\0\0\x08\x06\x01\0\0\0\0pingping", "{size}");
        }
    }
}
