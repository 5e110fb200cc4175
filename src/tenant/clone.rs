//! What a Tenant with `spec.cloneOf` starts with.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::kind::{GROUP, TENANTS};
use super::ownership;
use super::record::TenantRecord;
use super::registry::Registry;
use crate::host::arrival;
use crate::kinds::secret::TOKEN_TYPE;
use crate::kinds::{conditions, defaults};
use crate::status::{Result, Status, Subject};
use crate::store::{Image, Key, Revision};
use crate::user::User;

/// The condition whose message has, a line each, what the clone could not share with its source.
pub const CLONED: &str = "Cloned";
const MOST_LINES: usize = 50;

pub fn note(tenant: &mut Value, unshared: &[String]) {
    let more = unshared.len().checked_sub(MOST_LINES + 1).map(|more| format!("and {} more like these", more + 1));
    let lines: Vec<_> = unshared.iter().take(MOST_LINES).cloned().chain(more).collect();
    let reason = if lines.is_empty() { "Whole" } else { "NotAllShared" };
    let condition = json!({"type": CLONED, "status": "True", "reason": reason, "message": lines.join("\n")});
    conditions::set(tenant, condition, Timestamp::now());
}

impl Registry {
    /// Also returns what cannot be shared.
    pub(super) async fn image_for_clone(
        &self,
        source: &str,
        clone: &TenantRecord,
        user: &User,
    ) -> Result<(Image, Vec<String>)> {
        let (store, subject) = (&self.management().store, Subject { group: GROUP, kind: "tenants", name: source });
        let missing = || Status::not_found(subject);
        let tenant = store.get(&Key::new(TENANTS, "", source)).ok_or_else(missing)?;
        if !ownership::may_open(store, user, &tenant) {
            return Err(Status::forbidden(
                subject,
                format_args!("User {:?} may not open it, so cannot clone it", user.name),
            ));
        }
        let record = TenantRecord::of(store, &tenant)?.ok_or_else(missing)?;
        let mut image = self.image_of(&record).await?.ok_or_else(missing)?;
        let (from, to) = (self.defaults_of(&record)?, self.defaults_of(clone)?);
        let host = self.foundation.hosts.default_host().cloned();
        let renewing = tokio::task::spawn_blocking(move || {
            image.revision = Revision::BASE;
            image.remove(|object| object.is_record() || object.key().resource() == "events");
            image.renew_uids(&from, &to)?;
            remove_tokens(&mut image)?;
            let unshared = host.map_or(Ok(Vec::new()), |host| arrival::cloned(&host, &mut image))?;
            Ok((image, unshared))
        });
        renewing.await.map_err(Status::internal)?
    }
}

/// They open the source. A controller fills in the clone's own.
fn remove_tokens(image: &mut Image) -> Result<()> {
    for stored in image.list("secrets") {
        let mut secret: Value = stored.view()?;
        if secret["type"] == TOKEN_TYPE {
            defaults::remove(&mut secret, "data.token");
            image.put(stored.key(), &secret)?;
        }
    }
    Ok(())
}
