//! Finds the nodes and volumes that a tenant's pods and claims use, and builds synthetic nodes from what its pods
//! report.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::health::KUBERNETES_VERSION;
use crate::host::kind::Api;
use crate::host::view::ConditionSummary;
use crate::store::{Event, Index, Key, Object, Store, Term};

/// The node that a pod is on, or the volume that a claim is bound to.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Placement {
    spec: PlacementSpec,
    status: PlacementStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PlacementSpec {
    node_name: String,
    volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PlacementStatus {
    #[serde(rename = "hostIP")]
    host_ip: String,
    conditions: Vec<ConditionSummary>,
}

/// The node or the volume that stays visible in the tenant because a pod or a claim uses it.
#[derive(Default, PartialEq)]
struct Anchor {
    key: Option<Key>,
    node_address: String,
}

pub fn changed(event: &Event, wake: &mut dyn FnMut(Key)) {
    let [old, new] = [&event.old, &event.new].map(|object| object.as_deref().map(anchor).unwrap_or_default());
    if old != new || event.key.resource() == Api::CLAIMS.storage {
        [&old, &new].into_iter().filter_map(|anchor| anchor.key.clone()).for_each(wake);
    }
}

pub fn opened(store: &Store, wake: &mut dyn FnMut(Key)) {
    let holders = [Api::PODS, Api::CLAIMS].into_iter().flat_map(|api| store.list(api.storage, ""));
    holders.filter_map(|object| anchor(&object).key.clone()).for_each(wake);
}

pub fn node(store: &Store, name: &str) -> Option<Value> {
    let key = Key::new(Api::NODES.storage, "", name);
    let (pods, term) = (store.index::<ByAnchor>(Api::PODS.storage), |has_address: bool| Term::of((&key, has_address)));
    let address = anchor(&*pods.first(term(true)).or_else(|| pods.first(term(false)))?).node_address.clone();
    let addresses =
        [("InternalIP", address.as_str()), ("Hostname", name)].into_iter().filter(|(_, address)| !address.is_empty());
    let ready = json!({"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "stands in for a node of the host"});
    Some(json!({
        "metadata": {"labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {
            "addresses": addresses.map(|(kind, address)| json!({"type": kind, "address": address})).collect::<Value>(),
            "conditions": [ready],
            "nodeInfo": {"kubeletVersion": KUBERNETES_VERSION, "operatingSystem": "linux"},
        },
    }))
}

fn anchor(object: &Object) -> Arc<Anchor> {
    object.memo(|object| {
        let Placement { spec, status } = object.view().unwrap_or_default();
        // A DaemonSet has a pod on every node that the tenant sees, so those would keep each node visible for ever.
        let is_daemon = object.meta().controller().is_some_and(|owner| owner.kind == "DaemonSet");
        // A tenant can write any name into `nodeName`; it counts once the host has agreed.
        let is_scheduled =
            status.conditions.iter().any(|condition| condition.r#type == "PodScheduled" && condition.status == "True");
        let key = match (spec.node_name.as_str(), spec.volume_name.as_str()) {
            ("", "") => None,
            ("", volume) => Some(Key::new(Api::VOLUMES.storage, "", volume)),
            (node, _) => (is_scheduled && !is_daemon).then(|| Key::new(Api::NODES.storage, "", node)),
        };
        Anchor { key, node_address: status.host_ip }
    })
}

/// Indexes pods by their node, and by whether they report its address.
struct ByAnchor;

impl Index for ByAnchor {
    fn terms(pod: &Object) -> Vec<Term> {
        let anchor = anchor(pod);
        anchor.key.iter().map(|node| Term::of((node, !anchor.node_address.is_empty()))).collect()
    }
}
