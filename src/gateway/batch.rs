//! Batches the output of an HTTP/2 connection into few TLS records and system calls.
//!
//! `h2` flushes after every frame of data, and a flush costs more than serving a small request does. So its writes are
//! buffered, and sent when they fill a batch or the connection's task has nothing more to do. No timer is involved.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::streams::Streams;
use crate::protocol::reply::BoxError;

/// rustls takes this much at once, and it fits in the largest TCP segment.
const BATCH_BYTES: usize = 63 << 10;
/// The most batches in one poll, so that a fast reader cannot keep the connection's task from yielding.
const BATCHES_A_POLL: usize = 16;

/// A stream whose writes are batched. One handle is for hyper, and one for the task that [drives](Self::drive) it.
pub struct Batched<S>(Arc<Mutex<WriteBuffer<S>>>);

struct WriteBuffer<S> {
    stream: S,
    /// Whether writes are buffered. Never true for HTTP/1.1, where an upgrade hands the stream to another task.
    is_gathering: bool,
    /// The current batch. Its memory is freed between batches.
    gathered: Vec<u8>,
    last_size: usize,
    full_batches_in_poll: usize,
    stage: BatchState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BatchState {
    Open,
    /// The task has yielded once, so that the other streams that are ready can add to the batch.
    Yielded,
    /// The stream has accepted this many bytes of the batch. Nothing is buffered until it has written all of them.
    Sending(usize),
}

impl<S> Clone for Batched<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncWrite + Unpin> Batched<S> {
    pub fn new(stream: S) -> Self {
        let outbox = WriteBuffer {
            stream,
            is_gathering: false,
            gathered: Vec::new(),
            last_size: 0,
            full_batches_in_poll: 0,
            stage: BatchState::Open,
        };
        Self(Arc::new(Mutex::new(outbox)))
    }

    /// Runs the connection that writes to this stream, and sends whatever is buffered after each poll.
    pub fn drive(
        &self,
        mut connection: Pin<&mut impl Future<Output = Result<(), BoxError>>>,
        streams: &Streams,
    ) -> impl Future<Output = Result<(), BoxError>> + Unpin {
        poll_fn(move |context| {
            if let Poll::Ready(ended) = connection.as_mut().poll(context) {
                return Poll::Ready(ended);
            }
            let mut outbox = self.0.lock();
            (outbox.is_gathering, outbox.full_batches_in_poll) = (streams.any_has_begun(), 0);
            match outbox.stage {
                BatchState::Open if outbox.gathered.is_empty() => {}
                // Tokio runs a connection right after the stream that woke it, ahead of other ready streams. So yield.
                BatchState::Open if streams.any_is_open() => {
                    outbox.stage = BatchState::Yielded;
                    context.waker().wake_by_ref();
                }
                _ => ready!(outbox.poll_send(context))?,
            }
            Poll::Pending
        })
    }
}

impl<S: AsyncWrite + Unpin> WriteBuffer<S> {
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut sent = if let BatchState::Sending(sent) = self.stage { sent } else { 0 };
        while sent < self.gathered.len() {
            (self.stage, self.last_size) = (BatchState::Sending(sent), self.gathered.len());
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.gathered[sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                taken => sent += taken,
            }
        }
        (self.gathered, self.stage) = (Vec::new(), BatchState::Sending(0));
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.stage = BatchState::Open;
        Poll::Ready(Ok(()))
    }

    fn poll_gather(&mut self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        if matches!(self.stage, BatchState::Sending(_)) || self.gathered.len() == BATCH_BYTES {
            if self.full_batches_in_poll == BATCHES_A_POLL {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            ready!(self.poll_send(context))?;
            self.full_batches_in_poll += 1;
        }
        let before = self.gathered.len();
        if before == 0 {
            self.gathered.reserve(self.last_size);
        }
        for slice in slices {
            self.gathered.extend_from_slice(&slice[..slice.len().min(BATCH_BYTES - self.gathered.len())]);
        }
        Poll::Ready(Ok(self.gathered.len() - before))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Batched<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(context, out)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Batched<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut outbox = self.0.lock();
        if outbox.is_gathering {
            outbox.poll_gather(context, slices)
        } else {
            Pin::new(&mut outbox.stream).poll_write_vectored(context, slices)
        }
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut outbox = self.0.lock();
        if outbox.gathered.is_empty() || matches!(outbox.stage, BatchState::Sending(_)) {
            outbox.poll_send(context)
        } else {
            Poll::Ready(Ok(()))
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut outbox = self.0.lock();
        ready!(outbox.poll_send(context))?;
        Pin::new(&mut outbox.stream).poll_shutdown(context)
    }
}
