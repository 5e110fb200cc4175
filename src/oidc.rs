//! Checks ID tokens against the keys of a tenant's OIDC provider. Keys are fetched only when a token needs them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::ACCEPT;
use http::{Request, Uri};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use uuid::Uuid;

use crate::auth::oidc::{KeySet, Oidc};
use crate::auth::revocation::Provenance;
use crate::cluster::Cluster;
use crate::cluster::oidc_keys::Refusal;
use crate::outbound::{self, Destination, Dialer, HTTPS_PORT, Trust};
use crate::protocol::reply;
use crate::user::User;

const FETCH_TIME: Duration = Duration::from_secs(10);
const MAX_DOCUMENT_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:.200} is not among the hosts that OIDC keys may come from; the server's operator lists them in oidcProviders"
)]
struct NotAllowed(String);

/// Returns `None` unless the token names the tenant's provider. Otherwise returns its user, or why it is refused.
pub async fn authenticate(cluster: &Arc<Cluster>, token: &str) -> Option<Result<(User, Provenance), String>> {
    let settings = cluster.settings.load_full();
    let oidc = settings.oidc.as_ref().filter(|oidc| oidc.is_named_by(token))?;
    let keys = cluster.oidc_keys.get_or_init(Arc::default);
    let claims = keys.verify(oidc, token, || fetch_or_log(cluster.clone(), oidc.clone())).await;
    let now = Timestamp::now();
    let found = claims.map_err(|refusal| refusal.to_string()).and_then(|claims| oidc.user(&claims, now));
    Some(found.and_then(|(user, provenance)| match cluster.keys.load().accepts(&provenance, now) {
        true => Ok((user, provenance)),
        false => Err("it has been revoked".to_owned()),
    }))
}

async fn fetch_or_log(cluster: Arc<Cluster>, from: Oidc) -> Result<KeySet, Refusal> {
    let fetched = tokio::time::timeout(FETCH_TIME, fetch(&cluster, &from)).await;
    let fetched = fetched.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer in {FETCH_TIME:?}")));
    fetched.map_err(|error| {
        let cause = error.to_string();
        tracing::warn!(tenant = cluster.name, issuer = from.issuer, cause, "cannot fetch OIDC keys");
        if error.is::<NotAllowed>() { Refusal::NotAllowed } else { Refusal::Unfetched }
    })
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

fn route(dialer: &Dialer, tenant: Uuid, oidc: &Oidc, url: &Uri) -> anyhow::Result<Destination> {
    let Some(authority) = url.authority().filter(|_| url.scheme_str() == Some("https")) else {
        anyhow::bail!("{:.200} is not an https URL", url.to_string());
    };
    let host = authority.host().trim_matches(['[', ']']);
    Ok(Destination {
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
