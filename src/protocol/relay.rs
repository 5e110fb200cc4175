//! What all proxied requests have in common, whether they go to the host or to an aggregated API.

use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::reply::BoxError;

const TUNNEL_BUFFER_BYTES: usize = 64 << 10;

/// The headers that are forwarded, which excludes hop-by-hop headers and any that carry an identity.
pub fn passed_on(headers: &HeaderMap) -> HeaderMap {
    const PER_HOP: [&str; 9] = [
        "authorization",
        "connection",
        "content-length",
        "host",
        "keep-alive",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
    ];
    const PREFIXES: [&str; 4] = ["impersonate-", "x-remote-", "x-kubernetes-", "audit-"];
    let is_passed = |name: &str| !PER_HOP.contains(&name) && !PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let mut passed: HeaderMap = headers
        .iter()
        .filter(|(name, _)| is_passed(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    if passed.contains_key(http::header::UPGRADE) {
        passed.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
    passed
}

/// Carries bytes both ways between two upgraded connections.
pub async fn tunnel(client: OnUpgrade, server: OnUpgrade) {
    let carry = async {
        let (mut client, mut server) = (TokioIo::new(client.await?), TokioIo::new(server.await?));
        tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, TUNNEL_BUFFER_BYTES, TUNNEL_BUFFER_BYTES)
            .await?;
        Ok::<_, BoxError>(())
    };
    if let Err(error) = carry.await {
        tracing::debug!("a tunnel ended: {error}");
    }
}
