//! What comes back from the host into tenants' stores. These writes skip the tenant's admission and limits.

mod events;
mod pods;
mod reflections;
mod stand_ins;

use std::sync::Arc;

use serde_json::Value;

pub use self::events::Events;
pub use self::pods::{HOST_CONDITIONS, pod, pod_ended, pod_gone, pod_rejected, pod_unplaced, respite};
pub use self::reflections::{
    Reflections, Shown, dns_service_key, is_built_in, is_marked, is_reflected, is_reflection, is_shown_annotation,
};
use super::copies::Copy;
use super::kind::Kind;
use super::translate::values_at;
use crate::api::{Client, Cluster, Origin};
use crate::kinds::{conditions, defaults};
use crate::status::{Optional, Result, Status};
use crate::store::Object;

/// The field manager of all but pods' status.
const MANAGER: &str = "lodger";
/// The conditions of a claim that the host's controllers set.
pub const HOST_CLAIM_CONDITIONS: [&str; 6] = [
    "Resizing",
    "FileSystemResizePending",
    "ControllerResizeError",
    "NodeResizeError",
    "ModifyingVolume",
    "ModifyVolumeError",
];

pub fn client(cluster: &Arc<Cluster>) -> Client {
    Client::new(cluster, MANAGER, Origin::Host)
}

/// Fails unless the newest state of an object is still this revision of it.
pub fn require_revision(newest: &Value, object: &Object) -> Result<()> {
    match defaults::text(newest, "metadata.resourceVersion").parse() == Ok(object.revision().0) {
        true => Ok(()),
        false => Err(Status::unavailable("it has changed meanwhile")),
    }
}

/// Whether the addresses in a Service's or an Ingress's status are ones that the tenant wrote.
fn has_own_addresses(object: &Value) -> bool {
    values_at(object, "metadata.managedFields").iter().any(|entry| {
        entry["manager"] != MANAGER && entry["fieldsV1"]["f:status"]["f:loadBalancer"].get("f:ingress").is_some()
    })
}

/// Copies up fields of a Service, a claim or an Ingress that the host sets. Those that it `assigns` can be the tenant's
/// to set too, so they are taken only into the revision that `live` was made from. What the tenant has put in the status
/// beside the host's stays.
pub async fn reported(copy: Copy<'_>, object: &Object, live: &Value, assigns: bool) -> Result<()> {
    let kind = copy.source.kind;
    let fields = [kind.reported(), if assigns { kind.assigned() } else { &[] }].concat();
    if fields.is_empty() {
        return Ok(());
    }
    let mut live = live.clone();
    copy.interpreter().messages(&mut live);
    let take_over = |own: &mut Value| {
        if assigns {
            require_revision(own, object)?;
        }
        let mut live = live.clone();
        if values_at(&live, "status.loadBalancer.ingress").is_empty() && has_own_addresses(own) {
            defaults::copy(&mut live, "status.loadBalancer", own);
        }
        for condition in values_at(own, "status.conditions").into_iter().filter(|_| kind == Kind::Claim) {
            let condition_type = defaults::text(condition, "type");
            if !HOST_CLAIM_CONDITIONS.contains(&condition_type) && conditions::find(&live, condition_type).is_none() {
                defaults::push(&mut live, "status.conditions", condition.clone());
            }
        }
        fields.iter().for_each(|field| defaults::copy(own, field, &live));
        Ok(())
    };
    client(copy.cluster).update(object, "status", take_over).await.optional().map(drop)
}
