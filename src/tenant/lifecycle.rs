//! Makes the tenants that are served follow the Tenant objects: opens new ones, and removes all of a deleted one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::kind::{FINALIZER, TENANTS};
use super::record::TenantRecord;
use super::registry::Registry;
use crate::api::{Client, Origin};
use crate::host::{DEFAULT_HOST, DEPARTURES};
use crate::kinds::{conditions, defaults};
use crate::status::{Optional, Result};
use crate::store::{Change, CommitError, Key, Object};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

impl Registry {
    /// Acts, in the background, on whatever has become of a tenant.
    pub(super) fn reconcile(self: &Arc<Self>, uid: Uuid) {
        let registry = self.clone();
        self.persevere(uid, move || {
            let registry = registry.clone();
            async move { registry.follow_tenant(uid).await }
        });
    }

    /// Lets a deleted Tenant go, in the background, if nothing is left of it but the object.
    pub(super) fn release(self: &Arc<Self>, tenant: &Object) {
        let Some(uid) = tenant.uid().parse().ok().filter(|_| tenant.meta().is_deleting()) else { return };
        let (registry, name) = (self.clone(), tenant.name().to_owned());
        self.persevere(uid, move || {
            let (registry, name) = (registry.clone(), name.clone());
            async move { registry.release_if_removed(uid, &name).await }
        });
    }

    /// Opens a tenant, takes it or gives it up, and begins its removal if no Tenant wants it any more.
    pub(super) async fn follow_tenant(self: &Arc<Self>, uid: Uuid) -> Result<()> {
        self.open(uid).await?;
        self.clone().settle(uid).await?;
        self.follow_move(uid).await?;
        let unwanted = self.by_uid(uid).filter(|cluster| cluster.store.is_taken() && !self.wants(cluster));
        if unwanted.is_some() && self.removing.insert(uid) {
            let registry = self.clone();
            self.persevere(uid, move || registry.clone().remove(uid));
        }
        Ok(())
    }

    async fn remove(self: Arc<Self>, uid: Uuid) -> Result<()> {
        // Under the map's lock, so that a tenant that is taken again at this moment is not missed.
        let is_elsewhere = |uid: &Uuid| !self.by_uid(*uid).is_some_and(|cluster| cluster.store.is_taken());
        if self.removing.remove_if(&uid, is_elsewhere).is_some() {
            return Ok(());
        }
        let Some(cluster) = self.by_uid(uid) else { return Ok(()) };
        // What is on a host that has been removed is given up.
        if self.site(cluster.backend.host().unwrap_or(DEFAULT_HOST)).await?.is_some() {
            cluster.backend.clear(&cluster).await?;
        }
        for departure in cluster.store.list(DEPARTURES, "") {
            self.clear_departure(&cluster, departure.name(), true).await?;
        }
        self.keep_export(&cluster).await?;
        let store = &self.management().store;
        let lock = store.lock(&TenantRecord::key(cluster.uid)).await?;
        if lock.current().is_some() {
            cluster.store.destroy().await.map_err(CommitError::from)?;
            store.commit(vec![Change::delete(&lock)]).await?;
        }
        self.forget(uid);
        self.removing.remove(&uid);
        Ok(())
    }

    async fn release_if_removed(&self, uid: Uuid, name: &str) -> Result<()> {
        let store = &self.management().store;
        if !store.is_taken() || store.peek(&TenantRecord::key(uid)).is_some() {
            return Ok(());
        }
        self.edit_tenant(uid, name, "", |tenant| {
            if let Some(Value::Array(finalizers)) = defaults::get_mut(tenant, "metadata.finalizers") {
                finalizers.retain(|finalizer| finalizer != FINALIZER);
            }
        })
        .await
    }

    pub(super) async fn edit_tenant(
        &self,
        uid: Uuid,
        name: &str,
        subresource: &str,
        edit: impl Fn(&mut Value) + Sync,
    ) -> Result<()> {
        let tenant = self.management().store.get(&Key::new(TENANTS, "", name));
        let Some(tenant) = tenant.filter(|tenant| tenant.uid() == uid.to_string()) else { return Ok(()) };
        let edit = |tenant: &mut Value| {
            edit(tenant);
            Ok(())
        };
        Client::new(&self.management(), "lodger", Origin::Tenant)
            .update(&tenant, subresource, edit)
            .await
            .optional()
            .map(drop)
    }

    /// Tries until it works or the server stops. While a removal fails, the Tenant's condition says why.
    pub(super) fn persevere<F>(self: &Arc<Self>, uid: Uuid, attempt: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send,
    {
        let registry = self.clone();
        tokio::spawn(self.foundation.stopping.clone().run_until_cancelled_owned(async move {
            let mut wait = FIRST_RETRY;
            while let Err(status) = attempt().await {
                let name = registry.by_uid(uid).map(|cluster| cluster.name.clone()).unwrap_or_default();
                tracing::debug!(tenant = name, "trying again in {wait:?}: {status}");
                if registry.removing.contains(&uid) {
                    let stuck =
                        json!({"type": "Ready", "status": "False", "reason": "Terminating", "message": status.message});
                    let _ = registry
                        .edit_tenant(uid, &name, "status", |tenant| {
                            conditions::set(tenant, stuck.clone(), Timestamp::now())
                        })
                        .await;
                }
                tokio::time::sleep(wait).await;
                wait = (wait * 2).min(SLOWEST_RETRY);
            }
        }));
    }
}
