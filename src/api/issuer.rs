//! A tenant as the issuer of its tokens: signing them, and the two documents by which others verify them.

use jiff::Timestamp;
use serde_json::json;

use crate::cluster::Cluster;
use crate::protocol::reply::{self, Response};
use crate::auth::token::{Claims, ISSUER};
use crate::status::{Result, Status};

pub const KEYS_PATH: &str = "/openid/v1/jwks";

impl Cluster {
    /// With an address of its own, anyone who is shown a token can find its keys from `iss`.
    fn issuer(&self) -> &str {
        self.own_url.as_deref().unwrap_or(ISSUER)
    }

    pub fn sign(&self, claims: &Claims) -> Result<String> {
        claims.sign(&self.keys.load(), self.issuer()).map_err(Status::internal)
    }
}

pub(super) fn configuration(cluster: &Cluster) -> Response {
    let server = cluster.own_url.clone().unwrap_or_else(|| format!("https://{}", cluster.installation.address));
    let document = json!({
        "issuer": cluster.issuer(), "jwks_uri": format!("{server}{KEYS_PATH}"), "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"], "id_token_signing_alg_values_supported": ["ES256"],
    });
    reply::ok(reply::JSON, document.to_string())
}

pub(super) fn keys(cluster: &Cluster) -> Result<Response> {
    let keys = cluster.keys.load();
    let public: Result<Vec<_>, _> = keys.tokens.in_force(Timestamp::now()).map(|key| key.public_jwk()).collect();
    Ok(reply::ok("application/jwk-set+json", json!({"keys": public.map_err(Status::internal)?}).to_string()))
}
