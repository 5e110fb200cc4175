//! What happens to a node that fails, and to its pods.

use lodger_harness::eventually;
use serde_json::{Value, json};

use crate::kubelet::{PODS, condition, is_ready, workload};
use crate::simulation::{NODES, simulated};
use crate::stage::{is_deleting, on_lodger, pod};

fn taints(node: &Value) -> Vec<String> {
    let own = node["spec"]["taints"].as_array().into_iter().flatten();
    let mut taints: Vec<_> =
        own.filter_map(|own| Some(format!("{}:{}", own["key"].as_str()?, own["effect"].as_str()?))).collect();
    taints.sort();
    taints
}

fn failure(kind: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {"lodger.dev/failure": kind}}})
}

#[test]
fn the_pods_of_a_failed_node_are_evicted_and_go_when_it_is_back() {
    let stage = simulated(json!([{"count": 2}]), json!([]));
    let (nodes, sets) = (stage.cluster_wide(NODES), stage.here("apps/v1/replicasets"));
    let brief = json!([{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}]);
    sets.create("web", workload(json!({"replicas": 2, "template": {"spec": {"tolerations": brief}}})));
    sets.await_that("web", |set| set["status"]["readyReplicas"] == 2);
    stage.here(PODS).create("patient", pod(json!({"nodeName": "simulated-0"}), json!({})));
    stage.here(PODS).await_that("patient", is_ready);

    let refusal = stage.client.patch(&format!("{}/simulated-0", nodes.path), &failure(Some("down")));
    assert!(refusal.text().contains("must be Unreachable or NotReady"), "{}", refusal.text());
    nodes.patch("simulated-0", failure(Some("Unreachable")));
    let expected = ["node.kubernetes.io/unreachable:NoExecute", "node.kubernetes.io/unreachable:NoSchedule"];
    nodes.await_that("simulated-0", |node| taints(node) == expected);
    let is_moved = |pod: &&Value| is_ready(pod) && pod["spec"]["nodeName"] == "simulated-1";
    eventually("both run on the other node", || stage.pods().iter().filter(is_moved).count() == 2);
    let evicted: Vec<_> = stage.pods().into_iter().filter(is_deleting).collect();
    assert_eq!(evicted.len(), 1, "no kubelet is there to end it");
    assert_eq!(condition(&evicted[0], "DisruptionTarget")["reason"], "DeletionByTaintManager");
    stage.here(PODS).await_that("patient", |pod| !is_ready(pod) && !is_deleting(pod));

    nodes.patch("simulated-0", failure(None));
    nodes.await_that("simulated-0", |node| taints(node).is_empty());
    eventually("the evicted pod has gone", || stage.pods().iter().map(is_ready).eq([true; 3]));

    nodes.delete("simulated-0");
    stage.here(PODS).await_gone("patient");
    nodes.await_that("simulated-0", |node| condition(node, "Ready")["status"] == "True");
}

#[test]
fn a_node_made_by_hand_is_tainted_by_its_conditions() {
    let stage = on_lodger();
    let (nodes, pods) = (stage.cluster_wide(NODES), stage.here(PODS));
    let ready = |status: &str| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    for name in ["a", "b"] {
        assert_eq!(taints(&nodes.create(name, ready("True"))), ["node.kubernetes.io/not-ready:NoSchedule"]);
        nodes.await_that(name, |node| taints(node).is_empty());
    }
    let at_once = json!([{"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]);
    pods.create("web", pod(json!({"nodeName": "a", "tolerations": at_once}), json!({})));
    nodes.patch("a/status", ready("False"));
    pods.await_that("web", is_deleting);
    nodes
        .patch("a", json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}}));
    pods.await_gone("web");
}
