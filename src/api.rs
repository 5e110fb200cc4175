//! The Kubernetes API of one tenant: routing, reads, the write path, discovery and OpenAPI.

pub mod activity;
pub mod aggregation;
pub mod aside;
mod backlog;
pub mod base;
pub mod body;
mod catalog;
mod client;
mod cluster;
mod components;
pub mod custom;
mod discovery;
pub mod doctor;
mod extension;
mod filter;
pub mod health;
mod issuer;
mod list;
mod media;
pub mod metrics;
pub mod oidc;
mod openapi;
mod pass;
pub mod peer;
pub mod period;
mod prebuilt;
mod present;
pub mod relay;
pub mod reply;
pub mod request;
mod resource;
mod reviews;
pub mod routes;
mod standalone;
mod subresources;
mod verbs;
mod watch;
mod write;

use std::sync::Arc;

use hyper::body::Incoming;

use crate::sleep::Activity;
use crate::cluster::api_services::ApiServices;
use crate::cluster::blocking_pool::BlockingPool;
use crate::cluster::journal::Journal;
use crate::protocol::reply::Response;
use crate::protocol::request::{RequestInfo, Target, Verb};
use crate::schema::selector::FieldTerm;
use crate::status::{Result, Status};
use crate::user::User;
pub use crate::cluster::catalog::Catalog;
pub use self::client::Client;
pub use crate::cluster::{Backend, Cluster, Controllers, EventHandler, Installation, ManagementApi, Settings};
pub use crate::admission::dynamic::{HookSettings, Hooks, HostWrite};
pub use crate::cluster::credential_guard::CredentialGuard;
pub use crate::cluster::resource::Resource;
pub use crate::standalone::Standalone;
pub use self::rest::subresources::CONNECTIONS;
pub use self::rest::watch::STALL_TIME;
pub use self::write::{DeleteOptions, Origin, Preconditions, Staged};

/// A request that its user may make. Only [`Authorized::check`] makes one.
pub struct Authorized {
    pub cluster: Arc<Cluster>,
    pub user: Arc<User>,
    pub info: RequestInfo,
    pub http: http::Request<Incoming>,
    pub pass: CredentialGuard,
    /// Set when the user may do this only to the objects that match.
    confined_to: Option<FieldTerm>,
    _proof: Checked,
}

struct Checked;

impl Authorized {
    pub fn check(
        cluster: Arc<Cluster>,
        user: Arc<User>,
        pass: CredentialGuard,
        info: RequestInfo,
        http: http::Request<Incoming>,
    ) -> Result<Self> {
        let confined_to = cluster
            .authorize(&user, &info.access(http.method()))
            .inspect_err(|_| Journal::note_request(&cluster, &user, &info))?;
        // A watch counts only as it begins, or one forgotten terminal would keep the tenant awake.
        let visit = (!pass.is_anonymous()).then(|| Activity::visit(&cluster, &user)).flatten();
        let pass = pass.during(visit.filter(|_| info.verb != Verb::Watch));
        Ok(Self { cluster, user, info, http, pass, confined_to, _proof: Checked })
    }
}

pub async fn serve(request: Authorized) -> Result<Response> {
    if !request.cluster.settings.load().imports.is_empty() {
        request.cluster.backend.provide_imports(&request.cluster).await;
    }
    let Some(target) = &request.info.target else {
        return Box::pin(routes::serve(request)).await;
    };
    if !target.group.is_empty()
        && let Some(api_service) = ApiServices::of(&request.cluster).find(&target.group, &target.version)
    {
        return Box::pin(aggregation::forward(request, api_service)).await;
    }
    let resource = match request.cluster.base_catalog.find(&target.group, &target.version, &target.resource) {
        Some(_) => request.cluster.base_catalog.route(target),
        None => Box::pin(request.cluster.await_catalog()).await.route(target),
    };
    let resource = resource.inspect_err(|_| request.note_failure())?;
    let Some(warning) = resource.deprecation().map(String::from) else {
        return serve_resource(request, resource).await;
    };
    let mut response =
        Box::pin(serve_resource(request, resource)).await.unwrap_or_else(|status| reply::failure(&status));
    reply::add_warnings(&mut response, &[warning]);
    Ok(response)
}

async fn serve_resource(request: Authorized, resource: Arc<Resource>) -> Result<Response> {
    let (target, verb) = (request.target(), request.info.verb);
    if !resource.supports(target, verb) {
        return Err(Status::method_not_allowed("the server does not allow this method on the requested resource")
            .with_details());
    }
    if let Some(subresource) = subresources::Special::of(&resource, target) {
        return Box::pin(subresource.serve(request, resource)).await;
    }
    match verb {
        _ if resource.storage == components::RESOURCE => components::serve(&request, &resource),
        _ if metrics::is_one(&resource) => Box::pin(metrics::serve(request, resource)).await,
        Verb::Get => list::get(&request, &resource).await,
        Verb::List => Box::pin(list::list(&request, &resource)).await,
        Verb::Watch => watch::serve(request, resource),
        Verb::Create if !resource.is_stored() => Box::pin(reviews::serve(request, resource)).await,
        _ => Box::pin(verbs::write(request, resource)).await,
    }
}

/// Answers from a listing of the tenant's APIs, which may have to be built, or to have aggregated APIs added.
async fn list_apis<T>(cluster: &Cluster, is_built: bool, answer: impl FnOnce() -> T) -> T {
    if is_built && ApiServices::of(cluster).0.is_empty() {
        answer()
    } else {
        BlockingPool::Listings.run(cluster, answer).await
    }
}

impl Authorized {
    /// What the path names, which for a request that was routed to a resource is never absent.
    pub fn target(&self) -> &Target {
        static NONE: Target = Target::NONE;
        self.info.target.as_ref().unwrap_or(&NONE)
    }

    fn note_failure(&self) {
        Journal::note_request(&self.cluster, &self.user, &self.info);
    }
}
