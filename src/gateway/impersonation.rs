//! Lets a user who may do so act as another of the same tenant.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::identity::Identified;
use crate::auth::rbac::{self, Access};
use crate::status::{Result, Status};
use crate::user::{self, User};

const AUTHENTICATION: &str = "authentication.k8s.io";

pub fn apply(mut identified: Identified) -> Result<Identified> {
    let mut wanted = User::default();
    for (name, value) in identified.request.http.headers() {
        let Some(part) = name.as_str().strip_prefix("impersonate-") else { continue };
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        match (part, part.strip_prefix("extra-")) {
            ("user", _) => wanted.name = value,
            ("uid", _) => wanted.uid = value,
            ("group", _) => wanted.groups.push(value),
            (_, Some(key)) => {
                wanted.extra.entry(percent_decode_str(key).decode_utf8_lossy().into_owned()).or_default().push(value)
            }
            _ => {}
        }
    }
    if wanted == User::default() {
        return Ok(identified);
    }
    if identified.guard.is_anonymous() {
        return Err(Status::new(403, "Forbidden", "an anonymous request cannot impersonate"));
    }
    if wanted.name.is_empty() {
        return Err(Status::bad_request("groups, a UID or extras cannot be impersonated without impersonating a user"));
    }
    accesses(&wanted).try_for_each(|access| rbac::require(&identified.cluster.store, &identified.user, &access))?;
    if let Some((namespace, name)) = wanted.as_service_account().filter(|_| wanted.groups.is_empty()) {
        wanted.groups = User::service_account(namespace, name).groups;
    }
    let implied_group = if wanted.name == user::ANONYMOUS { user::UNAUTHENTICATED } else { user::AUTHENTICATED };
    if !wanted.is_in(implied_group) && !wanted.is_in(user::UNAUTHENTICATED) {
        wanted.groups.push(implied_group.to_owned());
    }
    identified.user = Arc::new(wanted);
    Ok(identified)
}

/// The permissions that are needed to impersonate this user.
fn accesses(wanted: &User) -> impl Iterator<Item = Access<'_>> {
    let on = |group, resource, name| Access { verb: "impersonate", group, resource, name, ..Access::default() };
    let user = match wanted.as_service_account() {
        Some((namespace, name)) => Access { namespace, ..on("", "serviceaccounts", name) },
        None => on("", "users", &wanted.name),
    };
    let groups = wanted.groups.iter().map(move |group| on("", "groups", group));
    let uid = (!wanted.uid.is_empty()).then(|| on(AUTHENTICATION, "uids", &wanted.uid));
    let extras = wanted.extra.iter().flat_map(move |(key, values)| {
        values.iter().map(move |value| Access { subresource: key, ..on(AUTHENTICATION, "userextras", value) })
    });
    [user].into_iter().chain(groups).chain(extras).chain(uid)
}
