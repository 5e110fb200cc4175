//! Who may do what to a Tenant, beyond what RBAC's usual verbs say.
//!
//! The verb `own` allows creating tenants and using those of which one is `spec.owner`. The verb `configure` allows
//! setting any field of the spec; without it, only those known to be harmless.

use serde_json::{Value, json};

use super::kind::{self, GROUP, TENANTS};
use crate::admission::{Attributes, Operation};
use crate::auth::rbac::{self, Access};
use crate::kinds::defaults;
use crate::schema::selector::FieldTerm;
use crate::status::{Result, Status, Subject};
use crate::store::{Key, Store};
use crate::user::User;

/// The group that may own tenants from the start.
pub const ACCOUNTS: &str = "lodger:accounts";
pub const OWNER: &str = "spec.owner";
const OWNER_ROLE: &str = "lodger:tenant-owner";
/// What these do, the tenant's owner could do by other means as well.
pub const HARMLESS_FIELDS: [&str; 7] = ["asleep", "cloneOf", "controllers", "manifests", "oidc", "sleepAfter", "ttl"];
/// With these, an owner could hold up the deletion of its own tenant or another's.
const GUARDED_METADATA: [&str; 2] = ["metadata.finalizers", "metadata.ownerReferences"];

/// The management API has these among its default objects.
pub fn default_objects() -> Vec<Value> {
    let (api_version, metadata) = (format!("{}/v1", rbac::GROUP), json!({"name": OWNER_ROLE}));
    let named = |kind, name| json!({"apiGroup": rbac::GROUP, "kind": kind, "name": name});
    let rule = json!({"apiGroups": [GROUP], "resources": ["tenants"], "verbs": ["own"]});
    vec![
        json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]}),
        json!({
            "apiVersion": api_version, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": named("ClusterRole", OWNER_ROLE), "subjects": [named("Group", ACCOUNTS)],
        }),
    ]
}

/// The term that picks the user's own tenants, if an owner has this access to them.
pub fn confine(store: &Store, user: &User, access: &Access) -> Option<FieldTerm> {
    let is_not_anothers = || {
        let tenant = store.get(&Key::new(TENANTS, "", access.name));
        tenant.is_none_or(|tenant| tenant.view().is_ok_and(|tenant| is_owner(user, &tenant)))
    };
    let is_an_owners = (access.group, access.resource) == (GROUP, "tenants")
        && match (access.verb, access.subresource) {
            ("create" | "list" | "watch", "") => true,
            ("get" | "update" | "patch" | "delete", "") | ("get", "diagnosis") => is_not_anothers(),
            ("create", "kubeconfig" | "revocation") => is_not_anothers(),
            _ => false,
        };
    let may_own =
        is_an_owners && rbac::allows(store, user, &Access { verb: "own", subresource: "", namespace: "", ..*access });
    may_own.then(|| FieldTerm { field: OWNER.to_owned(), value: user.name.clone(), equal: true })
}

/// Whether the user could get the kubeconfig of this very Tenant's administrator, and so read all that it holds.
pub fn may_open(store: &Store, user: &User, tenant: &Value) -> bool {
    let name = defaults::text(tenant, "metadata.name");
    let access = Access { group: GROUP, resource: "tenants", name, ..Access::default() };
    let may = |verb, subresource| rbac::allows(store, user, &Access { verb, subresource, ..access });
    may("create", "kubeconfig") || (is_owner(user, tenant) && may("own", ""))
}

fn is_owner(user: &User, tenant: &Value) -> bool {
    defaults::get(tenant, OWNER).is_some_and(|owner| *owner == user.name)
}

/// Judges the very revision that is being replaced, as the name may have passed to another since [`confine`].
/// `has_grants` says whether the config gives something of the host's to a tenant of this name.
pub fn authorize_write(write: &Attributes, new: Option<&Value>, has_grants: bool) -> Result<()> {
    let (user, name) = (write.user, write.key.name());
    let access = Access { group: GROUP, resource: "tenants", name, ..Access::default() };
    let may = |verb, subresource| rbac::allows(write.store, user, &Access { verb, subresource, ..access });
    let refuse = |why: String| {
        Err(Status::forbidden(
            Subject { group: GROUP, kind: "tenants", name },
            format_args!("User {:?} {why}", user.name),
        ))
    };
    let verbs: &[&str] = match write.operation {
        Operation::Create => &["create"],
        Operation::Update => &["update", "patch"],
        Operation::Delete => &["delete", "deletecollection"],
    };
    let is_confined = !verbs.iter().any(|verb| may(verb, write.subresource));
    if is_confined && write.old.is_some_and(|old| !is_owner(user, old)) {
        return refuse("is not its owner".to_owned());
    }
    let changes_ttl = write.old.zip(new).is_some_and(|(old, new)| old["spec"]["ttl"] != new["spec"]["ttl"]);
    if changes_ttl && !is_confined && !may("delete", "") && !write.old.is_some_and(|old| is_owner(user, old)) {
        return refuse("cannot change spec.ttl without the verb \"delete\"".to_owned());
    }
    if let Some((old, new)) = write.old.zip(new)
        && old["spec"]["manifests"] != new["spec"]["manifests"]
        && !may_open(write.store, user, old)
    {
        return refuse("may not open it, so cannot change spec.manifests".to_owned());
    }
    let Some(new) = new.filter(|_| !may("configure", "")) else { return Ok(()) };
    if has_grants && write.old.is_none() {
        return refuse(
            "cannot take this name without the verb \"configure\", as the server's config names it".to_owned(),
        );
    }
    let blank = kind::blank(user);
    let old = write.old.unwrap_or(&blank);
    let fields = [old, new].into_iter().filter_map(|tenant| tenant["spec"].as_object()).flat_map(|spec| spec.keys());
    let mut changed = fields.filter(|field| old["spec"][field] != new["spec"][field]);
    if let Some(field) = changed.find(|field| !HARMLESS_FIELDS.contains(&field.as_str())) {
        return refuse(format!(
            "cannot set spec.{field}: without the verb \"configure\", only {} may be set",
            HARMLESS_FIELDS.join(", ")
        ));
    }
    match GUARDED_METADATA.iter().find(|field| is_confined && defaults::get(old, field) != defaults::get(new, field)) {
        Some(field) => refuse(format!("cannot set {field}")),
        None => Ok(()),
    }
}
