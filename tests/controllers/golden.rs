//! The names and labels that follow from a template are a stored format. If an upgrade changed them, or the defaults
//! that go into them, it would restart pods.

use serde_json::{Value, json};

use crate::stage::{Stage, on_lodger};

const HASH: &str = "p8g97c9rpf";
const NAME: &str = "web-p8g97c9rpf";

/// Makes a workload, and gives the one object that keeps its template, and its pod.
fn made_by(stage: &Stage, resource: &str, keeper: &str) -> [Value; 2] {
    let template: Value = serde_saphyr::from_str(include_str!("../golden/template.yaml")).expect("YAML");
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    stage.here(resource).create("web", json!({"spec": spec}));
    let pod = stage.await_active(1).remove(0);
    let [keeper] = stage.here(keeper).list().try_into().expect("only one");
    [keeper, pod]
}

#[test]
fn a_deployments_hash_never_changes() {
    let [set, pod] = made_by(&on_lodger(), "apps/v1/deployments", "apps/v1/replicasets");
    let labels = json!({"app": "web", "pod-template-hash": HASH});
    assert_eq!(
        json!([set["metadata"]["name"], set["metadata"]["labels"], set["spec"]["selector"]]),
        json!([NAME, labels, {"matchLabels": labels}])
    );
    assert_eq!(
        json!([pod["metadata"]["generateName"], pod["metadata"]["labels"]]),
        json!([format!("{NAME}-"), labels])
    );
}

#[test]
fn a_stateful_sets_hash_never_changes() {
    let [revision, pod] = made_by(&on_lodger(), "apps/v1/statefulsets", "apps/v1/controllerrevisions");
    let labels = json!({
        "app": "web", "controller-revision-hash": NAME,
        "apps.kubernetes.io/pod-index": "0", "statefulset.kubernetes.io/pod-name": "web-0",
    });
    assert_eq!(
        json!([revision["metadata"]["name"], revision["metadata"]["labels"], pod["metadata"]["labels"]]),
        json!([NAME, {"app": "web", "controller.kubernetes.io/hash": HASH}, labels])
    );
}

#[test]
fn a_daemon_sets_hash_never_changes() {
    let stage = on_lodger();
    stage.add_node("a", json!({}));
    let [revision, pod] = made_by(&stage, "apps/v1/daemonsets", "apps/v1/controllerrevisions");
    let labels = json!({"app": "web", "controller-revision-hash": HASH, "pod-template-generation": "1"});
    assert_eq!(
        json!([revision["metadata"]["name"], revision["metadata"]["labels"], pod["metadata"]["labels"]]),
        json!([NAME, {"app": "web", "controller-revision-hash": HASH}, labels])
    );
}
