//! A replica's lease, under which it owns tenants.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::Etcd;
use crate::store::error::LogError;

const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
/// The fraction of a lease's TTL that is relied on. The rest allows for clocks that run at different rates.
const TRUSTED_SHARE: f64 = 0.9;

#[derive(Debug)]
pub struct Lease {
    pub id: i64,
    asked_at: Instant,
    /// When the lease stops being valid, in milliseconds from `asked_at`.
    valid_until: AtomicU64,
    /// Cancelled once etcd has said that the lease is over.
    pub ended: CancellationToken,
}

impl Lease {
    /// Gets a lease, and renews it until it ends.
    pub async fn take(etcd: &Arc<Etcd>) -> Result<Arc<Self>, LogError> {
        let asked_at = Instant::now();
        let granted = etcd.grant().await?;
        let lease = Self { id: granted.id, asked_at, valid_until: AtomicU64::new(0), ended: CancellationToken::new() };
        lease.extend(asked_at, granted.seconds);
        let lease = Arc::new(lease);
        tokio::spawn(lease.ended.clone().run_until_cancelled_owned(lease.clone().keep(etcd.clone())));
        Ok(lease)
    }

    /// Whether the lease is still valid, so that no other replica can own this one's tenants. It depends on no
    /// background task, so it is correct immediately after the process was paused.
    pub fn is_valid(&self) -> bool {
        self.asked_at.elapsed().as_millis() < self.valid_until.load(Ordering::Relaxed).into()
    }

    /// Ends the lease locally, and then revokes it in etcd, where it would otherwise have to expire.
    pub async fn end(&self, etcd: &Etcd) {
        self.lapse();
        if let Err(error) = etcd.revoke(self.id).await {
            tracing::debug!("cannot give the lease back: {error}");
        }
    }

    fn lapse(&self) {
        self.ended.cancel();
        self.valid_until.store(0, Ordering::Relaxed);
    }

    /// The TTL counts from when the request was sent, which is safe because etcd began counting later.
    fn extend(&self, asked_at: Instant, seconds: i64) {
        let until = asked_at - self.asked_at + Duration::from_secs(seconds.unsigned_abs()).mul_f64(TRUSTED_SHARE);
        self.valid_until.store(until.as_millis() as u64, Ordering::Relaxed);
    }

    async fn keep(self: Arc<Self>, etcd: Arc<Etcd>) {
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            let asked_at = Instant::now();
            match etcd.renew(self.id).await {
                Ok(seconds) if seconds <= 0 || self.ended.is_cancelled() => return self.lapse(),
                Ok(seconds) => self.extend(asked_at, seconds),
                Err(error) => tracing::debug!("cannot renew the lease: {error}"),
            }
        }
    }
}
