//! An entry of `rules` in a webhook, a policy or a hook: the operations and resources that it is for.

use serde::Deserialize;

use super::Resource;
use crate::schema::catalog::ResourceInfo;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuleWithOperations {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    scope: String,
}

impl RuleWithOperations {
    /// Whether a request matches in everything except the group and the version.
    pub fn covers(&self, operation: &str, resource: &ResourceInfo, subresource: &str, object_name: &str) -> bool {
        self.scope != if resource.namespaced { "Cluster" } else { "Namespaced" }
            && self.names_operation(operation, [&resource.plural, subresource])
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == object_name))
    }

    fn names_operation(&self, operation: &str, [plural, subresource]: [&str; 2]) -> bool {
        let names_resource = |rule: &String| {
            let (own, own_subresource) = rule.split_once('/').unwrap_or((rule, ""));
            ["*", plural].contains(&own) && ["*", subresource].contains(&own_subresource)
        };
        among(&self.operations, operation) && self.resources.iter().any(names_resource)
    }

    /// Whether a write to the host matches. Such a write has no scope or object name to compare.
    pub fn names(&self, operation: &str, [group, version]: [&str; 2], resource: [&str; 2]) -> bool {
        among(&self.api_groups, group)
            && among(&self.api_versions, version)
            && self.names_operation(operation, resource)
    }

    pub fn names_version(&self, version: &Resource) -> bool {
        among(&self.api_groups, &version.group) && among(&self.api_versions, &version.version)
    }
}

fn among(values: &[String], wanted: &str) -> bool {
    values.iter().any(|value| value == "*" || value == wanted)
}
