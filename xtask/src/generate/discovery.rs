//! The table of served resources: a line for each group version, and an indented one for each resource.

use anyhow::Result;

use super::{Server, api_path, comma_separated, items, text};

/// Every group version in discovery order, the core group first.
pub fn group_versions(server: &Server) -> Result<Vec<String>> {
    let groups = server.get("/apis")?;
    let named = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
    Ok(["v1"].into_iter().chain(named.map(|version| text(&version["groupVersion"]))).map(str::to_owned).collect())
}

pub fn table(server: &Server, group_versions: &[String]) -> Result<String> {
    let mut table = String::new();
    for group_version in group_versions {
        table += &format!("{group_version}\n");
        let list = server.get(&api_path(group_version))?;
        let mut resources = items(&list["resources"]).to_vec();
        resources.sort_by(|a, b| text(&a["name"]).cmp(text(&b["name"])));
        for resource in resources {
            table += &format!("\t{}\t{}", text(&resource["name"]), text(&resource["kind"]));
            if resource["namespaced"] == true {
                table += "\tnamespaced";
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
    Ok(table)
}
