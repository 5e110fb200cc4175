//! An `audit.k8s.io/v1` Policy: the first rule that matches a request says how much of it is recorded.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::event::{API_VERSION, AuditEvent, AuditLevel, AuditObjectRef, Stage};
use crate::schema::{decode, names};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AuditPolicy {
    api_version: String,
    kind: String,
    #[serde(rename = "metadata")]
    _metadata: IgnoredAny,
    rules: Vec<Rule>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: bool,
}

/// A list that is empty matches everything.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    level: Option<AuditLevel>,
    users: Vec<String>,
    user_groups: Vec<String>,
    verbs: Vec<String>,
    resources: Vec<Resources>,
    namespaces: Vec<String>,
    #[serde(rename = "nonResourceURLs")]
    paths: Vec<String>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Resources {
    group: String,
    resources: Vec<String>,
    resource_names: Vec<String>,
}

/// The policy's decision for one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct PolicyDecision {
    pub level: AuditLevel,
    pub omits_managed_fields: bool,
    omitted: [bool; 4],
}

impl PolicyDecision {
    pub fn wants(&self, stage: Stage) -> bool {
        self.level > AuditLevel::None && !self.omitted[stage as usize]
    }
}

impl AuditPolicy {
    pub fn metadata_only() -> Self {
        let rules = vec![Rule { level: Some(AuditLevel::Metadata), ..Rule::default() }];
        Self { rules, omit_stages: vec![Stage::RequestReceived], ..Self::default() }
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read audit.policyFile {}", path.display()))?;
        Self::parse(&bytes).with_context(|| format!("mend the audit policy {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let [document] = &mut decode::yaml_stream(bytes)?[..] else { bail!("it must hold one YAML document") };
        if let Some(duplicate) = document.duplicates.first() {
            bail!("{duplicate}");
        }
        drop_nulls(&mut document.value);
        let policy = Self::deserialize(&document.value)?;
        ensure!(
            policy.api_version == API_VERSION && policy.kind == "Policy",
            "it must have `apiVersion: {API_VERSION}` and `kind: Policy`"
        );
        ensure!(!policy.rules.is_empty(), "it has no rules");
        for (at, rule) in policy.rules.iter().enumerate() {
            rule.check().with_context(|| format!("rules[{at}]"))?;
        }
        Ok(policy)
    }

    pub fn judge(&self, event: &AuditEvent) -> PolicyDecision {
        let Some(rule) = self.rules.iter().find(|rule| rule.matches(event)) else { return PolicyDecision::default() };
        let mut omitted = [false; 4];
        self.omit_stages.iter().chain(&rule.omit_stages).for_each(|stage| omitted[*stage as usize] = true);
        let omits_managed_fields = rule.omit_managed_fields.unwrap_or(self.omit_managed_fields);
        PolicyDecision { level: rule.level.unwrap_or_default(), omits_managed_fields, omitted }
    }
}

/// Removes null fields, because a YAML key whose items are all commented out reads as null.
fn drop_nulls(value: &mut serde_json::Value) {
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| !member.is_null());
        members.values_mut().for_each(drop_nulls);
    }
    value.as_array_mut().into_iter().flatten().for_each(drop_nulls);
}

fn allows(list: &[String], test: impl Fn(&str) -> bool) -> bool {
    list.is_empty() || list.iter().any(|item| test(item))
}

impl Rule {
    fn is_about_resources(&self) -> bool {
        !(self.resources.is_empty() && self.namespaces.is_empty())
    }

    fn check(&self) -> anyhow::Result<()> {
        ensure!(self.level.is_some(), "it has no level");
        ensure!(
            self.paths.is_empty() || !self.is_about_resources(),
            "nonResourceURLs cannot go with resources or namespaces"
        );
        for path in self.paths.iter().filter(|path| *path != "*") {
            let stem = path.strip_suffix('*').unwrap_or(path);
            ensure!(stem.starts_with('/') && !stem.contains('*'), "{path:?} must begin with / and may only end with *");
        }
        for Resources { group, resources, resource_names } in &self.resources {
            ensure!(group.is_empty() || names::dns_subdomain(group).is_empty(), "{group:?} is not an API group's name");
            ensure!(resource_names.is_empty() || !resources.is_empty(), "resourceNames needs resources");
        }
        Ok(())
    }

    fn matches(&self, event: &AuditEvent) -> bool {
        let (user, path) = (event.user.as_deref(), event.uri.split('?').next().unwrap_or_default());
        let covers_path = |own: &str| own.strip_suffix('*').map_or(own == path, |stem| path.starts_with(stem));
        allows(&self.users, |name| user.is_some_and(|user| user.name == name))
            && allows(&self.user_groups, |group| user.is_some_and(|user| user.is_in(group)))
            && allows(&self.verbs, |verb| event.verb == verb)
            && match &event.object_ref {
                None => !self.is_about_resources() && allows(&self.paths, covers_path),
                Some(object) => {
                    self.paths.is_empty()
                        && allows(&self.namespaces, |namespace| object.namespace == namespace)
                        && (self.resources.is_empty() || self.resources.iter().any(|own| own.cover(object)))
                }
            }
    }
}

impl Resources {
    fn cover(&self, object: &AuditObjectRef) -> bool {
        let covers = |own: &str| match own.split_once('/') {
            None => own == "*" || (object.resource == own && object.subresource.is_empty()),
            Some((resource, "*")) => object.resource == resource,
            Some((resource, sub)) => {
                !sub.is_empty() && object.subresource == sub && (resource == "*" || object.resource == resource)
            }
        };
        object.api_group == self.group
            && allows(&self.resources, covers)
            && allows(&self.resource_names, |name| object.name == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rules: &str) -> Result<AuditPolicy, String> {
        let text =
            format!("\u{feff}# ours\r\napiVersion: audit.k8s.io/v1\r\nkind: Policy\r\nomitStages:\r\n{rules}\r\n");
        AuditPolicy::parse(text.as_bytes()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_sample_and_a_file_from_windows_are_read() {
        AuditPolicy::parse(include_bytes!("../../config/audit-policy.yaml")).unwrap();
        assert_eq!(
            parse("rules: [{level: Request, users: }]").unwrap().judge(&AuditEvent::default()).level,
            AuditLevel::Request
        );
    }

    #[test]
    fn a_mistake_is_named() {
        for (rules, expected) in [
            ("rules: []", "it has no rules"),
            ("rules: [{level: None}, {verbs: [get]}]", "rules[1]: it has no level"),
            ("rules: [{level: All}]", "unknown variant `All`, expected one of `None`, `Metadata`"),
            ("rules: [{level: None, user: [a]}]", "unknown field `user`"),
            ("rules: [{level: None, nonResourceURLs: [/a], namespaces: [b]}]", "cannot go with"),
            ("rules: [{level: None, nonResourceURLs: ['/a*b']}]", "may only end with *"),
            ("rules: [{level: None, resources: [{group: apps/v1}]}]", "not an API group's name"),
            ("rules: [{level: None, resources: [{resourceNames: [a]}]}]", "resourceNames needs resources"),
        ] {
            let error = parse(rules).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
