//! Role-based access control, from an index of a tenant's bindings.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::status::{Status, Subject};
use crate::store::{Key, Object, Store};
use crate::user::{self, User};

pub const GROUP: &str = "rbac.authorization.k8s.io";
pub const ROLES: &str = "roles.rbac.authorization.k8s.io";
pub const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
pub const ROLE_BINDINGS: &str = "rolebindings.rbac.authorization.k8s.io";
pub const CLUSTER_ROLE_BINDINGS: &str = "clusterrolebindings.rbac.authorization.k8s.io";

/// The attributes of an access check. It is for a resource, or for a non-resource URL when `path` is set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub path: Option<&'a str>,
}

impl Display for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, group, resource, subresource, namespace, .. } = self;
        if let Some(path) = self.path {
            return write!(f, "{verb} path {path:?}");
        }
        let resource = if subresource.is_empty() { resource.to_string() } else { format!("{resource}/{subresource}") };
        write!(f, "{verb} resource {resource:?} in API group {group:?} ")?;
        if namespace.is_empty() {
            write!(f, "at the cluster scope")
        } else {
            write!(f, "in the namespace {namespace:?}")
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub verbs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
}

impl Rule {
    pub fn allows(&self, access: &Access) -> bool {
        let among = |values: &[String], wanted: &str| values.iter().any(|value| value == "*" || value == wanted);
        let covers_resource = |rule: &String| match rule.split_once('/') {
            Some((resource, sub)) => {
                !sub.is_empty() && sub == access.subresource && [access.resource, "*"].contains(&resource)
            }
            None => rule == "*" || (rule == access.resource && access.subresource.is_empty()),
        };
        let covers_path = |rule: &String, path: &str| {
            if rule.ends_with('*') { path.starts_with(rule.trim_end_matches('*')) } else { rule == path }
        };
        among(&self.verbs, access.verb)
            && match access.path {
                Some(path) => self.paths.iter().any(|rule| covers_path(rule, path)),
                None => {
                    among(&self.api_groups, access.group)
                        && self.resources.iter().any(covers_resource)
                        && (self.resource_names.is_empty()
                            || self.resource_names.iter().any(|name| name == access.name))
                }
            }
    }
}

#[derive(Default, Deserialize)]
pub(super) struct Role {
    #[serde(default)]
    rules: Option<Vec<Rule>>,
}

impl Role {
    pub(super) fn rules(&self) -> &[Rule] {
        self.rules.as_deref().unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Binding {
    pub(super) role_ref: Named,
    subjects: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Named {
    pub(super) kind: String,
    pub(super) name: String,
    namespace: String,
}

impl Binding {
    pub(super) fn role(&self, store: &Store, namespace: &str) -> Option<Arc<Role>> {
        let (resource, namespace) = if self.role_ref.kind == "Role" { (ROLES, namespace) } else { (CLUSTER_ROLES, "") };
        Some(store.peek(&Key::new(resource, namespace, &self.role_ref.name))?.memo(parse))
    }
}

/// A role or binding that cannot be read grants nothing.
fn parse<T: Default + for<'de> Deserialize<'de>>(object: &Object) -> T {
    object.view().unwrap_or_default()
}

/// One binding, as it applies to one of its subjects.
struct Grant {
    object: Arc<Object>,
    binding: Arc<Binding>,
    subject: usize,
    /// Absent when the binding names a role that does not exist.
    role: Option<Arc<Role>>,
}

impl Grant {
    fn rules(&self) -> &[Rule] {
        self.role.as_ref().map_or(&[], |role| role.rules())
    }

    fn reason(&self) -> String {
        let (name, namespace) = (self.object.name(), self.object.namespace());
        let binding = match namespace {
            "" => format!("ClusterRoleBinding {name:?}"),
            _ => format!("RoleBinding \"{name}/{namespace}\""),
        };
        let (role, subject) = (&self.binding.role_ref, &self.binding.subjects[self.subject]);
        let who = match subject.kind.as_str() {
            "ServiceAccount" => format!("{}/{}", subject.name, account_namespace(subject, &self.object)),
            _ => subject.name.clone(),
        };
        format!("RBAC: allowed by {binding} of {} {:?} to {} {who:?}", role.kind, role.name, subject.kind)
    }
}

fn account_namespace<'a>(subject: &'a Named, binding: &'a Object) -> &'a str {
    if subject.namespace.is_empty() { binding.namespace() } else { &subject.namespace }
}

/// An index of everything that a tenant's bindings grant, by user and by group.
#[derive(Default)]
pub struct Grants {
    users: HashMap<String, Vec<Grant>>,
    groups: HashMap<String, Vec<Grant>>,
}

impl Grants {
    pub fn of(store: &Store) -> Arc<Self> {
        store.derived(&[ROLES, CLUSTER_ROLES, ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS], || Self::index(store))
    }

    fn index(store: &Store) -> Self {
        let mut grants = Self::default();
        for object in [CLUSTER_ROLE_BINDINGS, ROLE_BINDINGS].into_iter().flat_map(|kind| store.peek_all(kind, "")) {
            let binding: Arc<Binding> = object.memo(parse);
            let role = binding.role(store, object.namespace());
            for (at, subject) in binding.subjects.iter().enumerate() {
                let entry = match subject.kind.as_str() {
                    "Group" => grants.groups.entry(subject.name.clone()),
                    "User" => grants.users.entry(subject.name.clone()),
                    _ => grants
                        .users
                        .entry(User::service_account(account_namespace(subject, &object), &subject.name).name),
                };
                let grant = Grant { object: object.clone(), binding: binding.clone(), subject: at, role: role.clone() };
                entry.or_insert_with(|| Vec::with_capacity(1)).push(grant);
            }
        }
        grants
    }

    fn applying_to<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a Grant> {
        let through_groups = user.groups.iter().filter_map(|group| self.groups.get(group));
        let all = self.users.get(&user.name).into_iter().chain(through_groups).flatten();
        all.filter(move |grant| ["", namespace].contains(&grant.object.namespace()))
    }

    fn allowing<'a>(&'a self, user: &'a User, access: &Access<'a>) -> Option<&'a Grant> {
        self.applying_to(user, access.namespace).find(|grant| grant.rules().iter().any(|rule| rule.allows(access)))
    }

    /// The rules that a user has in a namespace, or everywhere if it is empty.
    pub fn rules<'a>(&'a self, user: &'a User, namespace: &'a str) -> impl Iterator<Item = &'a Rule> {
        self.applying_to(user, namespace).flat_map(Grant::rules)
    }

    /// A message that lists the missing roles which the user's bindings refer to. They are often why a request is
    /// refused.
    pub fn missing_roles(&self, user: &User, namespace: &str) -> Option<String> {
        let dangling =
            self.applying_to(user, namespace).filter(|grant| grant.role.is_none()).map(|grant| &grant.binding.role_ref);
        let mut missing: Vec<_> =
            dangling.map(|role| format!("{}.{GROUP} {:?} not found", role.kind.to_lowercase(), role.name)).collect();
        missing.dedup();
        match missing.as_slice() {
            [] => None,
            [one] => Some(one.clone()),
            many => Some(format!("[{}]", many.join(", "))),
        }
    }
}

