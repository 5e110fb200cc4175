//! Makes a Tenant ready once it has what it starts with, or has arrived on its host: its addresses, what it had in
//! another installation, and its manifests.

use std::sync::{Arc, Weak};

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::kind::TENANTS;
use super::manifests;
use super::registry::{Registry, alive};
use super::spec::TenantSpec;
use crate::api::Cluster;
use crate::controllers::{Controller, Next};
use crate::kinds::{conditions, defaults};
use crate::limits;
use crate::replicas::Errand;
use crate::status::{Result, Status};
use crate::store::{Event, Key, Object};

const READY: &str = "Ready";
const PREPARING: &str = "Preparing";
const ARRIVING: &str = "Arriving";
/// The reason of a Tenant that stays unready until someone mends it.
pub const REFUSED: &str = "Refused";

/// Whether a condition says that the tenant has never been ready.
pub fn goes_on(condition_type: &str, reason: &str) -> bool {
    condition_type == READY && [PREPARING, REFUSED].contains(&reason)
}

pub fn is_unprepared(tenant: &Value) -> bool {
    conditions::find(tenant, READY).is_some_and(|ready| goes_on(READY, defaults::text(ready, "reason")))
}

pub fn note_new(tenant: &mut Value, needs_preparing: bool) {
    note(tenant, needs_preparing.then_some((PREPARING, "")));
}

/// For one that has been moved or restored.
pub fn note_arrival(tenant: &mut Value) {
    if !is_unprepared(tenant) {
        note(tenant, Some((ARRIVING, "")));
    }
}

fn is_arriving(tenant: &Value) -> bool {
    conditions::find(tenant, READY).is_some_and(|ready| ready["reason"] == ARRIVING)
}

fn note(tenant: &mut Value, obstacle: Option<(&str, &str)>) {
    let (status, (reason, message)) = obstacle.map_or(("True", ("Serving", "")), |obstacle| ("False", obstacle));
    let ready = json!({"type": READY, "status": status, "reason": reason, "message": message});
    conditions::set(tenant, ready, Timestamp::now());
}

fn is_due(tenant: &Object) -> bool {
    !tenant.meta().is_deleting() && tenant.view().is_ok_and(|tenant| is_unprepared(&tenant) || is_arriving(&tenant))
}

pub struct Preparation(pub Weak<Registry>);

impl Controller for Preparation {
    const NAME: &'static str = "tenant-preparation";
    /// All tenants' keys are the management API's, and a call may wait on a tenant's webhook.
    const WORKERS: (usize, usize) = (256, 256);

    fn changed(&self, _: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let Some(new) = event.new.as_ref().filter(|_| event.key.resource() == TENANTS) else { return };
        if event.old.as_ref().is_none_or(|old| old.meta().generation != new.meta().generation) && is_due(new) {
            wake(event.key.clone());
        }
    }

    fn opened(&self, management: &Cluster, wake: &mut dyn FnMut(Key)) {
        let tenants = management.store.list(TENANTS, "");
        tenants.iter().filter(|tenant| is_due(tenant)).for_each(|tenant| wake(tenant.key().clone()));
    }

    async fn sync(&self, management: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let Some(tenant) = management.store.get(key).filter(|tenant| is_due(tenant)) else { return Ok(Next::Never) };
        let registry = alive(&self.0)?;
        let uid = registry.cluster_of(&tenant).await?.uid;
        let outcome = registry.ask_owner(uid, Errand::Prepare { tenant: uid }).await;
        let was_ready = is_arriving(&tenant.view()?);
        let obstacle = outcome.as_ref().err().map(|status| {
            // An apply that does not fit its schema is a 500 too, with no reason.
            let may_pass =
                (status.code >= 500 && !status.reason.is_empty()) || status.code == 429 || status.is_conflict();
            (
                if was_ready {
                    ARRIVING
                } else if may_pass {
                    PREPARING
                } else {
                    REFUSED
                },
                status.message.as_str(),
            )
        });
        let report = |newest: &mut Value| {
            if newest["metadata"]["generation"] == tenant.meta().generation {
                note(newest, obstacle);
            }
        };
        registry.edit_tenant(uid, key.name(), "status", report).await?;
        outcome.map(|_| Next::Never)
    }
}

impl Registry {
    /// Runs on the tenant's owner. Doing it twice does no harm.
    pub(super) async fn prepare(&self, uid: Uuid) -> Result<()> {
        let deleted = || Status::unavailable("the tenant has been deleted");
        let cluster = self.open(uid).await?.ok_or_else(deleted)?;
        if !self.is_on_its_host(&cluster).await? {
            return Err(Status::unavailable("it has not left its last host yet"));
        }
        let tenant = self.tenant_of(&cluster).ok_or_else(deleted)?;
        let (spec, is_new) = (TenantSpec::of(&tenant)?, is_unprepared(&tenant.view()?));
        let (account, host) = (cluster.account.clone(), self.foundation.hosts.of(&cluster));
        let work = async move {
            if let Some(host) = host {
                host.adopt_all(&cluster).await?;
                // In a tenant that is in use, a Service that is refused gets an Event, and holds up nothing else.
                host.address_services(&cluster)
                    .await
                    .or_else(|own| if is_new || own.code >= 500 { Err(own) } else { Ok(()) })?;
            }
            if is_new { manifests::apply(&cluster, &spec.manifests).await } else { Ok(()) }
        };
        tokio::spawn(limits::paced(Some(account), Box::pin(work))).await.map_err(Status::internal)?
    }
}
