//! Builds the objects that a Tenant with `spec.cloneOf` starts with.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::authorization;
use super::staging::Staging;
use crate::host::{Host, rehoming};
use crate::kinds::conditions;
use crate::kinds::secret::TOKEN_TYPE;
use crate::status::{Result, Status, Subject};
use crate::store::{Dump, Key, Revision};
use crate::tenant::{GROUP, TENANTS, TenantRecord};
use crate::unstructured;
use crate::user::User;

/// The condition whose message has, a line each, what the clone could not share with its source.
pub const CLONED: &str = "Cloned";
const MOST_LINES: usize = 50;

pub fn set_condition(tenant: &mut Value, unshared: &[String]) {
    let more = unshared.len().checked_sub(MOST_LINES + 1).map(|more| format!("and {} more like these", more + 1));
    let lines: Vec<_> = unshared.iter().take(MOST_LINES).cloned().chain(more).collect();
    let reason = if lines.is_empty() { "Whole" } else { "NotAllShared" };
    let condition = json!({"type": CLONED, "status": "True", "reason": reason, "message": lines.join("\n")});
    conditions::set(tenant, condition, Timestamp::now());
}

/// The source's objects with new UIDs, and a list of what the clone cannot share with it.
pub async fn image(
    staging: &Staging,
    host: Option<Arc<Host>>,
    source: &str,
    clone: &TenantRecord,
    user: &User,
) -> Result<(Dump, Vec<String>)> {
    let (store, subject) =
        (&staging.registry.management().store, Subject { group: GROUP, kind: "tenants", name: source });
    let missing = || Status::not_found(subject);
    let tenant = store.get(&Key::new(TENANTS, "", source)).ok_or_else(missing)?;
    if !authorization::may_open(store, user, &tenant) {
        return Err(Status::forbidden(
            subject,
            format_args!("User {:?} may not open it, so cannot clone it", user.name),
        ));
    }
    let record = TenantRecord::of(store, &tenant)?.ok_or_else(missing)?;
    let mut image = staging.image_of(&record).await?.ok_or_else(missing)?;
    let (from, to) = (staging.stores.defaults_of(&record)?, staging.stores.defaults_of(clone)?);
    let renewing = tokio::task::spawn_blocking(move || {
        image.revision = Revision::BASE;
        image.remove(|object| object.is_record() || object.key().resource() == "events");
        image.renew_uids(&from, &to)?;
        remove_tokens(&mut image)?;
        let unshared = host.map_or(Ok(Vec::new()), |host| rehoming::cloned(&host.config, &mut image))?;
        Ok((image, unshared))
    });
    renewing.await.map_err(Status::internal)?
}

/// Service account tokens authenticate to the source. A controller issues new ones in the clone.
fn remove_tokens(image: &mut Dump) -> Result<()> {
    for stored in image.list("secrets") {
        let mut secret: Value = stored.view()?;
        if secret["type"] == TOKEN_TYPE {
            unstructured::remove(&mut secret, "data.token");
            image.put(stored.key(), &secret)?;
        }
    }
    Ok(())
}
