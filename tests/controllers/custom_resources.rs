//! Custom resources are collected, counted and deleted like any other. A real cluster takes up to a minute to notice a
//! new one, so these are played on Lodger alone.

use lodger_harness::eventually;
use serde_json::json;

use crate::garbage::owned_by;
use crate::stage::{Stage, on_lodger};

const DEFINITIONS: &str = "apiextensions.k8s.io/v1/customresourcedefinitions";
const DEFINITION: &str = "widgets.example.com";
const WIDGETS: &str = "example.com/v1/widgets";

fn define_widgets(stage: &Stage) {
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"plural": "widgets", "kind": "Widget"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    stage.cluster_wide(DEFINITIONS).create(DEFINITION, json!({"spec": spec}));
    eventually("widgets are served", || stage.client.get(&stage.here(WIDGETS).path).is_success());
}

fn widget(mut object: serde_json::Value) -> serde_json::Value {
    json_patch::merge(&mut object, &json!({"apiVersion": "example.com/v1", "kind": "Widget"}));
    object
}

#[test]
fn they_own_and_are_owned_even_as_their_definition_comes_and_goes() {
    let stage = on_lodger();
    let (maps, widgets) = (stage.here("v1/configmaps"), stage.here(WIDGETS));
    maps.create("early", owned_by(&[&widget(json!({"metadata": {"name": "never", "uid": "made"}}))]));
    define_widgets(&stage);
    maps.await_gone("early");

    widgets.create("child", widget(owned_by(&[&maps.create("parent", json!({}))])));
    maps.delete("parent");
    widgets.await_gone("child");

    maps.create("child", owned_by(&[&widgets.create("parent", widget(json!({})))]));
    stage.cluster_wide(DEFINITIONS).delete(DEFINITION);
    maps.await_gone("child");
}

#[test]
fn an_earlier_quota_counts_them_and_they_go_with_their_namespace() {
    let stage = on_lodger();
    let (quotas, widgets, limit) = (stage.here("v1/resourcequotas"), stage.here(WIDGETS), "count/widgets.example.com");
    quotas.create("quota", json!({"spec": {"hard": {limit: "1"}}}));
    define_widgets(&stage);
    quotas.await_that("quota", |quota| quota["status"]["used"][limit] == "0");
    widgets.create("first", widget(json!({})));
    assert_eq!(stage.client.post(&widgets.path, &widget(json!({"metadata": {"name": "second"}}))).code, 403);
    stage.cluster_wide("v1/namespaces").delete(&stage.namespace);
    stage.cluster_wide("v1/namespaces").await_gone(&stage.namespace);
    assert_eq!(widgets.get("first"), None);
}
