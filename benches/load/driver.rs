//! Keeps a fixed number of requests in flight, from one thread, and counts the answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use lodger_harness::{Connection, Kubeconfig, PATIENCE, Protocol, Request};
use tokio::task::JoinSet;

pub const IN_FLIGHT: usize = 64;
pub const CONNECTIONS: usize = 4;

/// A stream of requests.
pub struct Load {
    /// Makes one, from the number of its sender and a number that is never used again.
    pub request: Box<dyn Fn(usize, u64) -> Request + Send + Sync>,
    /// A shorter reply cannot hold what was asked for.
    pub least_bytes: usize,
    pub sent: AtomicU64,
}

/// Successful requests a second. Any other outcome is an error.
pub fn rate(user: &Kubeconfig, load: &Arc<Load>, duration: Duration) -> Result<f64> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let connections = (0..CONNECTIONS).map(|_| Connection::open(user, Protocol::Http2));
        let connections = futures::future::try_join_all(connections).await?;
        let (start, sent_before) = (Instant::now(), load.sent.load(Ordering::Relaxed));
        let mut senders = JoinSet::new();
        for (sender, connection) in connections.iter().cycle().take(IN_FLIGHT).enumerate() {
            senders.spawn(keep_sending(connection.clone(), load.clone(), sender, start + duration));
        }
        let outcomes = tokio::time::timeout(duration + PATIENCE, senders.join_all()).await;
        outcomes.context("a request got no answer")?.into_iter().collect::<Result<()>>()?;
        Ok((load.sent.load(Ordering::Relaxed) - sent_before) as f64 / start.elapsed().as_secs_f64())
    })
}

async fn keep_sending(connection: Connection, load: Arc<Load>, sender: usize, end: Instant) -> Result<()> {
    while Instant::now() < end {
        let request = (load.request)(sender, load.sent.fetch_add(1, Ordering::Relaxed));
        let (head, mut body) = connection.start(request).await?.into_parts();
        ensure!(head.status.is_success(), "{}: {:?}", head.status, body.collect().await?.to_bytes());
        let mut bytes = 0;
        while let Some(frame) = body.frame().await {
            bytes += frame?.data_ref().map_or(0, bytes::Bytes::len);
        }
        ensure!(bytes >= load.least_bytes, "a reply had {bytes} bytes, not {} or more", load.least_bytes);
    }
    Ok(())
}
