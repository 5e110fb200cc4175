//! `lodger doctor --rbac`: turns the permissions that a user has used into roles and their bindings.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use serde::Deserialize;
use serde_json::{Value, json};

use super::management::ManagementClient;
use super::output::Output;
use crate::auth::rbac::GROUP;
use crate::cluster::used_access::{AccessReport, UsedPermission};
use crate::schema::decode;
use crate::user::User;

pub async fn print(management: &ManagementClient, tenant: &str, user: &str, output: &Output) -> anyhow::Result<()> {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("user", user).finish();
    let report = AccessReport::deserialize(&management.report(tenant, &format!("access?{query}")).await??["status"])?;
    let objects = roles(user, &report.permissions);
    ensure!(
        !objects.is_empty(),
        "the server remembers no request by {user:?} in {tenant} that needs a role; name the user as `kubectl auth whoami` does"
    );
    if report.is_incomplete {
        eprintln!("warning: the tenant's users have made too many kinds of request, so some are missing");
    }
    let since = report.since.map(|since| format!("# For the requests since {since:.0}.\n")).unwrap_or_default();
    let documents: Vec<_> = objects.iter().map(decode::to_yaml).collect();
    Ok(output
        .print(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), &(since + &documents.join("---\n")))?)
}

/// A ClusterRole for what was done at the cluster's scope, and a Role for each namespace.
fn roles(user: &str, permissions: &[UsedPermission]) -> Vec<Value> {
    let mut scopes = BTreeMap::<&str, BTreeMap<(&str, &str), BTreeSet<&str>>>::new();
    // Every user may review itself.
    for used in
        permissions.iter().filter(|used| !(used.resource.starts_with("selfsubject") && used.group.ends_with(".k8s.io")))
    {
        for namespace in used.namespaces.iter().map(|own| own.as_str()).chain(used.namespaces.is_empty().then_some(""))
        {
            scopes.entry(namespace).or_default().entry((&used.group, &used.resource)).or_default().insert(&used.verb);
        }
    }
    let account = User { name: user.to_owned(), ..User::default() };
    let subject = match account.as_service_account() {
        Some((namespace, name)) => json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
        None => json!({"kind": "User", "apiGroup": GROUP, "name": user}),
    };
    let name = format!("least:{}", user.replace(['/', '%'], "-"));
    let role_and_binding = |(namespace, resources): (&str, BTreeMap<(&str, &str), BTreeSet<&str>>)| {
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        resources
            .into_iter()
            .for_each(|((group, resource), verbs)| rules.entry((group, verbs)).or_default().push(resource));
        let rule = |((group, verbs), resources)| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        let (kind, metadata) = match namespace {
            "" => ("ClusterRole", json!({"name": name})),
            _ => ("Role", json!({"name": name, "namespace": namespace})),
        };
        let api_version = format!("{GROUP}/v1");
        [
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": Value::from_iter(rules.into_iter().map(rule))}),
            json!({
                "apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata,
                "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name}, "subjects": [subject],
            }),
        ]
    };
    scopes.into_iter().flat_map(role_and_binding).collect()
}
