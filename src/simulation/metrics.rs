//! The usage of simulated pods and nodes, as `metrics.k8s.io` reports it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::kubelet::{self, Behaviours, Role};
use crate::cluster::Cluster;
use crate::controllers::workload::node::key;
use crate::controllers::workload::pod::{self, PodSummary};
use crate::controllers::workload::{NODES, PODS};
use crate::kinds::optional::OptionalList;
use crate::kinds::pod::Pod;
use crate::memory::KIB;
use crate::schema::quantity::Quantity;
use crate::status::Result;
use crate::store::Object;
use crate::unstructured;

/// The memory of one sample, as a tree.
const SAMPLE_BYTES: u64 = 4 * KIB;

/// The cpu and the memory that a container uses.
type Usage = [Quantity; 2];

fn of_containers(cluster: &Cluster, object: &Object) -> Result<Vec<(String, Usage)>> {
    let (Pod { spec, status, .. }, settings) = (object.view()?, cluster.settings.load());
    let behaviours = Behaviours::of(&settings, object);
    let init = spec.init_containers.items().iter().zip(status.init_container_statuses.items());
    let main = spec.containers.iter().zip(status.container_statuses.items());
    let all = init.map(|own| (Role::Sidecar, own)).chain(main.map(|own| (Role::Main, own)));
    let running = all.filter(|(_, (_, status))| status.state.as_ref().is_some_and(|state| state.running.is_some()));
    Ok(running.map(|(role, (own, _))| (own.name.clone(), behaviours.for_container(own, role).usage())).collect())
}

fn sample(kind: &str, object: &Object, field: &str, value: Value) -> Value {
    let (labels, now) = (BTreeMap::from_iter(object.meta().labels.iter()), unstructured::timestamp(Timestamp::now()));
    let mut metadata = json!({"name": object.name(), "labels": labels, "creationTimestamp": now});
    if !object.namespace().is_empty() {
        metadata["namespace"] = object.namespace().into();
    }
    json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": kind, "metadata": metadata, "timestamp": now, "window": "1s", field: value})
}

pub async fn of_pods(cluster: &Arc<Cluster>, namespace: &str) -> Result<Vec<Value>> {
    let (pods, mut samples) = (cluster.store.list(PODS, namespace), Vec::new());
    let _permit = cluster.account.reserve_work(pods.len() as u64 * SAMPLE_BYTES, false).await?;
    let is_reported = |pod: &&Arc<Object>| {
        cluster.store.peek(&key(&PodSummary::of(pod).node)).is_some_and(|node| kubelet::is_running_on(cluster, &node))
    };
    for pod in pods.iter().filter(is_reported) {
        let container =
            |(name, [cpu, memory]): (String, Usage)| json!({"name": name, "usage": {"cpu": cpu, "memory": memory}});
        let containers: Vec<_> = of_containers(cluster, pod)?.into_iter().map(container).collect();
        samples.extend((!containers.is_empty()).then(|| sample("PodMetrics", pod, "containers", containers.into())));
    }
    Ok(samples)
}

pub async fn of_nodes(cluster: &Arc<Cluster>) -> Result<Vec<Value>> {
    let (nodes, mut samples) = (cluster.store.list(NODES, ""), Vec::new());
    let _permit = cluster.account.reserve_work(nodes.len() as u64 * SAMPLE_BYTES, false).await?;
    for node in nodes.iter().filter(|node| kubelet::is_running_on(cluster, node)) {
        let [mut cpu, mut memory] = Usage::default();
        for pod in pod::on_node(&cluster.store, node.name()) {
            for (_, own) in of_containers(cluster, &pod.object)? {
                (cpu, memory) = (own[0] + cpu, own[1] + memory);
            }
        }
        samples.push(sample("NodeMetrics", node, "usage", json!({"cpu": cpu, "memory": memory})));
        tokio::task::coop::consume_budget().await;
    }
    Ok(samples)
}
