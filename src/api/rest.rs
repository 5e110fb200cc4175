//! Serves the verbs and subresources of a tenant's resources.

mod backlog;
mod components;
mod filter;
mod list;
pub mod metrics;
mod reviews;
mod serializer;
mod subresources;
mod verbs;
mod watch;

use std::sync::Arc;

pub use self::subresources::CONNECTIONS;
pub use self::watch::STALL_TIME;
use crate::cluster::{Authorized, Resource};
use crate::protocol::reply::Response;
use crate::protocol::request::Verb;
use crate::status::{Result, Status};

pub(super) async fn serve(request: Authorized, resource: Arc<Resource>) -> Result<Response> {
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
