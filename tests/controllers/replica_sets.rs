//! ReplicaSets and ReplicationControllers, and the switch that turns the workload controllers off.

use serde_json::json;

use crate::kubelet::{PODS, condition, has_status, identity, name, outcome, web_pod, workload};
use crate::stage::{LODGER, on_both, on_lodger, on_tenant};

const SETS: &str = "apps/v1/replicasets";

#[test]
fn a_set_adopts_releases_and_gives_up_its_unready_pods_first() {
    for resource in [SETS, "v1/replicationcontrollers"] {
        on_both(|stage| {
            let (sets, pods) = (stage.here(resource), stage.here(PODS));
            stage.start(&pods.create("orphan", web_pod(json!({}))));
            let mut set = workload(json!({"replicas": 3}));
            if resource != SETS {
                set["spec"]["selector"] = json!({"app": "web"});
            }
            sets.create("web", set);
            pods.await_that("orphan", |pod| pod["metadata"]["ownerReferences"][0]["name"] == "web");
            let made = sets.await_that("web", |set| has_status(set, &json!({"replicas": 3, "readyReplicas": 1})));
            let sibling = stage.await_active(3).remove(1);

            sets.patch("web", json!({"spec": {"replicas": 1}}));
            assert_eq!(name(&stage.await_active(1)[0]), "orphan");
            pods.patch("orphan", json!({"metadata": {"labels": {"app": "other"}}}));
            pods.await_that("orphan", |pod| pod["metadata"]["ownerReferences"].is_null());
            stage.await_active(2);
            assert!(
                stage.await_event(made["kind"].as_str().unwrap(), "SuccessfulCreate").starts_with("Created pod: web-")
            );
            (outcome(&made), identity(&sibling, &[]))
        });
    }
}

#[test]
fn a_refusal_is_shown_until_it_ends() {
    on_both(|stage| {
        let deployments = stage.here("apps/v1/deployments");
        deployments
            .create("web", workload(json!({"replicas": 2, "template": {"spec": {"serviceAccountName": "late"}}})));
        let refused = deployments.await_that("web", |web| condition(web, "ReplicaFailure")["reason"] == "FailedCreate");
        let (why, event) =
            (&condition(&refused, "ReplicaFailure")["message"], stage.await_event("ReplicaSet", "FailedCreate"));
        assert!(event.ends_with(r#"serviceaccount "late" not found"#), "{event}");
        assert_eq!(event.strip_prefix("Error creating: "), why.as_str());
        stage.here("v1/serviceaccounts").create("late", json!({}));
        stage.await_active(2);
        deployments.await_that("web", |web| condition(web, "ReplicaFailure").is_null());
    });
}

#[test]
fn many_pods_leave_few_events() {
    let stage = on_lodger();
    stage.here(SETS).create("web", workload(json!({"replicas": 40})));
    stage.here(SETS).await_that("web", |set| set["status"]["replicas"] == 40);
    let events = stage.here("v1/events").list().into_iter();
    let own = events.filter(|event| event["involvedObject"]["kind"] == "ReplicaSet");
    let counts: Vec<_> = own.map(|event| event["count"].clone()).collect();
    assert_eq!((stage.pods().len(), json!(counts)), (40, json!([1, 1, 1, 1, 1, 1, 1, 1, 1, 31])));
}

#[test]
fn external_controllers_leave_workloads_alone_until_that_changes() {
    let (external, control) = (on_tenant(json!({"controllers": "External"})), on_lodger());
    for stage in [&external, &control] {
        stage.here(SETS).create("web", workload(json!({"replicas": 2})));
        stage.here("v1/services").create("web", json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}));
    }
    // Tenants take turns, so the first would have been served by the time that the second has.
    control.settle(SETS, json!({"readyReplicas": 2}));
    control.here("v1/endpoints").await_that("web", |_| true);
    assert_eq!((external.pods(), external.here("v1/endpoints").list()), (vec![], vec![]));

    let tenant = format!("/apis/lodger.dev/v1alpha1/tenants/{}", external.namespace);
    LODGER.admin().client().patch(&tenant, &json!({"spec": {"controllers": "Builtin"}})).ok();
    external.await_active(2);
    external.here("v1/endpoints").await_that("web", |_| true);
}
