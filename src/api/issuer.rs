//! The two OIDC discovery documents by which others verify a tenant's tokens.

use jiff::Timestamp;
use serde_json::json;

use crate::cluster::Cluster;
use crate::protocol::reply::{self, Response};
use crate::protocol::routes::KEYS_PATH;
use crate::status::{Result, Status};

pub(super) fn configuration(cluster: &Cluster) -> Result<Response> {
    let algorithm = cluster.keys.load().tokens.newest().token_algorithm().map_err(Status::internal)?;
    let server = cluster.own_url.clone().unwrap_or_else(|| format!("https://{}", cluster.installation.address));
    let document = json!({
        "issuer": cluster.issuer(), "jwks_uri": format!("{server}{KEYS_PATH}"), "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"], "id_token_signing_alg_values_supported": [algorithm],
    });
    Ok(reply::ok(reply::JSON, document.to_string()))
}

pub(super) fn keys(cluster: &Cluster) -> Result<Response> {
    let keys = cluster.keys.load();
    let public: Result<Vec<_>, _> = keys.tokens.in_force(Timestamp::now()).map(|key| key.public_jwk()).collect();
    Ok(reply::ok("application/jwk-set+json", json!({"keys": public.map_err(Status::internal)?}).to_string()))
}
