//! The table of served resources: a line for each group version, and an indented one for each resource.

use lodger_harness::Client;
use serde_json::Value;

use super::{api_path, comma_separated, items, openapi, text};

/// Every group version in discovery order, the core group first.
pub fn group_versions(server: &Client) -> Vec<String> {
    let groups = server.get("/apis").ok();
    let named = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
    ["v1"].into_iter().chain(named.map(|version| text(&version["groupVersion"]))).map(str::to_owned).collect()
}

pub fn table(server: &Client, group_versions: &[String]) -> String {
    let mut table = String::new();
    for group_version in group_versions {
        table += &format!("{group_version}\n");
        let list = server.get(&api_path(group_version)).ok();
        let document = openapi(server, group_version);
        let mut resources = items(&list["resources"]).to_vec();
        resources.sort_by(|a, b| text(&a["name"]).cmp(text(&b["name"])));
        for resource in resources {
            table += &format!("\t{}\t{}", text(&resource["name"]), text(&resource["kind"]));
            if resource["namespaced"] == true {
                table += "\tnamespaced";
            }
            if delete_returns_object(&document, text(&resource["name"])) {
                table += "\tdeleteReturnsObject";
            }
            let texts = ["singularName", "group", "version", "storageVersionHash"];
            let lists = ["shortNames", "categories", "verbs"];
            let texts = texts.map(|key| (key, text(&resource[key]).to_owned()));
            let lists = lists.map(|key| (key, comma_separated(&resource[key])));
            for (key, value) in texts.into_iter().chain(lists).filter(|(_, value)| !value.is_empty()) {
                table += &format!("\t{key}={value}");
            }
            table.push('\n');
        }
    }
    table
}

fn delete_returns_object(document: &Value, plural: &str) -> bool {
    let suffix = format!("/{plural}/{{name}}");
    let paths = document["paths"].as_object().into_iter().flatten();
    paths.filter(|(path, _)| path.ends_with(&suffix)).any(|(_, item)| {
        let reply = &item["delete"]["responses"]["200"]["content"]["application/json"]["schema"]["$ref"];
        reply.as_str().is_some_and(|name| !name.ends_with(".Status"))
    })
}
