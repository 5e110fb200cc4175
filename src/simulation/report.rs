//! The simulation's writes, which report what a node or a disk has done, and its Events.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{Client, Origin};
use crate::cluster::Cluster;
use crate::controllers::events::{EVENTS, Recorder};
use crate::status::{Result, Status};
use crate::store::{Object, Range};
use crate::unstructured;

/// A tenant with this many Events gets no more about single pods. Kubernetes drops Events under load too.
const MOST_EVENTS: usize = 2000;

/// Changes an object, and returns its new revision. Returns `None` if it has changed or gone since it was read: that
/// event wakes the controller again.
pub async fn report(
    cluster: &Arc<Cluster>,
    manager: &'static str,
    object: &Object,
    subresource: &str,
    change: impl Fn(&mut Value) + Sync,
) -> Result<Option<Arc<Object>>> {
    let change_as_seen = |newest: &mut Value| {
        if unstructured::text(newest, "metadata.resourceVersion").parse() != Ok(object.revision().0) {
            return Err(Status::new(409, "Conflict", "the object has been modified"));
        }
        change(newest);
        Ok(())
    };
    match Box::pin(Client::new(cluster, manager, Origin::Host).update(object, subresource, change_as_seen)).await {
        Err(status) if status.is_conflict() || status.is_not_found() => Ok(None),
        written => written,
    }
}

pub fn pod_events<'a>(cluster: &'a Arc<Cluster>, component: &'static str) -> Option<Recorder<'a>> {
    let count = cluster.store.count(&Range { resource: EVENTS, ..Range::default() });
    count.is_ok_and(|count| count < MOST_EVENTS).then(|| Recorder::new(cluster, component))
}
