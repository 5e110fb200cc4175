//! Serves a tenant's discovery and OpenAPI documents, with its aggregated APIs added.

pub(super) mod openapi;

use serde_json::json;

use super::aggregation;
use crate::cluster::api_services::AggregatedApis;
use crate::cluster::api_services::cache::Listing;
use crate::cluster::blocking_pool::BlockingPool;
use crate::cluster::catalog::discovery::Discovery;
use crate::cluster::{Authorized, Cluster};
use crate::protocol::media::MediaRange;
use crate::protocol::reply::{self, Response};

pub(super) async fn serve(path: &str, request: &Authorized) -> Option<Response> {
    let catalog = request.cluster.await_catalog().await;
    list_apis(&request.cluster, catalog.has_discovery(), || answer(catalog.discovery(), path, request)).await
}

/// Answers from a listing of the tenant's APIs, which may have to be built, or to have aggregated APIs added.
async fn list_apis<T>(cluster: &Cluster, is_built: bool, answer: impl FnOnce() -> T) -> T {
    if is_built && AggregatedApis::of(cluster).0.is_empty() {
        answer()
    } else {
        BlockingPool::Listings.run(cluster, answer).await
    }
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
            reply::ok(reply::JSON, versions.to_string())
        }
        _ => documents.legacy.get(path)?.serve(headers),
    })
}
