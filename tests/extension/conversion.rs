//! Conversion webhooks.

use lodger_harness::{Request, eventually};
use serde_json::{Value, json};

use crate::server::{Answer, Seen, Server, Setup};
use crate::side::compare;

pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// A Gauge has `metres` in v1 and `millimetres` in v2.
pub fn definition(group: &str, conversion: Value) -> Value {
    let version = |name, field: &str| {
        let schema = json!({"type": "object", "properties": {field: {"type": "integer"}}});
        json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}})
    };
    json!({"metadata": {"name": format!("gauges.{group}")}, "spec": {
        "group": group, "scope": "Namespaced", "names": {"plural": "gauges", "kind": "Gauge"},
        "versions": [version("v1", "metres"), version("v2", "millimetres")], "conversion": conversion,
    }})
}

fn convert(seen: &Seen) -> Answer {
    let request = &seen.body["request"];
    let mut objects = request["objects"].as_array().unwrap().clone();
    for object in &mut objects {
        object["apiVersion"] = request["desiredAPIVersion"].clone();
        match object["metres"].as_i64() {
            Some(metres) => object["millimetres"] = json!(metres * 1000),
            None => object["metres"] = json!(object["millimetres"].as_i64().unwrap_or(0) / 1000),
        }
        object["metadata"]["labels"] = json!({"converted": "yes"});
        object["metadata"]["finalizers"] = json!(["example.com/ignored"]);
        match object["metadata"]["name"].as_str().unwrap() {
            "refused" => return seen.reply(json!({"result": {"status": "Failure", "message": "too long"}})),
            "renamed" => object["metadata"]["name"] = json!("other"),
            _ => {}
        }
    }
    seen.reply(json!({"result": {"status": "Success"}, "convertedObjects": objects}))
}

#[test]
fn a_webhook_converts_writes_reads_and_watches() {
    let server = Server::start(Setup::default(), convert);
    compare("conversion", |side| {
        let webhook = json!({"clientConfig": server.at("/"), "conversionReviewVersions": ["v1"]});
        side.client
            .post(DEFINITIONS, &definition("conversion.test", json!({"strategy": "Webhook", "webhook": webhook})))
            .ok();
        let [v1, v2] =
            ["v1", "v2"].map(|version| format!("/apis/conversion.test/{version}/namespaces/conversion/gauges"));
        eventually("it is served", || side.client.get(&v2).is_success());
        let create = |name| {
            let gauge = json!({"apiVersion": "conversion.test/v2", "kind": "Gauge", "metadata": {"name": name}, "millimetres": 2000});
            side.send(Request::new("POST", &v2).json(&gauge))
        };
        side.expect("create", 201, &create("one"));
        let stored = side.client.get(&format!("{v1}/one"));
        assert_eq!(stored.ok()["metres"], 2);
        side.expect("stored", 200, &stored);
        let mut watch = side.client.stream(&format!(
            "{v2}?watch=1&resourceVersion={}",
            stored.json()["metadata"]["resourceVersion"].as_str().unwrap()
        ));
        side.client.patch(&format!("{v1}/one"), &json!({"metres": 3})).ok();
        assert_eq!(watch.event()["object"]["millimetres"], 3000);
        side.note("list", side.client.get(&v2).ok()["items"].take());
        side.expect("refused", 500, &create("refused"));
        assert_eq!(create("renamed").code, 500);
    });
}
