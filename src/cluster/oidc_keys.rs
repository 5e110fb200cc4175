//! Caches the signing keys of a tenant's OIDC provider, and limits how often they are fetched.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use crate::auth::oidc::{Claims, KeySet, Oidc};

/// After this, keys are fetched again, so that one that the provider has withdrawn stops working.
const MAX_AGE: Duration = Duration::from_secs(15 * 60);
/// Anyone can send a token that names an unknown key. So after a burst, there is at most one fetch an interval.
const FETCH_INTERVAL: Duration = Duration::from_secs(10);
const FETCH_BURST: u32 = 3;

/// Why a token is refused that none of the known keys signed.
#[derive(Clone, Copy, Default, thiserror::Error, Debug)]
pub enum Refusal {
    #[default]
    #[error("none of its issuer's keys signed it")]
    UnknownKey,
    #[error("its issuer's keys cannot be fetched; Lodger's log says why")]
    Unfetched,
    #[error("its issuer's keys cannot be fetched from a host that is not in oidcProviders; Lodger's log names it")]
    NotAllowed,
}

#[derive(Default)]
pub struct KeyCache {
    fetched: Mutex<Option<Arc<Fetched>>>,
    /// Held during a fetch.
    turn: Arc<tokio::sync::Mutex<Allowance>>,
}

struct Fetched {
    from: Oidc,
    keys: KeySet,
    at: Instant,
}

#[derive(Default)]
struct Allowance {
    /// When a whole burst is allowed again.
    restored: Option<Instant>,
    /// What follows from the last fetch.
    refusal: Refusal,
}

impl Allowance {
    fn take(&mut self, now: Instant) -> bool {
        let restored = self.restored.map_or(now, |restored| restored.max(now)) + FETCH_INTERVAL;
        let is_allowed = restored <= now + FETCH_INTERVAL * FETCH_BURST;
        if is_allowed {
            self.restored = Some(restored);
        }
        is_allowed
    }
}

impl KeyCache {
    /// The token's claims, and whether the key that signed it was fetched lately.
    fn verify_cached(&self, oidc: &Oidc, token: &str) -> Option<(Claims, bool)> {
        let fetched = self.fetched.lock().clone()?;
        let is_same =
            fetched.from.issuer == oidc.issuer && fetched.from.certificate_authority == oidc.certificate_authority;
        Some((is_same.then(|| fetched.keys.verify(token))??, fetched.at.elapsed() < MAX_AGE))
    }

    /// Verifies a token's signature. `fetch` runs only if the cached keys are old or do not verify it.
    pub async fn verify<F>(
        self: &Arc<Self>,
        oidc: &Oidc,
        token: &str,
        fetch: impl FnOnce() -> F,
    ) -> Result<Claims, Refusal>
    where
        F: Future<Output = Result<KeySet, Refusal>> + Send + 'static,
    {
        let turn = match self.verify_cached(oidc, token) {
            Some((claims, true)) => return Ok(claims),
            // One request fetches anew, and the others do not wait for a provider that may be down.
            Some((claims, false)) => match self.turn.clone().try_lock_owned() {
                Ok(turn) => turn,
                Err(_) => return Ok(claims),
            },
            None => self.turn.clone().lock_owned().await,
        };
        if let Some((claims, true)) = self.verify_cached(oidc, token) {
            return Ok(claims);
        }
        // In a task, so that a client that hangs up cannot use the allowance up for nothing.
        let refreshed = tokio::spawn(self.clone().refresh(fetch(), oidc.clone(), turn)).await;
        self.verify_cached(oidc, token).map(|(claims, _)| claims).ok_or(refreshed.unwrap_or(Refusal::Unfetched))
    }

    /// A failure leaves the keys as they were.
    async fn refresh(
        self: Arc<Self>,
        fetch: impl Future<Output = Result<KeySet, Refusal>>,
        from: Oidc,
        mut turn: OwnedMutexGuard<Allowance>,
    ) -> Refusal {
        if turn.take(Instant::now()) {
            turn.refusal = match fetch.await {
                Ok(keys) => {
                    *self.fetched.lock() = Some(Arc::new(Fetched { from, keys, at: Instant::now() }));
                    Refusal::UnknownKey
                }
                Err(refusal) => refusal,
            };
        }
        turn.refusal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_there_is_one_fetch_an_interval() {
        let (mut allowance, start) = (Allowance::default(), Instant::now());
        let seconds = (0..35).chain(100..105);
        let allowed: Vec<_> = seconds.filter(|second| allowance.take(start + Duration::from_secs(*second))).collect();
        assert_eq!(allowed, [0, 1, 2, 10, 20, 30, 100, 101, 102]);
    }
}
