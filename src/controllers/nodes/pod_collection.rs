//! Removes the pods that no kubelet will finish: those on a node that is gone, and terminating ones on a node that is
//! out of service.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::{are_on, mark_disrupted};
use crate::api::DeleteOptions;
use crate::cluster::Cluster;
use crate::controllers::workload::node::{self, NodeSummary, Readiness};
use crate::controllers::workload::pod::{self, Pod};
use crate::controllers::workload::time::{after, next_at};
use crate::controllers::workload::{NODES, PODS};
use crate::controllers::{Controller, Next, system_client};
use crate::status::{Optional, Result};
use crate::store::{Event, Key, Object};
use crate::unstructured;

/// How long a missing node has to appear, or to come back.
const QUARANTINE_SECONDS: i64 = 40;

pub struct PodCollection;

fn is_out_of_service(node: &Object) -> bool {
    let node = NodeSummary::of(node);
    node.readiness != Readiness::Ready
        && node.taints.iter().any(|taint| taint.key == "node.kubernetes.io/out-of-service")
}

fn is_stranded(cluster: &Cluster, pod: &Pod) -> bool {
    let is_stuck = |node: Arc<Object>| pod.is_deleting() && is_out_of_service(&node);
    !pod.node.is_empty() && cluster.store.peek(&node::key(&pod.node)).is_none_or(is_stuck)
}

impl Controller for PodCollection {
    const NAME: &'static str = "pod-garbage-collector";

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        match (event.key.resource(), &event.old, &event.new) {
            (PODS, _, Some(pod)) if is_stranded(cluster, &Pod::new(pod.clone())) => wake(event.key.clone()),
            (NODES, Some(old), new) if new.as_deref().is_none_or(is_out_of_service) => {
                let pods = pod::on_node(&cluster.store, old.name());
                if new.is_none() && !pods.is_empty() && !node::is_simulated(cluster, old) {
                    let (mut deleted, now) = (cluster.state.deleted_nodes.lock(), Timestamp::now());
                    deleted.retain(|_, time| after(*time, QUARANTINE_SECONDS) > now);
                    deleted.insert(old.name().to_owned(), now);
                }
                pods.iter().for_each(|pod| wake(pod.object.key().clone()));
            }
            _ => {}
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        let pods = cluster.store.peek_all(PODS, "").into_iter().map(Pod::new);
        pods.filter(|pod| is_stranded(cluster, pod)).for_each(|pod| wake(pod.object.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let pod = cluster.store.get(key).map(Pod::new).filter(|pod| are_on(cluster) && is_stranded(cluster, pod));
        let Some(pod) = pod else { return Ok(Next::Never) };
        let is_orphan = cluster.store.peek(&node::key(&pod.node)).is_none();
        let missing_since = match cluster.state.deleted_nodes.lock().get(pod.node.as_str()) {
            Some(deleted) => Some(*deleted),
            // A simulated node comes back only when its pods have gone.
            None => Some(pod.created).filter(|_| pod.address.is_empty() || !cluster.backend.is_simulated()),
        };
        let due = missing_since.filter(|_| is_orphan).map(|since| after(since, QUARANTINE_SECONDS));
        if due.is_some_and(|due| due > Timestamp::now()) {
            return Ok(next_at(due));
        }
        let fail = |pod: &mut Value| {
            unstructured::put(pod, "status.phase", "Failed");
            if is_orphan {
                mark_disrupted(pod, "DeletionByPodGC", "PodGC: node no longer exists");
            }
            Ok(())
        };
        let client = system_client(cluster);
        if !pod.has_ended() {
            client.update(&pod.object, "status", fail).await.optional()?;
        }
        let at_once = DeleteOptions { grace_seconds: Some(0), ..DeleteOptions::only(&pod.object) };
        client.delete(key, &at_once).await.optional().map(|_| Next::Never)
    }
}
