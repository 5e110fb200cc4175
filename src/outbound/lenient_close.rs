//! Takes a TLS connection that is closed with no `close_notify` as ended, as Go does. HTTP's framing still tells a
//! reply that was cut short.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, Join, ReadBuf, ReadHalf, WriteHalf};

pub struct LenientReader<R>(R);

pub fn wrap<S: AsyncRead + AsyncWrite>(stream: S) -> Join<LenientReader<ReadHalf<S>>, WriteHalf<S>> {
    let (reader, writer) = tokio::io::split(stream);
    tokio::io::join(LenientReader(reader), writer)
}

impl<R: AsyncRead + Unpin> AsyncRead for LenientReader<R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.0).poll_read(context, buffer);
        read.map(|read| {
            read.or_else(|error| if error.kind() == ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) })
        })
    }
}
