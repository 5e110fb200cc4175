//! Checks ID tokens against the keys of a tenant's OIDC provider. Keys are fetched only when a token needs them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::ACCEPT;
use http::{Request, Uri};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;
use uuid::Uuid;

use crate::cluster::Cluster;
use crate::protocol::reply;
use crate::auth::oidc::{Claims, KeySet, Oidc};
use crate::auth::revocation::Provenance;
use crate::outbound::{self, Dialer, HTTPS_PORT, Route, Trust};
use crate::user::User;

/// After this, keys are fetched again, so that one that the provider has withdrawn stops working.
const MAX_AGE: Duration = Duration::from_secs(15 * 60);
/// Anyone can send a token that names an unknown key. So after a burst, there is at most one fetch an interval.
const FETCH_INTERVAL: Duration = Duration::from_secs(10);
const FETCH_BURST: u32 = 3;
const FETCH_TIME: Duration = Duration::from_secs(10);
const MAX_DOCUMENT_BYTES: usize = 256 << 10;

/// Why a token is refused that none of the known keys signed.
#[derive(Clone, Copy, Default, thiserror::Error, Debug)]
enum Refusal {
    #[default]
    #[error("none of its issuer's keys signed it")]
    UnknownKey,
    #[error("its issuer's keys cannot be fetched; Lodger's log says why")]
    Unfetched,
    #[error("its issuer's keys cannot be fetched from a host that is not in oidcProviders; Lodger's log names it")]
    NotAllowed,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:.200} is not among the hosts that OIDC keys may come from; the server's operator lists them in oidcProviders"
)]
struct NotAllowed(String);

/// Made for a tenant when it is first shown such a token.
#[derive(Default)]
struct Cache {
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

impl Cache {
    /// The token's claims, and whether the key that signed it was fetched lately.
    fn verify(&self, oidc: &Oidc, token: &str) -> Option<(Claims, bool)> {
        let fetched = self.fetched.lock().clone()?;
        let is_same =
            fetched.from.issuer == oidc.issuer && fetched.from.certificate_authority == oidc.certificate_authority;
        Some((is_same.then(|| fetched.keys.verify(token))??, fetched.at.elapsed() < MAX_AGE))
    }

