//! What a namespace starts with, and how it goes.

use lodger_harness::{Lodger, eventually};
use serde_json::{Value, json};

use crate::stage::{BINARY, Stage, held, is_deleting, on_both, on_lodger, pod};
use crate::storage::claim;

const ROOT_CA: &str = "kube-root-ca.crt";

#[test]
fn the_default_account_and_the_ca_bundle_come_back() {
    on_both(|stage| {
        let (accounts, maps) = (stage.here("v1/serviceaccounts"), stage.here("v1/configmaps"));
        let is_bundle = |map: &Value| map["data"] == json!({"ca.crt": stage.admin.authority()});
        maps.await_that(ROOT_CA, is_bundle);
        maps.patch(ROOT_CA, json!({"data": {"ca.crt": ""}}));
        maps.await_that(ROOT_CA, is_bundle);
        maps.delete(ROOT_CA);
        maps.await_that(ROOT_CA, is_bundle);
        accounts.delete("default");
        accounts.await_that("default", |_| true).as_object().map(|fields| fields.keys().cloned().collect::<Vec<_>>())
    });
}

#[test]
fn the_kubernetes_service_comes_back_at_its_address() {
    let lodger = Lodger::start(BINARY, &[]);
    let (tenant, objects) =
        (lodger.tenant("bereft"), "service/kubernetes endpoints/kubernetes endpointslice/kubernetes");
    let addresses = format!("get {objects} -o jsonpath={{..clusterIP}},{{..addresses}}");
    let before = tenant.kubectl(&addresses).run();
    assert!(before.starts_with("10.96.0.1,"), "{before}");
    tenant.kubectl(&format!("delete {objects} --wait=false")).run();
    assert_eq!(eventually("all are back", || tenant.kubectl(&addresses).try_run()), before);
}

/// The conditions of the stage's namespace, once one has this message.
fn conditions_with(stage: &Stage, message: &str) -> Vec<Value> {
    let all = |namespace: &Value| namespace["status"]["conditions"].as_array().cloned().unwrap_or_default();
    let namespace = stage
        .cluster_wide("v1/namespaces")
        .await_that(&stage.namespace, |namespace| all(namespace).iter().any(|own| own["message"] == message));
    all(&namespace).iter().map(|own| json!([own["type"], own["status"], own["reason"], own["message"]])).collect()
}

#[test]
fn pods_go_first_and_conditions_say_what_is_left() {
    on_both(|stage| {
        let (pods, secrets) = (stage.here("v1/pods"), stage.here("v1/secrets"));
        let (roles, namespaces) =
            (stage.here("rbac.authorization.k8s.io/v1/roles"), stage.cluster_wide("v1/namespaces"));
        pods.create("held", held(pod(json!({}), json!({}))));
        roles.create("held", held(json!({})));
        secrets.create("plain", json!({}));
        namespaces.delete(&stage.namespace);
        let first = conditions_with(stage, "All resources successfully discovered");
        assert!(secrets.get("plain").is_some_and(|secret| !is_deleting(&secret)));
        pods.release("held");
        let remaining = "Some resources are remaining: roles.rbac.authorization.k8s.io has 1 resource instances";
        let second = conditions_with(stage, remaining);
        assert_eq!(secrets.get("plain"), None);
        roles.release("held");
        namespaces.await_gone(&stage.namespace);
        (first, second)
    });
}

#[test]
fn what_is_found_in_a_namespace_that_is_gone_is_swept() {
    let stage = on_lodger();
    let (namespaces, secrets) = (stage.cluster_wide("v1/namespaces"), stage.here("v1/secrets"));
    stage.here("v1/pods").create("held", held(pod(json!({}), json!({}))));
    secrets.create("left", json!({}));
    stage.here("v1/persistentvolumeclaims").create("left", claim());
    namespaces.delete(&stage.namespace);
    let emptied = json!({"metadata": {"name": stage.namespace}, "spec": {"finalizers": []}});
    stage.client.put(&format!("{}/{}/finalize", namespaces.path, stage.namespace), &emptied).ok();
    namespaces.await_gone(&stage.namespace);
    ["v1/secrets", "v1/persistentvolumeclaims"]
        .into_iter()
        .for_each(|resource| stage.here(resource).await_gone("left"));
    stage.here("v1/pods").release("held");
    stage.here("v1/pods").await_gone("held");
}

#[test]
fn the_namespace_of_node_leases_comes_back() {
    let stage = on_lodger();
    let namespaces = stage.cluster_wide("v1/namespaces");
    namespaces.delete("kube-node-lease");
    namespaces.await_that("kube-node-lease", |namespace| !is_deleting(namespace));
}

#[test]
fn a_deletion_goes_on_after_a_kill() {
    let mut lodger = Lodger::start(BINARY, &[]);
    let mut stage = Stage::new(lodger.default_tenant(), "doomed");
    stage.here("v1/pods").create("held", held(pod(json!({}), json!({}))));
    let maps = stage.here("v1/configmaps");
    (0..200).for_each(|number| drop(maps.create(&format!("map-{number}"), json!({}))));
    stage.cluster_wide("v1/namespaces").delete("doomed");
    // First while it waits for the pod, and then as it starts on the rest.
    lodger.restart();
    stage.client = stage.admin.client();
    stage.here("v1/pods").await_that("held", is_deleting);
    assert_eq!(stage.here("v1/configmaps").list().len(), 201);
    stage.here("v1/pods").release("held");
    lodger.restart();
    stage.client = stage.admin.client();
    eventually("the namespace is gone", || stage.cluster_wide("v1/namespaces").get("doomed").is_none());
    for resource in ["v1/pods", "v1/configmaps", "v1/serviceaccounts"] {
        assert_eq!(stage.here(resource).list(), [] as [Value; 0]);
    }
}
