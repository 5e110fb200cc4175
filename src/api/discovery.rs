//! Serves a tenant's discovery and OpenAPI documents, with its aggregated APIs added.

pub(super) mod openapi;

use serde_json::json;

use super::aggregation;
use crate::cluster::api_services::AggregatedApis;
use crate::cluster::api_services::cache::Listing;
use crate::cluster::blocking_pool::BlockingPool;
use crate::cluster::catalog::discovery::Discovery;
use crate::cluster::{Authorized, Cluster};
use crate::protocol::key_order;
use crate::protocol::media::MediaRange;
use crate::protocol::reply::{self, Response};
use crate::status::Result;

pub(super) async fn serve(path: &str, request: &Authorized) -> Result<Option<Response>> {
    let (cluster, catalog) = (&request.cluster, request.cluster.await_catalog().await);
    let (known, build) = (|| catalog.built_discovery(), || catalog.discovery(&cluster.account.memory));
    let documents = BlockingPool::Listings.build(cluster, known, catalog.listing_bytes(), build).await?;
    Ok(list_apis(cluster, || answer(&documents, path, request)).await)
}

/// Answers from a listing of the tenant's APIs, which may have to have aggregated APIs added.
async fn list_apis<T>(cluster: &Cluster, answer: impl FnOnce() -> T) -> T {
    if AggregatedApis::of(cluster).0.is_empty() { answer() } else { BlockingPool::Listings.run(cluster, answer).await }
}

fn answer(documents: &Discovery, path: &str, request: &Authorized) -> Option<Response> {
    let headers = request.http.headers();
    let wants_aggregated = || {
        let form = |range: &MediaRange| match (range.media_type(), range.parameter("as"), range.parameter("v")) {
            (reply::JSON, Some("APIGroupDiscoveryList"), Some("v2")) => Some(true),
            (reply::JSON, None, _) => Some(false),
            _ => None,
        };
        MediaRange::accepted(headers).iter().find_map(form) == Some(true)
    };
    let extended =
        |listing, local| aggregation::extend(&request.cluster, listing, local).as_ref().unwrap_or(local).serve(headers);
    Some(match path {
        "/api" if wants_aggregated() => documents.aggregated_core.serve(headers),
        "/apis" if wants_aggregated() => extended(Listing::AggregatedGroups, &documents.aggregated_groups),
        "/apis" => extended(Listing::Groups, documents.legacy.get(path)?),
        "/api" => {
            let address = json!({"clientCIDR": "0.0.0.0/0", "serverAddress": request.cluster.installation.address});
            let versions = json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [address]});
            reply::ok(reply::JSON, key_order::line(&versions))
        }
        _ => documents.legacy.get(path)?.serve(headers),
    })
}