    /// A failure leaves the keys as they were.
    async fn refresh(
        self: Arc<Self>,
        cluster: Arc<Cluster>,
        from: Oidc,
        mut turn: OwnedMutexGuard<Allowance>,
    ) -> Refusal {
        if turn.take(Instant::now()) {
            let fetched = tokio::time::timeout(FETCH_TIME, fetch(&cluster, &from)).await;
            let fetched = fetched.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer in {FETCH_TIME:?}")));
            turn.refusal = match &fetched {
                Ok(_) => Refusal::UnknownKey,
                Err(error) if error.is::<NotAllowed>() => Refusal::NotAllowed,
                Err(_) => Refusal::Unfetched,
            };
            match fetched {
                Ok(keys) => *self.fetched.lock() = Some(Arc::new(Fetched { from, keys, at: Instant::now() })),
                Err(error) => {
                    let cause = error.to_string();
                    tracing::warn!(tenant = cluster.name, issuer = from.issuer, cause, "cannot fetch OIDC keys");
                }
            }
        }
        turn.refusal
    }
}

/// Gives nothing unless the token says that it is from the tenant's provider. Otherwise, its user or why it has none.
pub async fn authenticate(cluster: &Arc<Cluster>, token: &str) -> Option<Result<(User, Provenance), String>> {
    let settings = cluster.settings.load_full();
    let oidc = settings.oidc.as_ref().filter(|oidc| oidc.is_named_by(token))?;
    let (claims, now) = (verify(cluster, oidc, token).await, Timestamp::now());
    let found = claims.map_err(|refusal| refusal.to_string()).and_then(|claims| oidc.user(&claims, now));
    Some(found.and_then(|(user, provenance)| match cluster.keys.load().honour(&provenance, now) {
        true => Ok((user, provenance)),
        false => Err("it has been revoked".to_owned()),
    }))
}

async fn verify(cluster: &Arc<Cluster>, oidc: &Oidc, token: &str) -> Result<Claims, Refusal> {
    let cache = cluster.store.derived(&[], Cache::default);
    let turn = match cache.verify(oidc, token) {
        Some((claims, true)) => return Ok(claims),
        // One request fetches anew, and the others do not wait for a provider that may be down.
        Some((claims, false)) => match cache.turn.clone().try_lock_owned() {
            Ok(turn) => turn,
            Err(_) => return Ok(claims),
        },
        None => cache.turn.clone().lock_owned().await,
    };
    if let Some((claims, true)) = cache.verify(oidc, token) {
        return Ok(claims);
    }
    // In a task, so that a client that hangs up cannot use the allowance up for nothing.
    let refreshed = tokio::spawn(cache.clone().refresh(cluster.clone(), oidc.clone(), turn)).await;
    cache.verify(oidc, token).map(|(claims, _)| claims).ok_or(refreshed.unwrap_or(Refusal::Unfetched))
}

/// Fails if no key could ever be fetched from this issuer.
pub async fn check_issuer(dialer: &Dialer, oidc: &Oidc) -> anyhow::Result<()> {
    let route = route(dialer, Uuid::nil(), oidc, &oidc.issuer.parse()?)?;
    if dialer.allows(&route.address).await { Ok(()) } else { Err(NotAllowed(route.authority).into()) }
}

async fn fetch(cluster: &Cluster, oidc: &Oidc) -> anyhow::Result<KeySet> {
    #[derive(Deserialize)]
    struct Provider {
        issuer: String,
        jwks_uri: String,
    }
    #[derive(Deserialize)]
    struct Jwks {
        keys: Vec<Value>,
    }
    let discovery = format!("{}/.well-known/openid-configuration", oidc.issuer.trim_end_matches('/'));
    let Provider { issuer, jwks_uri } = get(cluster, oidc, &discovery).await?;
    anyhow::ensure!(issuer == oidc.issuer, "the provider calls itself {:.200}", format!("{issuer:?}"));
    Ok(KeySet::new(&get::<Jwks>(cluster, oidc, &jwks_uri).await?.keys))
}

fn route(dialer: &Dialer, tenant: Uuid, oidc: &Oidc, url: &Uri) -> anyhow::Result<Route> {
    let Some(authority) = url.authority().filter(|_| url.scheme_str() == Some("https")) else {
        anyhow::bail!("{:.200} is not an https URL", url.to_string());
    };
    let host = authority.host().trim_matches(['[', ']']);
    Ok(Route {
        tenant,
        address: dialer.oidc_address(host, authority.port_u16().unwrap_or(HTTPS_PORT)),
        server_name: host.to_owned(),
        authority: authority.to_string(),
        trust: Trust::Bundle(oidc.certificate_authority.clone().into()),
    })
}

async fn get<T: DeserializeOwned>(cluster: &Cluster, oidc: &Oidc, url: &str) -> anyhow::Result<T> {
    let (dialer, url) = (&cluster.installation.dialer, url.parse()?);
    let route = route(dialer, cluster.uid, oidc, &url)?;
    let path = url.path_and_query().map_or("/", |path| path.as_str());
    let request = Request::get(path).header(ACCEPT, reply::JSON).body(Bytes::new())?;
    let response = match dialer.send(route.clone(), None, request).await {
        Err(outbound::Error::Forbidden(_)) => return Err(NotAllowed(route.authority).into()),
        response => response?,
    };
    let response = outbound::read(response, MAX_DOCUMENT_BYTES).await?;
    anyhow::ensure!(response.status().is_success(), "{path:.200} answered {}", response.status());
    serde_json::from_slice(response.body()).map_err(|error| anyhow::anyhow!("{path:.200}: {:.200}", error.to_string()))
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
