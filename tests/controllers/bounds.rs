//! Workloads that ask for far more than their tenant has room for.

use serde_json::{Value, json};

use crate::kubelet::{PODS, condition, workload};
use crate::stage::on_tenant;

#[test]
fn a_workload_that_fills_its_tenant_says_so_and_can_be_scaled_down() {
    let million = 1_000_000;
    let (no_replicas, suspended) = (json!({"replicas": 0}), json!({"suspend": true}));
    for (resource, spec, stop) in [
        ("apps/v1/deployments", json!({"replicas": million}), &no_replicas),
        ("apps/v1/statefulsets", json!({"replicas": million, "podManagementPolicy": "Parallel"}), &no_replicas),
        ("batch/v1/jobs", json!({"parallelism": million, "completions": million, "manualSelector": true}), &suspended),
    ] {
        let stage = on_tenant(json!({"limits": {"storedBytes": "1Mi"}}));
        let (workloads, mut object) = (stage.here(resource), workload(spec));
        let pod = &mut object["spec"]["template"]["spec"];
        pod["containers"][0]["args"] = json!(["x".repeat(100_000)]);
        if resource.starts_with("batch") {
            pod["restartPolicy"] = "Never".into();
        }
        workloads.create("web", object);
        let why = |web: &Value| condition(web, "ReplicaFailure")["message"].as_str().unwrap_or_default().to_owned();
        workloads.await_that("web", |web| why(web).contains("the tenant is full"));
        assert!((1..10).contains(&stage.here(PODS).list().len()), "{resource}");

        workloads.patch("web", json!({"spec": stop}));
        stage.await_active(0);
        workloads.await_that("web", |web| why(web).is_empty());
    }
}
