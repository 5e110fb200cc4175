//! What comes back from the host into tenants' stores. These writes skip the tenant's admission and limits.

mod events;
mod pods;
mod reflections;
mod stand_ins;

use std::sync::Arc;

use serde_json::Value;

pub use self::events::Events;
pub use self::pods::{HOST_CONDITIONS, pod, pod_gone, pod_rejected, pod_unplaced, respite};
pub use self::reflections::{Reflections, Shown, is_built_in, is_marked, is_reflection};
use super::copies::Copy;
use crate::api::{Client, Cluster, Origin};
use crate::kinds::defaults;
use crate::status::{Optional, Result, Status};
use crate::store::Object;

fn client(cluster: &Arc<Cluster>) -> Client {
    Client::new(cluster, "lodger", Origin::Host)
}

/// Copies up fields of a Service, a claim or an Ingress that the host sets. Those that it `assigns` can be the tenant's
/// to set too, so they are taken only into the revision that `live` was made from.
pub async fn reported(copy: Copy<'_>, object: &Object, live: &Value, assigns: bool) -> Result<()> {
    let kind = copy.source.kind;
    let fields = [kind.reported(), if assigns { kind.assigned() } else { &[] }].concat();
    if fields.is_empty() {
        return Ok(());
    }
    let mut live = live.clone();
    copy.interpreter().messages(&mut live);
    let take_over = |own: &mut Value| {
        if assigns && defaults::text(own, "metadata.resourceVersion").parse() != Ok(object.revision().0) {
            return Err(Status::unavailable("it has changed meanwhile"));
        }
        fields.iter().for_each(|field| defaults::copy(own, field, &live));
        Ok(())
    };
    client(copy.cluster).update(object, "status", take_over).await.optional().map(drop)
}
