//! The paths that name no resource. Nothing else is served: the router, `/` and the isolation tests read this table.

use std::sync::Arc;

use http::Method;

use super::reply::Response;
use crate::cluster::{Authorized, ManagementApi};
use crate::api::{aggregation, health, issuer};
use crate::cluster::catalog::{self, openapi};
use crate::api::discovery::list_apis;
use crate::status::{Result, Status};

pub struct Route {
    pub path: &'static str,
    /// Whether the paths under it are its too.
    pub is_tree: bool,
    pub handler: Handler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handler {
    /// The same for all tenants, so it is answered even when the request names none.
    Health,
    Discovery,
    OpenApi,
    IssuerConfiguration,
    IssuerKeys,
    /// The management API's alone, as is the next.
    Host,
    Installation,
}

const fn exact(path: &'static str, handler: Handler) -> Route {
    Route { path, is_tree: false, handler }
}

const fn tree(path: &'static str, handler: Handler) -> Route {
    Route { path, is_tree: true, handler }
}

pub const ROUTES: &[Route] = &[
    exact("", Handler::Discovery),
    tree("/api", Handler::Discovery),
    tree("/apis", Handler::Discovery),
    exact("/openapi/v2", Handler::OpenApi),
    tree("/openapi/v3", Handler::OpenApi),
    exact("/version", Handler::Health),
    tree("/healthz", Handler::Health),
    tree("/livez", Handler::Health),
    tree("/readyz", Handler::Health),
    exact("/.well-known/openid-configuration", Handler::IssuerConfiguration),
    exact(issuer::KEYS_PATH, Handler::IssuerKeys),
    exact("/host/objects", Handler::Host),
    exact("/host/leftovers", Handler::Host),
    exact("/installation/certificates", Handler::Installation),
    exact("/installation/kubeconfig", Handler::Installation),
    exact("/installation/restore", Handler::Installation),
    exact("/installation/revocation", Handler::Installation),
    exact("/installation/rotation", Handler::Installation),
    exact("/installation/snapshot", Handler::Installation),
    exact("/metrics", Handler::Installation),
    exact("/usage", Handler::Installation),
];

impl Route {
    pub fn of(path: &str) -> Option<&'static Self> {
        let covers = |route: &&Self| match path.trim_end_matches('/').strip_prefix(route.path) {
            Some("") => true,
            Some(rest) => route.is_tree && rest.starts_with('/'),
            None => false,
        };
        ROUTES.iter().find(covers)
    }

    pub fn is_for_tenants(&self) -> bool {
        !matches!(self.handler, Handler::Host | Handler::Installation)
    }
}

/// What `/` shows beside the API groups.
pub(super) fn listed() -> impl Iterator<Item = &'static str> {
    ROUTES.iter().filter(|route| route.is_for_tenants() && !route.path.is_empty()).map(|route| route.path)
}

fn management(request: &Authorized) -> Result<Arc<dyn ManagementApi>> {
    let missing = || catalog::nothing_at(format_args!("nothing is served at {:?}", request.info.path));
    request.cluster.management.clone().ok_or_else(missing)
}

pub(super) async fn serve(request: Authorized) -> Result<Response> {
    let (cluster, path, method) = (&request.cluster, request.info.path.trim_end_matches('/'), request.http.method());
    let found = match Route::of(path).map(|route| route.handler) {
        Some(Handler::Host) => return management(&request)?.serve_host(&request.info).await,
        Some(Handler::Installation) => return management(&request)?.serve_installation(request).await,
        _ if ![Method::GET, Method::HEAD].contains(method) => {
            return Err(Status::method_not_allowed(format_args!("{method} is not allowed on {path:?}")));
        }
        None => None,
        Some(Handler::Health) => health::serve(&request.info),
        Some(Handler::IssuerConfiguration) => Some(issuer::configuration(cluster)),
        Some(Handler::IssuerKeys) => Some(issuer::keys(cluster)?),
        Some(Handler::Discovery) => match aggregation::serve_path(path, &request)? {
            None => {
                let catalog = cluster.await_catalog().await;
                list_apis(cluster, catalog.has_discovery(), || catalog.discovery().serve(path, &request)).await
            }
            aggregated => aggregated,
        },
        Some(Handler::OpenApi) => match aggregation::serve_path(path, &request)? {
            None => openapi::serve(&*cluster.await_catalog().await, &path["/openapi/".len()..], &request).await?,
            aggregated => aggregated,
        },
    };
    found.ok_or_else(|| {
        request.note_failure();
        catalog::nothing_at(format_args!("nothing is served at {:?}", request.info.path))
    })
}
