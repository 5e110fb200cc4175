//! Aggregated APIs: group versions that an APIService hands to a server of the tenant's.
//!
//! Only requests for such an API's own resources wait for its server. Discovery and OpenAPI are answered from what the
//! last [`probe`] learned.

mod listing;
mod objects;
mod probe;
mod proxy;
mod swagger;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;

pub(super) use self::listing::{Listing, extend};
pub(super) use self::proxy::forward;
pub(super) use self::swagger::extend_v2;
pub use self::objects::{Collection, Collections, Member};
pub use self::probe::{Availability, forget, probe};
use crate::cluster::api_services::cache::Discovered;
use crate::cluster::client_config::{ClientConfig, ServiceReference};
use crate::protocol::prebuilt::Prebuilt;
use crate::protocol::reply::Response;
use crate::cluster::{Authorized, Catalog, Cluster};
use crate::kinds::custom::preference;
use crate::kinds::{conditions, defaults};
use crate::status::{Result, Status};
use crate::store::Object;

pub const API_SERVICES: &str = "apiservices.apiregistration.k8s.io";

/// An APIService that names a Service.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiService {
    group: String,
    version: String,
    group_priority_minimum: i32,
    version_priority: i32,
    #[serde(flatten)]
    peer: ClientConfig,
    /// Why it is not available, as its condition says.
    #[serde(skip)]
    pub unavailable_reason: Option<String>,
}

impl ApiService {
    /// Kubernetes' own APIs stay where they are, so that no tenant can lock itself out.
    fn read(object: &Object) -> Option<Arc<Self>> {
        let object: serde_json::Value = object.view().ok()?;
        let mut api_service = Self::deserialize(&object["spec"]).ok()?;
        if !conditions::is_true(&object, "Available") {
            let condition = conditions::find(&object, "Available");
            api_service.unavailable_reason = Some(condition.map_or("not checked yet", |own| defaults::text(own, "message")).to_owned());
        }
        let is_builtin = Catalog::builtin().versions().any(|own| api_service.is(&own[0].group, &own[0].version));
        (api_service.service().is_some() && !is_builtin).then(|| Arc::new(api_service))
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.version, self.group)
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn service(&self) -> Option<&ServiceReference> {
        self.peer.service.as_ref()
    }

    fn is(&self, group: &str, version: &str) -> bool {
        self.group == group && self.version == version
    }

    /// `apis/GROUP/VERSION`.
    fn path(&self) -> String {
        format!("apis/{}/{}", self.group, self.version)
    }

    fn require_available(&self) -> Result<()> {
        self.unavailable_reason.as_ref().map_or(Ok(()), |why| Err(self.unavailable(why)))
    }

    /// Clients match the first words.
    fn unavailable(&self, why: impl std::fmt::Display) -> Status {
        let name = self.name();
        Status::unavailable(format_args!(
            "the server is currently unable to handle the request: APIService {name}: {why}"
        ))
    }
}

/// In the order of discovery.
pub struct ApiServices(pub Vec<Arc<ApiService>>);

impl ApiServices {
    pub fn of(cluster: &Cluster) -> Arc<Self> {
        cluster.store.derived(&[API_SERVICES], || {
            let objects = cluster.store.peek_all(API_SERVICES, "");
            let mut all: Vec<_> = objects.iter().filter_map(|object| (*object.memo(ApiService::read)).clone()).collect();
            all.sort_by(|one, other| preference(&one.version).cmp(&preference(&other.version)));
            all.sort_by_key(|own| {
                (Reverse(own.group_priority_minimum), own.group.clone(), Reverse(own.version_priority))
            });
            Self(all)
        })
    }

    pub fn find(&self, group: &str, version: &str) -> Option<Arc<ApiService>> {
        self.0.iter().find(|api_service| api_service.is(group, version)).cloned()
    }
}

/// Made for a tenant when it first has an aggregated API.
#[derive(Default)]
struct Cache {
    /// By the APIService's name.
    discovered: HashMap<String, Arc<Discovered>>,
    listings: HashMap<Listing, listing::Extended>,
    v2: Option<swagger::Merged>,
}

impl Cache {
    fn of(cluster: &Cluster) -> Arc<Mutex<Self>> {
        cluster.store.derived(&[], Mutex::default)
    }
}

fn discovered(cluster: &Cluster, api_service: &ApiService) -> Option<Arc<Discovered>> {
    Cache::of(cluster).lock().discovered.get(&api_service.name()).cloned()
}

/// Answers a path that names no resource, if it is about an aggregated API alone.
pub(super) fn serve_path(path: &str, request: &Authorized) -> Result<Option<Response>> {
    let (cluster, headers) = (&request.cluster, request.http.headers());
    let (is_openapi, path) = path.strip_prefix("/openapi/v3").map_or((false, path), |rest| (true, rest));
    let Some(path) = path.strip_prefix("/apis/") else { return Ok(None) };
    let api_services = ApiServices::of(cluster);
    let Some((group, version)) = path.split_once('/') else {
        let is_aggregated = !is_openapi && api_services.0.iter().any(|api_service| api_service.group == path);
        return Ok(is_aggregated.then(|| listing::group(cluster, &api_services, path).serve(headers)));
    };
    let Some(api_service) = api_services.find(group, version) else { return Ok(None) };
    let discovered = discovered(cluster, &api_service);
    if is_openapi {
        return Ok(discovered.and_then(|discovered| Some(discovered.v3.document.as_ref()?.serve(headers))));
    }
    api_service.require_available()?;
    let resources: &Prebuilt = &discovered.as_ref().ok_or_else(|| api_service.unavailable("not checked yet"))?.resources;
    Ok(Some(resources.serve(headers)))
}
