//! What is true of a definition the moment that its write returns.

use serde_json::{Value, json};

use crate::conversion::{DEFINITIONS, definition};
use crate::side::{LODGER, Side};

#[test]
fn a_definition_is_published_at_once_and_changes_only_its_own_groups_documents() {
    let client = Side::tenant(&LODGER, "published").client;
    let index = || client.get("/openapi/v3?timeout=32s").ok()["paths"].take();
    let fields = |url: &Value| {
        let mut document = client.get(url.as_str().unwrap()).ok();
        document["components"]["schemas"]["test.second.v1.Gauge"]["properties"].take()
    };
    for group in ["first.test", "second.test"] {
        client.post(DEFINITIONS, &definition(group, Value::Null)).ok();
        assert_eq!(client.get(&format!("/apis/{group}/v2")).ok()["resources"][0]["name"], "gauges");
        assert!(index()[format!("apis/{group}/v2")].is_object());
        let status = client.get(&format!("{DEFINITIONS}/gauges.{group}")).ok()["status"].take();
        let is_established = |own: &Value| own["type"] == "Established" && own["status"] == "True";
        assert!(status["conditions"].as_array().unwrap().iter().any(is_established), "{status}");
    }
    let before = index();
    let old_url = &before["apis/second.test/v1"]["serverRelativeURL"];
    assert!(fields(old_url)["metres"].is_object() && fields(old_url)["label"].is_null());

    let path = format!("{DEFINITIONS}/gauges.second.test");
    let mut changed = client.get(&path).ok();
    changed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["label"] = json!({"type": "string"});
    client.put(&path, &changed).ok();
    let after = index();
    let moved = after.as_object().unwrap().iter().filter(|(path, entry)| before[path] != **entry);
    assert_eq!(moved.map(|(path, _)| path).collect::<Vec<_>>(), ["apis/second.test/v1", "apis/second.test/v2"]);
    let new_url = &after["apis/second.test/v1"]["serverRelativeURL"];
    assert_eq!(fields(new_url)["label"], json!({"type": "string"}));
    assert_eq!(client.get(old_url.as_str().unwrap()).header("location"), new_url.as_str());
}
