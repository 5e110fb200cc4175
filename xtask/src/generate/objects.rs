//! The objects that a fresh kube-apiserver makes by itself, as one line of JSON each.

use anyhow::{Result, ensure};
use lodger_harness::Client;
use serde_json::Value;

use super::{api_path, items, text};

const COLLECTIONS: [(&str, &str); 9] = [
    ("v1", "namespaces"),
    ("rbac.authorization.k8s.io/v1", "clusterroles"),
    ("rbac.authorization.k8s.io/v1", "clusterrolebindings"),
    ("rbac.authorization.k8s.io/v1", "roles"),
    ("rbac.authorization.k8s.io/v1", "rolebindings"),
    ("scheduling.k8s.io/v1", "priorityclasses"),
    ("flowcontrol.apiserver.k8s.io/v1", "flowschemas"),
    ("flowcontrol.apiserver.k8s.io/v1", "prioritylevelconfigurations"),
    ("apiregistration.k8s.io/v1", "apiservices"),
];

pub fn table(server: &Client) -> Result<String> {
    let mut table = String::new();
    for (group_version, plural) in COLLECTIONS {
        let list = server.get(&format!("{}/{plural}", api_path(group_version))).ok();
        let mut objects = items(&list["items"]).to_vec();
        ensure!(!objects.is_empty(), "the server has made no {plural}");
        objects.sort_by_key(|object| ["namespace", "name"].map(|key| text(&object["metadata"][key]).to_owned()));
        aggregate_roles(&mut objects);
        for mut object in objects {
            object["apiVersion"] = group_version.into();
            object["kind"] = text(&list["kind"]).trim_end_matches("List").into();
            strip(&mut object);
            table += &format!("{object}\n");
        }
    }
    Ok(table)
}

/// Removes what differs from one server to the next, and prose.
fn strip(object: &mut Value) {
    let remove = |value: Option<&mut Value>, keys: &[&str]| {
        if let Some(Value::Object(members)) = value {
            members.retain(|key, _| !keys.contains(&key.as_str()));
        }
    };
    remove(object.get_mut("metadata"), &["uid", "resourceVersion", "creationTimestamp", "managedFields"]);
    for condition in object.pointer_mut("/status/conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        remove(Some(condition), &["lastTransitionTime", "message"]);
    }
    remove(Some(object), &["description"]);
}

/// Gives each role that has an aggregation rule the rules of the roles that it selects, until nothing changes.
fn aggregate_roles(roles: &mut [Value]) {
    let outdated = |roles: &[Value]| {
        let aggregating = roles.iter().enumerate().filter(|(_, role)| role.get("aggregationRule").is_some());
        aggregating
            .map(|(at, role)| (at, selected_rules(role, roles)))
            .find(|(at, rules)| roles[*at]["rules"] != *rules)
    };
    while let Some((at, rules)) = outdated(roles) {
        roles[at]["rules"] = rules;
    }
}

fn selected_rules(role: &Value, roles: &[Value]) -> Value {
    let mut rules = Vec::new();
    for selector in items(&role["aggregationRule"]["clusterRoleSelectors"]) {
        let selected = roles.iter().filter(|other| {
            let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
            wanted.all(|(key, value)| other["metadata"]["labels"][key] == *value)
        });
        for rule in selected.flat_map(|other| items(&other["rules"])) {
            if !rules.contains(rule) {
                rules.push(rule.clone());
            }
        }
    }
    rules.into()
}
