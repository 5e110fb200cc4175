//! Says why pods stay Pending in a tenant that has no host, no simulation and no nodes of its own.

use std::sync::Arc;

use super::report::pod_events;
use crate::cluster::finding::{Finding, Problem};
use crate::cluster::{Cluster, Controllers};
use crate::controllers::workload::pod::{self, Pod};
use crate::controllers::workload::{NODES, PODS};
use crate::controllers::{Controller, Next};
use crate::status::Result;
use crate::store::{Event, Key};

const CURE: &str = "give the tenant simulated nodes with --nodes or spec.simulation, or start the server with a host";

pub struct NoNodes;

/// A bare tenant is expected to have none.
fn lacks_nodes(cluster: &Cluster) -> bool {
    cluster.settings.load().controllers != Controllers::None && cluster.store.is_empty(NODES)
}

fn waiting(cluster: &Cluster) -> Vec<Pod> {
    let pods = if lacks_nodes(cluster) { pod::on_node(&cluster.store, "") } else { Vec::new() };
    pods.into_iter().filter(Pod::is_active).collect()
}

pub fn diagnose(cluster: &Cluster) -> Option<Finding> {
    let pods = waiting(cluster);
    let message = format!("the tenant has no host and no nodes (pods that wait: {})", pods.len());
    Some(Finding::new(Problem::NoNodes, pods.first()?.object.key().path(), (message, CURE.to_owned()), None))
}

impl Controller for NoNodes {
    const NAME: &'static str = "lodger";

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        if event.old.is_none() && event.key.resource() == PODS && lacks_nodes(cluster) {
            wake(event.key.clone());
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        waiting(cluster).iter().for_each(|pod| wake(pod.object.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let pod = cluster.store.get(key).map(Pod::new).filter(|pod| pod.node.is_empty() && pod.is_active());
        if let Some((pod, events)) = pod.zip(pod_events(cluster, Self::NAME)).filter(|_| lacks_nodes(cluster)) {
            let message = format!("no nodes available to schedule pods, as the tenant has no host; {CURE}");
            events.once().warning(&pod.object, "FailedScheduling", message).await;
        }
        Ok(Next::Never)
    }
}
