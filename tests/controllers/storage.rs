//! The finalizers that protect storage in use.

use serde_json::{Value, json};

use crate::stage::{Collection, is_deleting, on_both, pod};

pub fn claim() -> Value {
    let resources = json!({"requests": {"storage": "1Gi"}});
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "none", "resources": resources}})
}

/// Deletes two objects and waits for the unused one to go, by when the controller has had its look at the other.
fn delete_both(collection: &Collection, used: &str, unused: &str) -> Value {
    [used, unused].into_iter().for_each(|name| collection.delete(name));
    collection.await_gone(unused);
    collection.get(used).filter(is_deleting).expect("it is kept")["metadata"]["finalizers"].clone()
}

#[test]
fn a_claim_stays_while_a_placed_pod_mounts_it() {
    on_both(|stage| {
        let (claims, pods) = (stage.here("v1/persistentvolumeclaims"), stage.here("v1/pods"));
        // With no such node, the pod would be collected.
        stage.cluster_wide("v1/nodes").create(&stage.namespace, json!({"spec": {"unschedulable": true}}));
        for (name, node) in [("used", stage.namespace.as_str()), ("unused", "")] {
            claims.create(name, claim());
            let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
            pods.create(name, pod(json!({"nodeName": node, "volumes": volumes}), json!({})));
        }
        claims.release("used");
        claims.await_that("used", |claim| claim["metadata"]["finalizers"].is_array());
        let finalizers = delete_both(&claims, "used", "unused");
        pods.delete_with("used", json!({"gracePeriodSeconds": 0}));
        claims.await_gone("used");
        stage.cluster_wide("v1/nodes").delete(&stage.namespace);
        finalizers
    });
}

#[test]
fn a_volume_stays_while_it_is_bound() {
    on_both(|stage| {
        let (volumes, claims) = (stage.cluster_wide("v1/persistentvolumes"), stage.here("v1/persistentvolumeclaims"));
        let [used, unused] = ["used", "unused"].map(|name| format!("{}-{name}", stage.namespace));
        let mut spec =
            json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}});
        // With a class of its own, no other scenario's claim is bound to it.
        let mut of_own_class = spec.clone();
        of_own_class["storageClassName"] = json!(unused);
        volumes.create(&unused, json!({"spec": of_own_class}));
        let uid = claims.create("data", claim())["metadata"]["uid"].clone();
        spec["claimRef"] = json!({"namespace": stage.namespace, "name": "data", "uid": uid});
        volumes.create(&used, json!({"spec": spec}));
        // A tenant with no host has no binder, so the scenario reports what the real one's does.
        let report = |phase| {
            stage.client.patch(&format!("{}/{used}/status", volumes.path), &json!({"status": {"phase": phase}}))
        };
        report("Bound").ok();
        let finalizers = delete_both(&volumes, &used, &unused);
        claims.delete("data");
        claims.await_gone("data");
        report("Released");
        volumes.await_gone(&used);
        finalizers
    });
}

#[test]
fn an_attributes_class_stays_while_a_claim_names_it() {
    on_both(|stage| {
        let classes = stage.cluster_wide("storage.k8s.io/v1/volumeattributesclasses");
        let [used, unused] = ["used", "unused"].map(|name| format!("{}-{name}", stage.namespace));
        let mut naming = claim();
        naming["spec"]["volumeAttributesClassName"] = used.as_str().into();
        stage.here("v1/persistentvolumeclaims").create("data", naming);
        for name in [&used, &unused] {
            classes.create(name, json!({"driverName": "example.com", "parameters": {"speed": "high"}}));
        }
        let finalizers = delete_both(&classes, &used, &unused);
        stage.here("v1/persistentvolumeclaims").delete("data");
        classes.await_gone(&used);
        finalizers
    });
}
