//! Serves `/openapi/v2` and `/openapi/v3`. A missing document is built off the request threads.

use http::header::LOCATION;
use http::{HeaderMap, StatusCode};

use super::list_apis;
use crate::api::aggregation;
use crate::cluster::api_services::cache::Listing;
use crate::cluster::blocking_pool::BlockingPool;
use crate::cluster::catalog::openapi::{V2, V2_PROTOBUF, V3, v3_document};
use crate::cluster::{Authorized, Catalog};
use crate::protocol::media::{self, MediaRange};
use crate::protocol::reply::{self, Response};
use crate::status::{Result, Status};

/// The media type that kubectl asks for. It is not valid in a response's `Content-Type`.
const V2_PROTOBUF_ASKED: &str = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";

/// `path` is what follows `/openapi/`.
pub async fn serve(catalog: &Catalog, path: &str, request: &Authorized) -> Result<Option<Response>> {
    let (cluster, headers, own) = (&request.cluster, request.http.headers(), &catalog.openapi);
    if path == "v2" {
        let local = match own.v2.get() {
            Some(built) => built,
            None => BlockingPool::Work.run(cluster, || own.v2(catalog)).await,
        };
        return serve_v2(aggregation::extend_v2(cluster, local).await.as_deref().unwrap_or(local), headers).map(Some);
    }
    if path == "v3" {
        let answer = || {
            let index = &own.v3(catalog).index;
            aggregation::extend(cluster, Listing::OpenApi, index).as_ref().unwrap_or(index).serve(headers)
        };
        return Ok(Some(list_apis(cluster, own.v3.get().is_some(), answer).await));
    }
    let Some(path) = path.strip_prefix("v3/") else { return Ok(None) };
    let V3 { documents, .. } = list_apis(cluster, own.v3.get().is_some(), || own.v3(catalog)).await;
    let (Some(document), hash) = (documents.get(path), request.info.query.text("hash")) else { return Ok(None) };
    if !hash.is_empty() && hash != document.hash {
        let mut response = reply::with_body(StatusCode::MOVED_PERMANENTLY, reply::TEXT, reply::full(""));
        response.headers_mut().insert(LOCATION, document.url().parse().map_err(Status::internal)?);
        return Ok(Some(response));
    }
    let content = match document.content.get() {
        Some(built) => built,
        None => {
            BlockingPool::Work.run(cluster, || document.content.get_or_init(|| v3_document(&document.resources))).await
        }
    };
    Ok(content.as_ref().map(|own| if hash.is_empty() { own.serve(headers) } else { own.serve_immutable(headers) }))
}

fn serve_v2(document: &V2, headers: &HeaderMap) -> Result<Response> {
    let chosen = MediaRange::accepted(headers).iter().find_map(|range| match range.media_type() {
        reply::JSON => Some(&document.json),
        V2_PROTOBUF | V2_PROTOBUF_ASKED => Some(&document.protobuf),
        _ => None,
    });
    let refusal = || media::not_acceptable(format_args!("/openapi/v2 is served as application/json or {V2_PROTOBUF}"));
    Ok(chosen.ok_or_else(refusal)?.serve(headers))
}
