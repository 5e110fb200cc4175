//! HorizontalPodAutoscalers, in clusters that have no metrics.

use serde_json::json;

use crate::deployments::{DEPLOYMENTS, rolling};
use crate::kubelet::{condition, outcome};
use crate::stage::{on_both, on_lodger};

const AUTOSCALERS: &str = "autoscaling/v2/horizontalpodautoscalers";

#[test]
fn an_autoscaler_keeps_its_bounds_and_says_that_it_has_no_metrics() {
    on_both(|stage| {
        let autoscalers = stage.here(AUTOSCALERS);
        for (name, replicas) in [("small", 1), ("fitting", 2)] {
            stage.here(DEPLOYMENTS).create(name, {
                let mut deployment = rolling(replicas, 1, 0);
                deployment["spec"]["selector"]["matchLabels"]["app"] = name.into();
                deployment["spec"]["template"]["metadata"]["labels"]["app"] = name.into();
                deployment
            });
            let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
            autoscalers.create(name, json!({"spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 4}}));
        }
        stage.here(DEPLOYMENTS).await_that("small", |deployment| deployment["spec"]["replicas"] == 2);
        let blind = autoscalers.await_that("fitting", |it| condition(it, "ScalingActive")["status"] == "False");
        (outcome(&blind), stage.await_event("HorizontalPodAutoscaler", "SuccessfulRescale"))
    });
}

#[test]
fn a_custom_resource_is_scaled_through_its_own_field() {
    let stage = on_lodger();
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"scale": scale}});
    let names = json!({"plural": "herds", "kind": "Herd"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    let definitions = stage.cluster_wide("apiextensions.k8s.io/v1/customresourcedefinitions");
    definitions.create("herds.example.com", json!({"spec": spec}));
    definitions.await_that("herds.example.com", |it| condition(it, "Established")["status"] == "True");

    let herds = stage.here("example.com/v1/herds");
    herds.create("goats", json!({"apiVersion": "example.com/v1", "kind": "Herd", "spec": {"size": 9}}));
    let target = json!({"apiVersion": "example.com/v1", "kind": "Herd", "name": "goats"});
    stage.here(AUTOSCALERS).create("goats", json!({"spec": {"scaleTargetRef": target, "maxReplicas": 4}}));
    herds.await_that("goats", |herd| herd["spec"] == json!({"size": 4}));
}
