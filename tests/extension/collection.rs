//! Namespace deletion and garbage collection in an aggregated API, whose server keeps Kites in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use lodger_harness::{Request, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::aggregation::{add_service, await_condition, register, setup};
use crate::server::{Answer, Seen, Server};
use crate::side::{LODGER, Side};

/// The metadata of each Kite by its name, which is also its UID.
#[derive(Clone, Default)]
struct Kites(Arc<Mutex<BTreeMap<String, Value>>>);

impl Kites {
    fn add(&self, namespace: &str, name: &str, mut metadata: Value) {
        json_patch::merge(
            &mut metadata,
            &json!({"name": name, "uid": name, "namespace": namespace, "resourceVersion": "1"}),
        );
        self.0.lock().insert(name.to_owned(), metadata);
    }

    fn names(&self) -> Vec<String> {
        self.0.lock().keys().cloned().collect()
    }

    fn serve(&self, group: &str) -> Server {
        let kites = self.clone();
        Server::start(setup(group), move |seen| kites.answer(seen))
    }

    fn answer(&self, seen: &Seen) -> Answer {
        let (mut kites, path) = (self.0.lock(), seen.path.replace("%20", " "));
        let missing = || Answer::Text(404, json!({"kind": "Status", "reason": "NotFound"}).to_string());
        // One object a page.
        let list = |namespace: Option<&str>| {
            let mut own = kites.values().filter(|kite| namespace.is_none_or(|wanted| kite["namespace"] == wanted));
            let at: usize = seen.query.split_once("continue=").map_or(0, |(_, at)| at.parse().unwrap());
            let items = Vec::from_iter(own.nth(at).map(|kite| json!({"metadata": kite})));
            Answer::Json(json!({"items": items, "metadata": {"continue": own.next().map(|_| (at + 1).to_string())}}))
        };
        let name = match path.split('/').skip(1).collect::<Vec<_>>().as_slice() {
            ["apis", _, "v1"] => {
                let verbs = ["get", "list", "patch", "delete"];
                let own =
                    json!({"name": "kites", "singularName": "", "namespaced": true, "kind": "Kite", "verbs": verbs});
                return Answer::Json(json!({"kind": "APIResourceList", "resources": [own]}));
            }
            ["apis", _, "v1", "kites"] => return list(None),
            ["apis", _, "v1", "namespaces", namespace, "kites"] => return list(Some(namespace)),
            ["apis", _, "v1", "namespaces", _, "kites", name] => (*name).to_owned(),
            _ => return missing(),
        };
        let Some(kite) = kites.get_mut(&name) else { return missing() };
        if seen.method == "DELETE" {
            assert_eq!(seen.body["preconditions"]["uid"], name);
            kite["deletionTimestamp"] = json!("2001-01-01T00:00:00Z");
        } else if seen.method == "PATCH" {
            json_patch::merge(kite, &seen.body["metadata"]);
        }
        let reply = json!({"metadata": kite});
        if kite["deletionTimestamp"].is_string() && kite["finalizers"].as_array().is_none_or(Vec::is_empty) {
            kites.remove(&name);
        }
        Answer::Json(reply)
    }
}

#[test]
fn a_namespace_goes_once_its_aggregated_objects_have() {
    let (side, kites, doomed) = (Side::tenant(&LODGER, "emptied"), Kites::default(), "/api/v1/namespaces/doomed");
    kites.add("doomed", "held", json!({"finalizers": ["a.test/line"]}));
    for (namespace, name) in [("doomed", "a b"), ("doomed", "plain"), ("default", "elsewhere")] {
        kites.add(namespace, name, json!({}));
    }
    let await_trouble = |text: &str| {
        eventually(text, || {
            let status = side.client.get(doomed).ok()["status"].to_string();
            if status.contains(text) { Ok(()) } else { Err(status) }
        });
    };
    let server = kites.serve("emptied");
    register(&side, server.address.port(), &server.ca_bundle);
    side.admin.kubectl("create namespace doomed").run();
    side.client.delete(doomed).ok();
    await_trouble("emptied.test/v1: stale GroupVersion discovery");
    add_service(&side);
    await_trouble("kites.emptied.test has 1 resource instances");
    await_trouble("a.test/line in 1 resource instances");
    assert_eq!(kites.names(), ["elsewhere", "held"]);
    kites.0.lock().remove("held");
    eventually("the namespace is gone", || side.client.get(doomed).code == 404);
}

fn owned_by(api_version: &str, kind: &str, name: &str, uid: &Value) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true});
    json!({"ownerReferences": [owner]})
}

#[test]
fn aggregated_objects_own_and_are_owned() {
    const MAPS: &str = "/api/v1/namespaces/default/configmaps";
    let (side, kites) = (Side::tenant(&LODGER, "owning"), Kites::default());
    let add_map = |name: &str, mut metadata: Value| {
        metadata["name"] = json!(name);
        side.client.post(MAPS, &json!({"metadata": metadata})).ok()["metadata"]["uid"].take()
    };
    let map = |name: &str| side.client.get(&format!("{MAPS}/{name}"));
    for owner in ["stays", "background", "foreground", "orphan"] {
        kites.add("default", &format!("of-{owner}"), owned_by("v1", "ConfigMap", owner, &add_map(owner, json!({}))));
        add_map(&format!("of-{owner}"), owned_by("owning.test/v1", "Kite", owner, &json!(owner)));
    }
    side.client.delete(&format!("{MAPS}/background")).ok();
    kites.add("default", "stays", json!({}));
    for (name, finalizer) in [("foreground", "foregroundDeletion"), ("orphan", "orphan")] {
        kites.add("default", name, json!({"deletionTimestamp": "2001-01-01T00:00:00Z", "finalizers": [finalizer]}));
    }
    let server = kites.serve("owning");
    add_service(&side);
    register(&side, server.address.port(), &server.ca_bundle);
    await_condition(&side, "Passed");

    for policy in ["Foreground", "Orphan"] {
        let name = policy.to_lowercase();
        side.client.send(Request::new("DELETE", &format!("{MAPS}/{name}?propagationPolicy={policy}"))).ok();
        eventually("the owner is gone", || map(&name).code == 404);
    }
    assert!(!kites.names().contains(&"of-foreground".to_owned()));
    assert_eq!(kites.0.lock()["of-orphan"]["ownerReferences"], json!([]));
    eventually("only what has an owner or was released is left", || {
        let left = (kites.names(), ["of-background", "of-foreground"].map(|name| map(name).code));
        if left.0 == ["of-orphan", "of-stays", "stays"] && left.1 == [404; 2] { Ok(()) } else { Err(left) }
    });
    assert_eq!(map("of-orphan").ok()["metadata"]["ownerReferences"], Value::Null);
    assert_eq!(map("of-stays").ok()["metadata"]["ownerReferences"][0]["name"], "stays");
}
