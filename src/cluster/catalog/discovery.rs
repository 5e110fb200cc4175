//! Builds a catalog's discovery documents, legacy and aggregated.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::ServedGroup;
use crate::cluster::{Catalog, Resource};
use crate::memory::MemoryAccount;
use crate::protocol::prebuilt::Prebuilt;
use crate::protocol::{key_order, reply, routes};
use crate::schema::catalog::SubresourceInfo;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The resources of one group version. Never empty.
type Version<'a> = &'a [Arc<Resource>];

pub struct Discovery {
    pub legacy: BTreeMap<String, Prebuilt>,
    pub aggregated_core: Prebuilt,
    pub aggregated_groups: Prebuilt,
}

/// One group's own documents, and its entries, as JSON, in the lists of all groups.
pub struct GroupDiscovery {
    legacy: Vec<(String, Prebuilt)>,
    entry: String,
    aggregated_entry: String,
}

impl GroupDiscovery {
    fn of(group: &ServedGroup) -> Self {
        let versions: Vec<Version> = group.versions().collect();
        let lists = versions.iter().map(|version| (format!("/{}", path_of(&version[0])), resource_list(version)));
        let own = (!group.name.is_empty())
            .then(|| (format!("/apis/{}", group.name), typed("APIGroup", api_group(&versions))));
        Self {
            legacy: lists.chain(own).map(|(path, document)| (path, Prebuilt::json(&document))).collect(),
            entry: key_order::text(&api_group(&versions)),
            aggregated_entry: key_order::text(&aggregated_group(&versions)),
        }
    }
}

impl Discovery {
    pub fn of(catalog: &Catalog, account: &Arc<MemoryAccount>) -> Self {
        let (mut legacy, mut core, mut named) = (BTreeMap::new(), Vec::new(), Vec::new());
        for group in catalog.groups().iter().filter(|group| !group.resources.is_empty()) {
            let documents = group.discovery.get_or_build(account, || GroupDiscovery::of(group));
            legacy.extend(documents.legacy.iter().cloned());
            if group.name.is_empty() { &mut core } else { &mut named }.push(documents);
        }
        let entries: Vec<_> = named.iter().map(|group| group.entry.as_str()).collect();
        let list = format!(r#"{{"kind":"APIGroupList","apiVersion":"v1","groups":[{}]}}"#, entries.join(",")) + "\n";
        legacy.insert("/apis".to_owned(), Prebuilt::new(reply::JSON, list.into_bytes()));
        let mut paths: Vec<_> = legacy.keys().cloned().chain(routes::listed().map(String::from)).collect();
        paths.sort();
        paths.dedup();
        legacy.insert(String::new(), Prebuilt::new(reply::JSON, format!("{:#}", json!({"paths": paths})).into_bytes()));
        Self { legacy, aggregated_core: aggregated(&core), aggregated_groups: aggregated(&named) }
    }
}

/// `api/v1` or `apis/apps/v1`.
pub fn path_of(resource: &Resource) -> String {
    format!("{}/{}", if resource.group.is_empty() { "api" } else { "apis" }, resource.api_version)
}

fn typed(kind: &str, mut document: Value) -> Value {
    document["kind"] = json!(kind);
    document["apiVersion"] = json!("v1");
    document
}

pub fn without_empty(mut entry: Value, optional: &[&str]) -> Value {
    if let Some(fields) = entry.as_object_mut() {
        fields.retain(|field, value| !optional.contains(&field.as_str()) || (value != "" && *value != json!([])));
    }
    entry
}

fn api_group(versions: &[Version]) -> Value {
    let entry = |version: &Version| json!({"groupVersion": version[0].api_version, "version": version[0].version});
    let entries: Vec<_> = versions.iter().map(entry).collect();
    json!({"name": versions[0][0].group, "preferredVersion": entries[0], "versions": entries})
}

/// The group and version of a subresource's kind, which are left empty where they are the resource's own.
fn foreign<'a>(resource: &Resource, subresource: &'a SubresourceInfo) -> (&'a str, &'a str) {
    let own = (&subresource.group, &subresource.version) == (&resource.group, &resource.version);
    if own { ("", "") } else { (&subresource.group, &subresource.version) }
}

fn resource_list(version: Version) -> Value {
    let mut entries = Vec::new();
    for resource in version {
        let info = &resource.info;
        let entry = json!({
            "name": info.plural, "singularName": info.singular, "namespaced": info.namespaced, "kind": info.kind,
            "verbs": info.verbs, "shortNames": info.short_names, "categories": info.categories,
            "storageVersionHash": info.storage_version_hash,
        });
        entries.push(without_empty(entry, &["shortNames", "categories", "storageVersionHash"]));
        for subresource in &info.subresources {
            let (group, version) = foreign(resource, subresource);
            let entry = json!({
                "name": format!("{}/{}", info.plural, subresource.name), "singularName": "", "namespaced": info.namespaced,
                "group": group, "version": version, "kind": subresource.kind, "verbs": subresource.verbs,
            });
            entries.push(without_empty(entry, &["group", "version"]));
        }
    }
    let list = json!({"kind": "APIResourceList", "groupVersion": version[0].api_version, "resources": entries});
    if version[0].group.is_empty() { list } else { typed("APIResourceList", list) }
}

fn aggregated(groups: &[Arc<GroupDiscovery>]) -> Prebuilt {
    let items: Vec<_> = groups.iter().map(|group| group.aggregated_entry.as_str()).collect();
    let head = r#""kind":"APIGroupDiscoveryList","apiVersion":"apidiscovery.k8s.io/v2","metadata":{}"#;
    Prebuilt::new(AGGREGATED, (format!(r#"{{{head},"items":[{}]}}"#, items.join(",")) + "\n").into_bytes())
}

fn aggregated_group(versions: &[Version]) -> Value {
    let version = |version: &Version| {
        let resources: Vec<_> = version.iter().map(|resource| aggregated_resource(resource)).collect();
        json!({"version": version[0].version, "resources": resources, "freshness": "Current"})
    };
    let metadata = without_empty(json!({"name": versions[0][0].group}), &["name"]);
    json!({"metadata": metadata, "versions": versions.iter().map(version).collect::<Vec<_>>()})
}

fn aggregated_resource(resource: &Resource) -> Value {
    let info = &resource.info;
    let response_kind = |(group, version): (&str, &str), kind: &str| match resource.custom_schema {
        Some(_) if version.is_empty() => json!({"group": resource.group, "version": resource.version, "kind": kind}),
        _ => json!({"group": group, "version": version, "kind": kind}),
    };
    let subresource = |subresource: &SubresourceInfo| {
        let kind = response_kind(foreign(resource, subresource), &subresource.kind);
        json!({"subresource": subresource.name, "responseKind": kind, "verbs": subresource.verbs})
    };
    let entry = json!({
        "resource": info.plural, "responseKind": response_kind(("", ""), &info.kind),
        "scope": if info.namespaced { "Namespaced" } else { "Cluster" }, "singularResource": info.singular,
        "verbs": info.verbs, "shortNames": info.short_names, "categories": info.categories,
        "subresources": info.subresources.iter().map(subresource).collect::<Vec<_>>(),
    });
    without_empty(entry, &["shortNames", "categories", "subresources"])
}
