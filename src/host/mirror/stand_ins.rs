//! Nodes and volumes that are made up from what a tenant's own pods and claims say, so they need no cluster rights.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaimSpec, PersistentVolumeClaimStatus};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Cluster;
use crate::api::health::KUBERNETES_VERSION;
use crate::host::kind::Api;
use crate::host::{Host, tenant_of};
use crate::kinds::defaults;
use crate::kinds::optional::OptionalText;
use crate::status::Result;
use crate::store::{Event, Key, Object, Store};

type Claim = crate::kinds::view::Object<PersistentVolumeClaimSpec, PersistentVolumeClaimStatus>;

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
    conditions: Vec<ConditionState>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConditionState {
    r#type: String,
    status: String,
}

/// What a pod or a claim keeps visible.
#[derive(Default, PartialEq)]
struct Anchor {
    key: Option<Key>,
    node_address: String,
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

fn anchored<'a>(store: &Store, holders: Api, key: &'a Key) -> impl Iterator<Item = Arc<Object>> + use<'a> {
    store.list(holders.storage, "").into_iter().filter(move |object| anchor(object).key.as_ref() == Some(key))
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
    let address = anchored(store, Api::PODS, &key).map(|pod| anchor(&pod).node_address.clone()).max()?;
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

pub async fn volume(host: &Host, cluster: &Cluster, name: &str) -> Result<Option<Value>> {
    let key = Key::new(Api::VOLUMES.storage, "", name);
    let claims =
        anchored(&cluster.store, Api::CLAIMS, &key).filter_map(|claim| Some((claim.view::<Claim>().ok()?, claim)));
    let Some((Claim { spec, status, .. }, claim)) =
        claims.into_iter().find(|(claim, _)| claim.status.phase.text() == "Bound")
    else {
        return Ok(None);
    };
    let real = match host.client.get(&Api::VOLUMES.path("", name)).await {
        Err(error) if error.code() == Some(403) => None,
        answer => answer?,
    };
    let host_claim = tenant_of(cluster).object(claim.namespace(), claim.name(), "");
    let real = real.filter(|real| defaults::text(real, "spec.claimRef.name") == host_claim.as_str());
    // Unless the host says otherwise, assume the worse: that the data goes with the claim.
    let policy = real.as_ref().map_or("Delete", |real| defaults::text(real, "spec.persistentVolumeReclaimPolicy"));
    let reference = json!({"apiVersion": "v1", "kind": Api::CLAIMS.kind, "namespace": claim.namespace(), "name": claim.name(), "uid": claim.uid()});
    Ok(Some(json!({
        "spec": {
            "capacity": status.capacity, "accessModes": status.access_modes, "storageClassName": spec.storage_class_name,
            "volumeMode": spec.volume_mode, "persistentVolumeReclaimPolicy": policy, "claimRef": reference,
            "csi": {"driver": "host.lodger.dev", "volumeHandle": name},
        },
        "status": {"phase": "Bound"},
    })))
}
