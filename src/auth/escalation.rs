//! RBAC escalation prevention: a user cannot grant a permission that they lack, unless they may `escalate` the role or
//! `bind` it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::rbac::{self, Access, Binding, GROUP, Grants, Role, Rule};
use crate::status::{Result, Status, Subject};
use crate::store::{Key, Store};
use crate::user::User;

/// The most combinations of verb, group, resource and name in a role that is written by a user who cannot escalate.
const MAX_RIGHTS: usize = 100_000;
/// The error message lists no more permissions once it is this long. Each one repeats user-chosen names of any length.
const MAX_MESSAGE_BYTES: usize = 256 << 10;

/// Checks a write to a role or a binding. Other resources pass.
pub fn check(store: &Store, user: &User, key: &Key, object: &Value, old: Option<&Value>) -> Result<()> {
    let Some(resource) = key.resource().strip_suffix(GROUP).and_then(|resource| resource.strip_suffix('.')) else {
        return Ok(());
    };
    if old.is_some_and(|old| only_collector_fields_differ(object, old)) {
        return Ok(());
    }
    let subject = Subject { group: GROUP, kind: resource, name: key.name() };
    let namespace = key.namespace();
    let may = |verb, resource, name: &str| {
        rbac::allows(store, user, &Access { verb, group: GROUP, resource, namespace, name, ..Access::default() })
    };
    let require_granted = |rules: &[Rule]| {
        missing_permissions(store, user, namespace, rules).map_or(Ok(()), |why| Err(Status::forbidden(subject, why)))
    };
    if resource.ends_with("bindings") {
        let binding = Binding::deserialize(object)?;
        let role = &binding.role_ref;
        let roles = if role.kind == "Role" { "roles" } else { "clusterroles" };
        if may("bind", roles, &role.name) {
            return Ok(());
        }
        let missing = || Status::not_found(Subject { name: &role.name, ..subject });
        return require_granted(binding.role(store, namespace).ok_or_else(missing)?.rules());
    }
    if may("escalate", resource, if old.is_some() { key.name() } else { "" }) {
        return Ok(());
    }
    require_granted(Role::deserialize(object)?.rules())?;
    let aggregates = [Some(object), old]
        .into_iter()
        .flatten()
        .any(|role| role.pointer("/aggregationRule/clusterRoleSelectors").is_some());
    if aggregates && require_granted(&everything()).is_err() {
        return Err(Status::forbidden(subject, "must have cluster-admin privileges to use the aggregationRule"));
    }
    Ok(())
}

fn everything() -> [Rule; 2] {
    let all = || vec!["*".to_owned()];
    [
        Rule { verbs: all(), api_groups: all(), resources: all(), ..Rule::default() },
        Rule { verbs: all(), paths: all(), ..Rule::default() },
    ]
}

fn only_collector_fields_differ(object: &Value, old: &Value) -> bool {
    let [object, old] = [object, old].map(|value| {
        let mut value = value.clone();
        if let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|field, _| !["ownerReferences", "finalizers", "managedFields"].contains(&field.as_str()));
        }
        value
    });
    object == old
}

/// Returns the error message if the rules grant any permission that the user lacks.
fn missing_permissions(store: &Store, user: &User, namespace: &str, wanted: &[Rule]) -> Option<String> {
    let grants = Grants::of(store, user, namespace);
    let granted: Vec<_> = grants.rules().collect();
    let mut lacking: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    let mut message_bytes = 0;
    for (count, access) in wanted.iter().flat_map(permissions).enumerate() {
        if count == MAX_RIGHTS {
            return Some(format!("the rules grant more than {MAX_RIGHTS} distinct rights, too many to check"));
        }
        // A right to every name is not covered by a rule for the name "".
        let fits = |rule: &&Rule| rule.allows(&access) && (!access.name.is_empty() || rule.resource_names.is_empty());
        if !granted.iter().any(fits) {
            let what = describe(&access);
            message_bytes += what.len() + access.verb.len();
            lacking.entry(what).or_default().push(access.verb);
            if message_bytes > MAX_MESSAGE_BYTES {
                break;
            }
        }
    }
    let lines: BTreeSet<_> =
        lacking.iter().map(|(what, verbs)| format!("\n{{{what}, Verbs:{}}}", quoted(verbs))).collect();
    (!lines.is_empty()).then(|| {
        let (name, groups, lines) = (&user.name, quoted(&user.groups), String::from_iter(lines));
        format!("user {name:?} (groups={groups}) is attempting to grant RBAC permissions not currently held:{lines}")
    })
}

/// Expands a rule into the individual permissions that it grants.
fn permissions(rule: &Rule) -> impl Iterator<Item = Access<'_>> {
    let names = || rule.resource_names.iter().map(String::as_str).chain(rule.resource_names.is_empty().then_some(""));
    let resources = rule.api_groups.iter().flat_map(move |group| {
        rule.resources.iter().flat_map(move |resource| {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            names().map(move |name| Access { group, resource, subresource, name, ..Access::default() })
        })
    });
    let paths = rule.paths.iter().map(|path| Access { path: Some(path), ..Access::default() });
    resources.chain(paths).flat_map(|access| rule.verbs.iter().map(move |verb| Access { verb, ..access }))
}

fn describe(access: &Access) -> String {
    if let Some(path) = access.path {
        return format!("NonResourceURLs:[{path:?}]");
    }
    let resource = [access.resource, access.subresource].join("/");
    let names = if access.name.is_empty() { String::new() } else { format!(", ResourceNames:[{:?}]", access.name) };
    format!("APIGroups:[{:?}], Resources:[{:?}]{names}", access.group, resource.trim_end_matches('/'))
}

fn quoted(words: &[impl AsRef<str>]) -> String {
    format!("[{}]", words.iter().map(|word| format!("{:?}", word.as_ref())).collect::<Vec<_>>().join(" "))
}
