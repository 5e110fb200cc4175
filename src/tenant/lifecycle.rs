//! Makes the tenants that are served follow the Tenant objects: opens new ones, and removes all of a deleted one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::kind::{FINALIZER, TENANTS};
use super::record::TenantRecord;
use super::registry::Registry;
use crate::api::{Client, Cluster, Origin};
use crate::kinds::{conditions, defaults};
use crate::status::{Optional, Result};
use crate::store::{Change, CommitError, Key, Object};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

impl Registry {
    /// Acts, in the background, on whatever has become of a Tenant.
    pub(super) fn reconcile(self: &Arc<Self>, tenant: &Object) {
        let Ok(uid) = tenant.uid().parse() else { return };
        let (registry, name) = (self.clone(), tenant.name().to_owned());
        self.persevere(uid, name.clone(), move || {
            let (registry, name) = (registry.clone(), name.clone());
            async move {
                registry.follow_tenant(uid).await?;
                registry.release_if_removed(uid, &name).await
            }
        });
    }

    /// Opens a tenant, and begins its removal if no Tenant wants it any more.
    pub(super) async fn follow_tenant(self: &Arc<Self>, uid: Uuid) -> Result<()> {
        if let Some((cluster, false)) = self.open(uid).await?
            && self.removing.insert(uid)
        {
            self.stop_serving(&cluster);
            let registry = self.clone();
            self.persevere(uid, cluster.name.clone(), move || registry.clone().remove(cluster.clone()));
        }
        Ok(())
    }

    async fn remove(self: Arc<Self>, cluster: Arc<Cluster>) -> Result<()> {
        cluster.backend.clear(&cluster).await?;
        let store = &self.management().store;
        let lock = store.lock(&TenantRecord::key(cluster.uid)).await?;
        if lock.current().is_some() {
            cluster.store.destroy().await.map_err(CommitError::from)?;
            store.commit(vec![Change::delete(&lock)]).await?;
        }
        self.forget(cluster.uid);
        self.removing.remove(&cluster.uid);
        self.release_if_removed(cluster.uid, &cluster.name).await
    }

    async fn release_if_removed(&self, uid: Uuid, name: &str) -> Result<()> {
        if self.management().store.peek(&TenantRecord::key(uid)).is_some() {
            return Ok(());
        }
        self.edit_tenant(uid, name, "", |tenant| {
            if let Some(Value::Array(finalizers)) = defaults::get_mut(tenant, "metadata.finalizers") {
                finalizers.retain(|finalizer| finalizer != FINALIZER);
            }
        })
        .await
    }

    async fn edit_tenant(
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
        Client::new(self.management(), "lodger", Origin::Tenant)
            .update(&tenant, subresource, edit)
            .await
            .optional()
            .map(drop)
    }

    /// Tries until it works or the server stops. While a removal fails, the Tenant's condition says why.
    fn persevere<F>(self: &Arc<Self>, uid: Uuid, name: String, attempt: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send,
    {
        let registry = self.clone();
        tokio::spawn(self.foundation.stopping.clone().run_until_cancelled_owned(async move {
            let mut wait = FIRST_RETRY;
            while let Err(status) = attempt().await {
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