pub fn allows(store: &Store, user: &User, access: &Access) -> bool {
    user.is_in(user::MASTERS) || Grants::of(store).allowing(user, access).is_some()
}

/// The decision and its reason, as an access review gives them.
pub fn explain(store: &Store, user: &User, access: &Access) -> (bool, Option<String>) {
    if user.is_in(user::MASTERS) {
        return (true, None);
    }
    let grants = Grants::of(store);
    match grants.allowing(user, access) {
        Some(grant) => (true, Some(grant.reason())),
        None => (false, grants.missing_roles(user, access.namespace).map(|missing| format!("RBAC: {missing}"))),
    }
}

pub fn require(store: &Store, user: &User, access: &Access) -> Result<(), Status> {
    if allows(store, user, access) {
        return Ok(());
    }
    let reason = explain(store, user, access).1.map(|reason| format!(": {reason}")).unwrap_or_default();
    let subject = Subject { group: access.group, kind: access.resource, name: access.name };
    Err(Status::forbidden(subject, format_args!("User {:?} cannot {access}{reason}", user.name)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rules_match_what_they_name() {
        let logs = Access { verb: "get", resource: "pods", subresource: "log", name: "web", ..Access::default() };
        let health = Access { verb: "get", path: Some("/healthz/etcd"), ..Access::default() };
        for (rule, access, expected) in [
            (json!({"verbs": ["get"], "apiGroups": [""], "resources": ["pods/log"]}), logs, true),
            (json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}), logs, true),
            (json!({"verbs": ["get"], "apiGroups": [""], "resources": ["*/log"]}), logs, true),
            (json!({"verbs": ["get"], "apiGroups": [""], "resources": ["pods"]}), logs, false),
            (json!({"verbs": ["get"], "apiGroups": [""], "resources": ["pods/*"]}), logs, false),
            (json!({"verbs": ["list"], "apiGroups": [""], "resources": ["*"]}), logs, false),
            (json!({"verbs": ["get"], "apiGroups": ["apps"], "resources": ["*"]}), logs, false),
            (json!({"verbs": ["get"], "apiGroups": [""], "resources": ["*"], "resourceNames": ["db"]}), logs, false),
            (json!({"verbs": ["get"], "nonResourceURLs": ["*"]}), logs, false),
            (json!({"verbs": ["get"], "nonResourceURLs": ["/healthz/*"]}), health, true),
            (json!({"verbs": ["get"], "nonResourceURLs": ["/healthz"]}), health, false),
            (json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}), health, false),
        ] {
            assert_eq!(Rule::deserialize(&rule).unwrap().allows(&access), expected, "{rule}");
        }
    }
}
