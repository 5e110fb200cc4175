//! Which requests a webhook, a policy or a binding is for.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::review::Review;
use crate::cluster::Resource;
use crate::schema::selector::Selector;
use crate::status::{Result, Status, Subject};
use crate::store::Key;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Matcher {
    #[serde(alias = "rules")]
    resource_rules: Vec<Rule>,
    exclude_resource_rules: Vec<Rule>,
    match_policy: String,
    namespace_selector: Selection,
    object_selector: Selection,
}

#[derive(Default)]
pub struct Selection(pub Selector);

impl<'de> Deserialize<'de> for Selection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Selector::from_api(&LabelSelector::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    scope: String,
}

impl Rule {
    /// All but the group and the version.
    fn covers(&self, review: &Review) -> bool {
        let (resource, subresource) = (&review.context.resource.info, review.context.subresource.as_str());
        self.scope != if resource.namespaced { "Cluster" } else { "Namespaced" }
            && self.names_act(review.operation, [&resource.plural, subresource])
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == review.key.name()))
    }

    fn names_act(&self, operation: &str, [plural, subresource]: [&str; 2]) -> bool {
        let names_resource = |rule: &String| {
            let (own, own_subresource) = rule.split_once('/').unwrap_or((rule, ""));
            ["*", plural].contains(&own) && ["*", subresource].contains(&own_subresource)
        };
        among(&self.operations, operation) && self.resources.iter().any(names_resource)
    }

    fn names(&self, version: &Resource) -> bool {
        among(&self.api_groups, &version.group) && among(&self.api_versions, &version.version)
    }
}

fn among(values: &[String], wanted: &str) -> bool {
    values.iter().any(|value| value == "*" || value == wanted)
}

impl Matcher {
    /// The version in which the request is to be shown, if it matches.
    pub fn version(&self, review: &Review, object: &Value) -> Result<Option<Arc<Resource>>> {
        let Some(version) = self.version_in(&self.resource_rules, review) else { return Ok(None) };
        Ok(self.selects(review, object)?.then_some(version))
    }

    /// By its rules alone, for a write that is no tenant's request.
    pub fn names(&self, operation: &str, [group, version]: [&str; 2], resource: [&str; 2]) -> bool {
        self.resource_rules.iter().any(|rule| {
            among(&rule.api_groups, group) && among(&rule.api_versions, version) && rule.names_act(operation, resource)
        })
    }

    /// For a binding, where no rules mean all requests.
    pub fn narrows_to(&self, review: &Review, object: &Value) -> Result<bool> {
        let is_named = self.resource_rules.is_empty() || self.version_in(&self.resource_rules, review).is_some();
        Ok(is_named && self.selects(review, object)?)
    }

    fn version_in(&self, rules: &[Rule], review: &Review) -> Option<Arc<Resource>> {
        let (call, own) = (review.call, &review.context.resource);
        let covering: Vec<_> = rules.iter().filter(|rule| rule.covers(review)).collect();
        if covering.iter().any(|rule| rule.names(own)) {
            return Some(own.clone());
        }
        if covering.is_empty() || self.match_policy == "Exact" {
            return None;
        }
        let catalog = call.cluster.catalog();
        let is_equivalent = |other: &&Arc<Resource>| {
            other.storage == own.storage
                && (call.subresource.is_empty() || other.subresource(&call.subresource).is_some())
        };
        let equivalents = || catalog.resources().iter().filter(is_equivalent);
        covering.iter().find_map(|rule| equivalents().find(|other| rule.names(other))).cloned()
    }

    fn selects(&self, review: &Review, object: &Value) -> Result<bool> {
        let selector = &self.object_selector.0;
        let is_selected = |object: &Value| object.get("metadata").is_some_and(|own| selector.matches(&own["labels"]));
        Ok(self.version_in(&self.exclude_resource_rules, review).is_none()
            && (selector.is_empty() || is_selected(object) || is_selected(review.old()))
            && self.selects_namespace(review, object)?)
    }

    fn selects_namespace(&self, review: &Review, object: &Value) -> Result<bool> {
        let (selector, name) = (&self.namespace_selector.0, review.namespace());
        if review.is_of_namespace() && review.context.subresource.is_empty() && !object.is_null() {
            return Ok(selector.matches(&object["metadata"]["labels"]));
        }
        if selector.is_empty() || name.is_empty() {
            return Ok(true);
        }
        let namespace = review.context.cluster.store.peek(&Key::new("namespaces", "", name));
        let namespace = namespace.ok_or_else(|| Status::not_found(Subject { group: "", kind: "namespaces", name }))?;
        Ok(selector.matches(&namespace.meta().labels))
    }
}
