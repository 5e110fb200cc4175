//! The controller that asks the owner of a new, moved or restored tenant to prepare it, and then marks its Tenant
//! ready.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::controllers::{Controller, Next};
use crate::replicas::PeerRequest;
use crate::status::Result;
use crate::store::{Event, Key, Object};
use crate::tenant::{Loader, MetadataView, PeerRpc, Registry, TENANTS, manifests, readiness};

/// What of a Tenant tells whether this controller has work for it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress<'a> {
    #[serde(borrow)]
    spec: Spec<'a>,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec<'a> {
    #[serde(borrow)]
    manifests: Option<&'a RawValue>,
}

/// A ready Tenant of stored format 1 may still have large manifests. Any write of it removes them.
fn is_pending(tenant: &Object) -> bool {
    !tenant.meta().is_deleting()
        && tenant.view().is_ok_and(|Progress { spec, status }| {
            let tenant = json!({"status": status});
            spec.manifests.is_some_and(|texts| texts.get().len() > manifests::MOST_KEPT_BYTES)
                || readiness::is_unprepared(&tenant)
                || readiness::is_rehoming(&tenant)
        })
}

pub struct ReadinessController {
    pub registry: Arc<Registry>,
    pub loader: Arc<Loader>,
    pub rpc: Arc<PeerRpc>,
}

impl Controller for ReadinessController {
    const NAME: &'static str = "tenant-preparation";
    /// There are many workers, because all keys belong to one cluster, the management API, and a call may wait for a
    /// tenant's webhook.
    const WORKERS: (usize, usize) = (256, 256);

    fn changed(&self, _: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let Some(new) = event.new.as_ref().filter(|_| event.key.resource() == TENANTS) else { return };
        if event.old.as_ref().is_none_or(|old| old.meta().generation != new.meta().generation) && is_pending(new) {
            wake(event.key.clone());
        }
    }

    fn opened(&self, management: &Cluster, wake: &mut dyn FnMut(Key)) {
        let tenants = management.store.list(TENANTS, "");
        tenants.iter().filter(|tenant| is_pending(tenant)).for_each(|tenant| wake(tenant.key().clone()));
    }

    async fn sync(&self, management: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let Some(tenant) = management.store.get(key).filter(|tenant| is_pending(tenant)) else {
            return Ok(Next::Never);
        };
        let uid = self.loader.slot_of(&tenant)?.profile.uid;
        let (was_ready, is_unprepared) =
            tenant.view().map(|own| (readiness::is_rehoming(&own), readiness::is_unprepared(&own)))?;
        if !was_ready && !is_unprepared {
            return self.registry.edit_tenant(uid, key.name(), "status", |_| ()).await.map(|()| Next::Never);
        }
        let outcome = self.rpc.call_owner(uid, PeerRequest::Prepare { tenant: uid }).await;
        let obstacle = outcome.as_ref().err().map(|status| {
            // An apply that does not fit its schema is a 500 too, with no reason.
            let is_transient =
                (status.code >= 500 && !status.reason.is_empty()) || status.code == 429 || status.is_conflict();
            (
                if was_ready {
                    readiness::REHOMING
                } else if is_transient {
                    readiness::PREPARING
                } else {
                    readiness::REFUSED
                },
                status.message.as_str(),
            )
        });
        let report = |newest: &mut Value| {
            if MetadataView::of(newest).is_ok_and(|newest| newest.generation == tenant.meta().generation) {
                readiness::set(newest, obstacle);
            }
        };
        self.registry.edit_tenant(uid, key.name(), "status", report).await?;
        outcome.map(|_| Next::Never)
    }
}
