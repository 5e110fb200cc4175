//! Role-based access control, from an index of a tenant's bindings.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::status::{Status, Subject};
use crate::store::{Index, Key, Object, Store, Term};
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

/// A user or a group, as a binding's subject.
#[derive(Clone, Copy, Hash)]
enum Holder<'a> {
    User(&'a str),
    Group(&'a str),
}

impl Named {
    /// The term under which this subject of a binding is indexed.
    fn term(&self, binding: &Object) -> Term {
        let term = |holder| Term::of((binding.namespace(), holder));
        match self.kind.as_str() {
            "Group" => term(Holder::Group(&self.name)),
            "User" => term(Holder::User(&self.name)),
            _ => {
                let account = User::service_account(account_namespace(self, binding), &self.name);
                Term::of((binding.namespace(), Holder::User(&account.name)))
            }
        }
    }
}

/// Indexes bindings by their namespace and each of their subjects.
struct BySubject;

impl Index for BySubject {
    fn terms(binding: &Object) -> Vec<Term> {
        binding.memo(parse::<Binding>).subjects.iter().map(|subject| subject.term(binding)).collect()
    }
}

/// One binding, as it applies to one of its subjects.
struct Grant {
    object: Arc<Object>,
    binding: Arc<Binding>,
    subject: Term,
    /// Absent when the binding names a role that does not exist.
    role: Option<Arc<Role>>,
}

impl Grant {
    fn rules(&self) -> &[Rule] {
        self.role.as_ref().map_or(&[], |role| role.rules())
    }

    fn allows(&self, access: &Access) -> bool {
        self.rules().iter().any(|rule| rule.allows(access))
    }

    fn reason(&self) -> Option<String> {
        let (name, namespace) = (self.object.name(), self.object.namespace());
        let binding = match namespace {
            "" => format!("ClusterRoleBinding {name:?}"),
            _ => format!("RoleBinding \"{name}/{namespace}\""),
        };
        let role = &self.binding.role_ref;
        let subject = self.binding.subjects.iter().find(|subject| subject.term(&self.object) == self.subject)?;
        let who = match subject.kind.as_str() {
            "ServiceAccount" => format!("{}/{}", subject.name, account_namespace(subject, &self.object)),
            _ => subject.name.clone(),
        };
        Some(format!("RBAC: allowed by {binding} of {} {:?} to {} {who:?}", role.kind, role.name, subject.kind))
    }
}

fn account_namespace<'a>(subject: &'a Named, binding: &'a Object) -> &'a str {
    if subject.namespace.is_empty() { binding.namespace() } else { &subject.namespace }
}

/// The bindings that apply to a user in a namespace, or everywhere if it is empty. The user's own come first.
fn applying_to<'a>(store: &'a Store, user: &'a User, namespace: &'a str) -> impl Iterator<Item = Grant> {
    let everywhere = store.index::<BySubject>(CLUSTER_ROLE_BINDINGS);
    let here = (!namespace.is_empty()).then(|| store.index::<BySubject>(ROLE_BINDINGS));
    let holders = [Holder::User(&user.name)].into_iter().chain(user.groups.iter().map(|group| Holder::Group(group)));
    let bindings = holders.flat_map(move |holder| {
        let [global, local] = ["", namespace].map(|scope| Term::of((scope, holder)));
        let found_here = here.as_ref().map(|here| here.get(&[local])).unwrap_or_default();
        let found = everywhere.get(&[global]).into_iter().map(move |object| (object, global));
        found.chain(found_here.into_iter().map(move |object| (object, local)))
    });
    bindings.map(move |(object, subject)| {
        let binding: Arc<Binding> = object.memo(parse);
        Grant { role: binding.role(store, object.namespace()), object, binding, subject }
    })
}

/// Everything that a user is granted in a namespace, or everywhere if it is empty.
pub struct Grants(Vec<Grant>);

impl Grants {
    pub fn of(store: &Store, user: &User, namespace: &str) -> Self {
        Self(applying_to(store, user, namespace).collect())
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().flat_map(Grant::rules)
    }

    /// A message that lists the missing roles which the user's bindings refer to. They are often why a request is
    /// refused.
    pub fn missing_roles(&self) -> Option<String> {
        let dangling = self.0.iter().filter(|grant| grant.role.is_none()).map(|grant| &grant.binding.role_ref);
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
    user.is_in(user::MASTERS) || applying_to(store, user, access.namespace).any(|grant| grant.allows(access))
}

/// The decision and its reason, as an access review gives them.
pub fn explain(store: &Store, user: &User, access: &Access) -> (bool, Option<String>) {
    if user.is_in(user::MASTERS) {
        return (true, None);
    }
    let grants = Grants::of(store, user, access.namespace);
    match grants.0.iter().find(|grant| grant.allows(access)) {
        Some(grant) => (true, grant.reason()),
        None => (false, grants.missing_roles().map(|missing| format!("RBAC: {missing}"))),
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
