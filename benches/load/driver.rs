//! Keeps a fixed number of requests in flight, from one thread, and counts the answers.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use lodger_harness::{Kubeconfig, Lodger, PATIENCE, Request, usage};
use tokio::time::sleep;

use crate::bench::await_rest;
use crate::wire::{Part, Wire};

pub const IN_FLIGHT: usize = 64;
pub const CONNECTIONS: usize = 4;

/// A stream of requests.
pub struct Load<'a> {
    /// Makes one, from the number of its sender and a number that counts up from 0.
    request: Box<dyn Fn(usize, usize) -> Request + 'a>,
    /// A shorter reply cannot hold what was asked for.
    least_bytes: usize,
    senders_a_connection: usize,
    sent: Cell<usize>,
}

/// What a sender has got of its answer.
#[derive(Default)]
struct Answer {
    stream: Option<u32>,
    bytes: usize,
    refusal: Option<Vec<u8>>,
}

impl<'a> Load<'a> {
    pub fn new(least_bytes: usize, request: impl Fn(usize, usize) -> Request + 'a) -> Self {
        let senders_a_connection = IN_FLIGHT / CONNECTIONS;
        Self { request: Box::new(request), least_bytes, senders_a_connection, sent: Cell::new(0) }
    }

    pub fn in_flight(self, senders: usize) -> Self {
        Self { senders_a_connection: senders / CONNECTIONS, ..self }
    }

    /// Successful requests a second. Any other outcome is an error.
    pub fn rate(&self, user: &Kubeconfig, duration: Duration) -> Result<f64> {
        self.rate_across(&[user; CONNECTIONS], duration)
    }

    /// The same with a connection for each user.
    pub fn rate_across(&self, users: &[&Kubeconfig], duration: Duration) -> Result<f64> {
        let (requests, time) = self.drive(users, duration, usize::MAX)?;
        Ok(requests as f64 / time.as_secs_f64())
    }

    /// Sends so many, and gives their rate.
    pub fn send(&self, user: &Kubeconfig, count: usize) -> Result<f64> {
        let (requests, time) = self.drive(&[user; CONNECTIONS], Duration::MAX, count)?;
        Ok(requests as f64 / time.as_secs_f64())
    }

    /// The server's processor time for a request, in microseconds. It varies less than a rate, so it takes half the time.
    pub fn cost(&self, server: &Lodger, user: &Kubeconfig, duration: Duration) -> Result<f64> {
        let (process, before) = ([server.id()], usage::processor_time(&[server.id()]));
        let (requests, _) = self.drive(&[user; CONNECTIONS], duration / 2, usize::MAX)?;
        await_rest(&process);
        Ok((usage::processor_time(&process) - before).as_secs_f64() * 1e6 / requests as f64)
    }

    fn drive(&self, users: &[&Kubeconfig], duration: Duration, most: usize) -> Result<(usize, Duration)> {
        block_on(async {
            let wires = futures::future::try_join_all(users.iter().map(|user| Wire::open(user))).await?;
            let (start, before) = (Instant::now(), self.sent.get());
            let goes_on = || self.sent.get() - before < most && start.elapsed() < duration;
            let senders = wires.into_iter().enumerate().map(|(at, wire)| self.keep_sending(wire, at, &goes_on));
            futures::future::try_join_all(senders).await?;
            ensure!(self.sent.get() > before, "the time was too short for a request");
            Ok((self.sent.get() - before, start.elapsed()))
        })
    }

    async fn keep_sending(&self, mut wire: Wire, connection: usize, goes_on: &impl Fn() -> bool) -> Result<()> {
        let mut answers: Vec<_> = (0..self.senders_a_connection).map(|_| Answer::default()).collect();
        loop {
            for (sender, answer) in (connection * self.senders_a_connection..).zip(&mut answers) {
                if answer.stream.is_none() && wire.has_room() && goes_on() {
                    let request = (self.request)(sender, self.sent.replace(self.sent.get() + 1));
                    answer.stream = Some(wire.send(&request)?);
                }
            }
            if answers.iter().all(|answer| answer.stream.is_none()) && wire.has_room() {
                return Ok(());
            }
            let take = |stream, part: Part| {
                let answer = answers.iter_mut().find(|answer| answer.stream == Some(stream));
                answer.context("an answer came that nobody had asked for")?.take(part, self.least_bytes)
            };
            patiently(wire.turn(take)).await?;
        }
    }
}

impl Answer {
    fn take(&mut self, part: Part, least_bytes: usize) -> Result<()> {
        match (part, &mut self.refusal) {
            (Part::Head { is_success }, refusal) => *refusal = (!is_success).then(Vec::new),
            (Part::Data(data), Some(refusal)) => refusal.extend(data),
            (Part::Data(data), None) => self.bytes += data.len(),
            (Part::End, Some(refusal)) => bail!("a request failed: {}", String::from_utf8_lossy(refusal)),
            (Part::End, None) => {
                ensure!(self.bytes >= least_bytes, "a reply had {} bytes, not {least_bytes} or more", self.bytes);
                *self = Self::default();
            }
        }
        Ok(())
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

pub async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.context("the server does not answer")?
}

/// A body in which only a number changes, and keeps its width.
pub struct Template {
    bytes: Vec<u8>,
    at: usize,
}

impl Template {
    /// Where the number goes.
    pub const NUMBER: &str = "##########";

    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let bytes = bytes.into();
        let at = bytes.windows(Self::NUMBER.len()).position(|window| window == Self::NUMBER.as_bytes());
        Ok(Self { at: at.context("the body has no place for a number")?, bytes })
    }

    pub fn digits(number: usize) -> String {
        format!("{number:0width$}", width = Self::NUMBER.len())
    }

    pub fn with(&self, number: usize) -> Vec<u8> {
        [&self.bytes[..self.at], Self::digits(number).as_bytes(), &self.bytes[self.at + Self::NUMBER.len()..]].concat()
    }
}

/// Repeats `work`, less and less often, until it succeeds or the time is up.
pub async fn persist<T>(limit: Duration, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match work().await {
            Err(error) if start.elapsed() > limit => return Err(error.context(format!("still so after {limit:?}"))),
            Err(_) => sleep((start.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_secs(1))).await,
            done => return done,
        }
    }
}

/// Does `work` for each number below `count`, so many at once, and gives the results in order.
pub async fn for_each<T>(count: usize, at_once: usize, work: impl AsyncFn(usize) -> Result<T>) -> Result<Vec<T>> {
    futures::stream::iter(0..count).map(|number| work(number)).buffered(at_once).try_collect().await
}
