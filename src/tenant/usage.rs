//! `/usage` of the management API: what each tenant uses, told to whoever may see its Tenant.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::kind::{GROUP, TENANTS};
use super::ownership::OWNER;
use super::registry::Registry;
use crate::api::reply::{self, Response};
use crate::api::request::Verb;
use crate::api::{Authorized, Cluster};
use crate::auth::rbac::Access;
use crate::kinds::defaults;
use crate::replicas::Errand;
use crate::schema::selector::FieldTerm;
use crate::status::{Result, Status};
use crate::store::{Key, Object};
use crate::user::User;

pub const USAGE_PATH: &str = "/usage";

/// Later versions may add fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantUsage {
    pub name: String,
    pub objects: u64,
    pub stored_bytes: u64,
    pub pods: u64,
    pub watches: u64,
    pub connections: u64,
    pub queued_requests: u64,
    /// These two count from when its owner loaded it.
    pub requests: u64,
    pub refused_requests: u64,
    pub requests_per_second: f64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageList {
    pub items: Vec<TenantUsage>,
    /// Why some tenants are missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl TenantUsage {
    fn of(cluster: &Cluster) -> Self {
        let usage = cluster.usage();
        Self {
            name: cluster.name.clone(),
            objects: usage.objects,
            stored_bytes: usage.stored_bytes,
            pods: cluster.store.peek_all("pods", "").len() as u64,
            watches: usage.watches,
            connections: usage.connections,
            queued_requests: usage.queued,
            requests: usage.requests_served,
            refused_requests: usage.requests_refused,
            requests_per_second: cluster.account.requests_per_second(),
        }
    }
}

impl Registry {
    /// Of the tenants that this process serves.
    pub(super) fn own_usage(&self, only: Option<&[Uuid]>) -> Vec<TenantUsage> {
        let clusters =
            only.map_or_else(|| self.all(), |uids| uids.iter().filter_map(|uid| self.by_uid(*uid)).collect());
        let management = self.management().uid;
        let is_served = |own: &Cluster| own.uid != management && own.store.is_taken() && !own.closed.is_cancelled();
        clusters.iter().filter(|cluster| is_served(cluster)).map(|cluster| TenantUsage::of(cluster)).collect()
    }
}

/// Anyone may ask, as [`serve`] goes by the rights to Tenants.
pub fn confine(user: &User, access: &Access) -> Option<FieldTerm> {
    let term = || FieldTerm { field: OWNER.to_owned(), value: user.name.clone(), equal: true };
    (access.verb == "get" && access.path == Some(USAGE_PATH)).then(term)
}

pub async fn serve(registry: Arc<Registry>, request: Authorized) -> Result<Response> {
    if request.info.verb != Verb::Get {
        return Err(Status::method_not_allowed("usage can only be read"));
    }
    let only = visible(&request.cluster, &request.user, request.info.query.text("name"))?;
    let mut list = UsageList { items: registry.own_usage(only.as_deref()), warnings: Vec::new() };
    for (_, answer) in registry.poll_others::<Vec<TenantUsage>>(&Errand::Usage { only }).await {
        match answer {
            Ok(items) => list.items.extend(items),
            Err(status) => list.warnings.push(format!("one replica's tenants are left out: {status}")),
        }
    }
    list.items.sort_by(|one, other| one.name.cmp(&other.name));
    // One that has just moved.
    list.items.dedup_by(|one, other| one.name == other.name);
    Ok(reply::ok(reply::JSON, serde_json::to_vec(&list)?))
}

/// The tenants that the user would get by that name, or with none by listing them. Nothing stands for all.
fn visible(management: &Cluster, user: &User, name: &str) -> Result<Option<Vec<Uuid>>> {
    let verb = if name.is_empty() { "list" } else { "get" };
    let term =
        management.authorize(user, &Access { verb, group: GROUP, resource: "tenants", name, ..Access::default() })?;
    let tenants = match name {
        "" if term.is_none() => return Ok(None),
        "" => management.store.list(TENANTS, ""),
        name => management.store.get(&Key::new(TENANTS, "", name)).into_iter().collect(),
    };
    let is_allowed = |tenant: &&Arc<Object>| {
        let matches = |term: &FieldTerm| tenant.view().is_ok_and(|own| defaults::text(&own, &term.field) == term.value);
        term.as_ref().is_none_or(matches)
    };
    Ok(Some(tenants.iter().filter(is_allowed).filter_map(|tenant| tenant.uid().parse().ok()).collect()))
}
