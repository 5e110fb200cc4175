//! What a server serves, from its discovery documents.

use anyhow::{Context, Result};
use lodger_harness::Client;
use serde::Deserialize;
use serde_json::Value;

use crate::template::plain;

#[derive(Deserialize)]
pub struct Resource {
    #[serde(skip)]
    pub api_version: String,
    pub name: String,
    pub kind: String,
    pub namespaced: bool,
    pub verbs: Vec<String>,
}

pub struct Catalog(pub Vec<Resource>);

impl Catalog {
    pub fn discover(client: &Client) -> Result<Self> {
        let groups = client.get("/apis").ok();
        let groups = groups["groups"].as_array().context("/apis lists no groups")?;
        let versions = groups.iter().filter_map(|group| group["versions"].as_array()).flatten();
        let mut resources = Vec::new();
        for api_version in versions.filter_map(|version| version["groupVersion"].as_str()).chain(["v1"]) {
            // A group that a case has added to a shared reference may be gone again, or have nothing behind it.
            let list = client.get(&root(api_version));
            if list.is_success() {
                let list = Vec::<Resource>::deserialize(&list.json()["resources"])?;
                let list = list.into_iter().filter(|resource| !resource.name.contains('/'));
                resources.extend(list.map(|resource| Resource { api_version: api_version.into(), ..resource }));
            }
        }
        Ok(Self(resources))
    }

    /// What these CustomResourceDefinitions add.
    pub fn defined_by(definitions: &[Value]) -> Self {
        let resources = definitions.iter().map(|definition| &definition["spec"]).flat_map(|spec| {
            let versions = spec["versions"].as_array().into_iter().flatten();
            versions.filter(|version| version["served"] == true).map(|version| Resource {
                api_version: format!("{}/{}", plain(&spec["group"]), plain(&version["name"])),
                name: plain(&spec["names"]["plural"]),
                kind: plain(&spec["names"]["kind"]),
                namespaced: spec["scope"] == "Namespaced",
                verbs: Vec::new(),
            })
        });
        Self(resources.collect())
    }

    /// The path of the collection that `object` belongs in: in its own namespace, or else in `namespace`.
    pub fn collection(&self, object: &Value, namespace: &str) -> Option<String> {
        let is_its =
            |resource: &&Resource| object["apiVersion"] == resource.api_version && object["kind"] == resource.kind;
        let Resource { api_version, name, namespaced, .. } = self.0.iter().find(is_its)?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(namespace);
        let scope = if *namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        Some(format!("{}{scope}/{name}", root(api_version)))
    }
}

/// The path under which `api_version` is served.
pub fn root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version == "v1" { "api" } else { "apis" })
}
