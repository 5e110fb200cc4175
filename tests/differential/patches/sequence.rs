//! One generated write, and the part of its outcome that both servers must agree on.

use std::fmt::{self, Display};

use lodger_harness::{Client, Request, Response};
use serde_json::{Value, json};

use super::draw::Dice;

/// With three subresources this stays under the cap on updaters, beyond which the result depends on the clock.
const MANAGERS: [&str; 3] = ["alice", "bob", "kubectl"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    Apply,
    Force,
    Json,
    Merge,
    Strategic,
    Replace,
}

pub struct Write {
    verb: Verb,
    manager: &'static str,
    subresource: &'static str,
    body: Value,
}

impl Write {
    /// A write to `live`, which holds no more than its type and name until it has been created.
    pub fn draw(dice: &mut Dice, menu: &Value, live: &Value) -> Self {
        use Verb::{Apply, Force, Json, Merge, Replace, Strategic};
        let exists = live["metadata"].get("uid").is_some();
        let verb =
            if exists { *dice.pick(&[Apply, Apply, Force, Force, Json, Merge, Strategic, Replace]) } else { Apply };
        let subresource = if exists { *dice.pick(&["", "", "", "", "", "status", "scale"]) } else { "" };
        // kube-apiserver fails an apply to the scale of a custom resource with a 500.
        let is_unanswerable = subresource == "scale" && live["kind"] == "Widget" && matches!(verb, Apply | Force);
        let verb = if is_unanswerable { Merge } else { verb };
        let name = &live["metadata"]["name"];
        let (mut body, api_version, kind) = if subresource == "scale" {
            (json!({"spec": {"replicas": dice.pick(&[1, 2, 3])}}), json!("autoscaling/v1"), json!("Scale"))
        } else {
            (dice.object(menu), live["apiVersion"].clone(), live["kind"].clone())
        };
        if exists && verb != Json && dice.chance(0.3) {
            dice.blank_some(&mut body);
        }
        match verb {
            Apply | Force | Replace => {
                (body["apiVersion"], body["kind"], body["metadata"]["name"]) = (api_version, kind, name.clone());
            }
            Json => body = dice.operations(live, &body),
            Strategic if subresource != "scale" => dice.add_directives(&mut body, live),
            Merge | Strategic => {}
        }
        // Without its metadata an object has no name, and each server says so at another stage.
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|name, field| name != "metadata" || !field.is_null());
        }
        Self { verb, manager: *dice.pick(&MANAGERS), subresource, body }
    }

    pub fn send(&self, client: &Client, object_path: &str) -> Response {
        let mut body = self.body.clone();
        let (method, media_type) = match self.verb {
            Verb::Apply | Verb::Force => ("PATCH", "application/apply-patch+yaml"),
            Verb::Json => ("PATCH", "application/json-patch+json"),
            Verb::Merge => ("PATCH", "application/merge-patch+json"),
            Verb::Strategic => ("PATCH", "application/strategic-merge-patch+json"),
            Verb::Replace => {
                body["metadata"]["resourceVersion"] =
                    client.get(object_path).ok()["metadata"]["resourceVersion"].take();
                ("PUT", "application/json")
            }
        };
        let path = format!("{object_path}/{}", self.subresource);
        let force = if self.verb == Verb::Force { "&force=true" } else { "" };
        let target = format!("{}?fieldManager={}{force}", path.trim_end_matches('/'), self.manager);
        client.send(Request::new(method, &target).body(media_type, body.to_string()))
    }
}

impl Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of /{} by {}: {}", self.verb, self.subresource, self.manager, self.body)
    }
}

/// A reply or an object, without what depends on the clock, on chance or on Go's order of map keys.
pub fn comparable(mut body: Value) -> Value {
    if body["kind"] == "Status" {
        let causes = body["details"]["causes"].as_array().into_iter().flatten();
        let mut causes: Vec<_> = causes.map(|cause| format!("{} {}", cause["field"], cause["reason"])).collect();
        causes.sort();
        let message = if body["code"] == 409 { body["message"].take() } else { Value::Null };
        return json!({"code": body["code"], "reason": body["reason"], "causes": causes, "message": message});
    }
    for field in ["creationTimestamp", "resourceVersion", "uid"] {
        body["metadata"][field].take();
    }
    if let Value::Array(entries) = body["metadata"]["managedFields"].take() {
        for mut entry in entries {
            entry["time"] = json!(entry["time"].is_string());
            let owner = ["manager", "operation", "subresource"].map(|part| entry[part].as_str().unwrap_or_default());
            let owner = format!("{} {}", owner.join(" "), entry["time"]);
            body["metadata"]["managedFields"][owner] = entry;
        }
    }
    body
}
