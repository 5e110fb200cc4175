//! A stock kube-controller-manager in place of Lodger's workload controllers.

use lodger_harness::{Client, eventually, tools};
use serde_json::{Value, json};

use crate::SHARED;

const PODS: &str = "/api/v1/namespaces/default/pods";
const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";
/// What it logs when it writes from a cache that lags behind its own writes.
const OWN_RACES: [&str; 2] = ["the object has been modified", "already exists"];

/// Plays the kubelet, and returns the pods' images.
fn run_pods(client: &Client) -> Vec<Value> {
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    let pods = client.get(PODS).ok();
    let run = |pod: &Value| {
        client.patch(&format!("{PODS}/{}/status", pod["metadata"]["name"].as_str().unwrap()), &ready);
        pod["spec"]["containers"][0]["image"].clone()
    };
    pods["items"].as_array().unwrap().iter().map(run).collect()
}

#[test]
fn it_syncs_its_caches_and_rolls_out_a_deployment() {
    if !tools::available(&["kubectl", "kube-controller-manager"]) {
        return;
    }
    let tenant = SHARED.tenant_with("stock", json!({"controllers": "External"}));
    let (client, mut manager) = (tenant.client(), tenant.controller_manager(&[]));
    manager.await_that("all caches are synced", |manager| {
        let log = manager.log();
        let [waiting, synced] =
            ["Waiting for caches to sync", "Caches are synced"].map(|text| log.matches(text).count());
        log.contains("all resource monitors have synced") && synced == waiting
    });
    for (command, image) in
        [("create deployment web --replicas 3 --image web:1", "web:1"), ("set image deploy/web web=web:2", "web:2")]
    {
        tenant.kubectl(command).run();
        eventually("the rollout ends", || {
            run_pods(&client) == [image; 3] && client.get(WEB).ok()["status"]["availableReplicas"] == 3
        });
        tenant.kubectl("rollout status deployment/web").run();
    }

    let log = manager.log();
    let is_fault = |line: &&str| line.starts_with(['E', 'F']) && !OWN_RACES.iter().any(|race| line.contains(race));
    assert_eq!(log.lines().filter(is_fault).collect::<Vec<_>>(), [""; 0]);
}
