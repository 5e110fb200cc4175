//! Makes a new Tenant ready once it has what it starts with: a clone's addresses, and its manifests.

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

fn note(tenant: &mut Value, obstacle: Option<(&str, &str)>) {
    let (status, (reason, message)) = obstacle.map_or(("True", ("Serving", "")), |obstacle| ("False", obstacle));
    let ready = json!({"type": READY, "status": status, "reason": reason, "message": message});
    conditions::set(tenant, ready, Timestamp::now());
}

fn is_due(tenant: &Object) -> bool {
    !tenant.meta().is_deleting() && tenant.view().is_ok_and(|tenant| is_unprepared(&tenant))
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
        let obstacle = outcome.as_ref().err().map(|status| {
            // An apply that does not fit its schema is a 500 too, with no reason.
            let may_pass =
                (status.code >= 500 && !status.reason.is_empty()) || status.code == 429 || status.is_conflict();
            (if may_pass { PREPARING } else { REFUSED }, status.message.as_str())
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
        let spec = TenantSpec::of(&*self.tenant_of(&cluster).ok_or_else(deleted)?)?;
        let account = cluster.account.clone();
        let host = self.foundation.host.clone();
        let work = async move {
            if let Some(host) = host {
                host.address_services(&cluster).await?;
            }
            manifests::apply(&cluster, &spec.manifests).await
        };
        tokio::spawn(limits::paced(Some(account), Box::pin(work))).await.map_err(Status::internal)?
    }
}
