//! A tenant that is restored in another installation with `--take-over` takes its host objects with it. The installation label says which
//! of the two may touch an object, so deleting the tenant that was left behind deletes nothing that has moved.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use uuid::Uuid;

use super::client::MERGE_PATCH;
use super::copies::{Copy, require_held};
use super::kind::{Api, Kind};
use super::names::Tenant;
use super::record::{COPIES, Home, Record};
use super::translate::values_at;
use super::{Host, names};
use crate::api::Cluster;
use crate::kinds::defaults;
use crate::status::Result;
use crate::store::{Change, Key, KeyLock};

const ADOPTIONS_AT_ONCE: usize = 16;

impl Host {
    pub(super) fn is_anothers(&self, object: &Value) -> bool {
        let label = object["metadata"]["labels"][names::INSTALLATION_LABEL].as_str();
        label.and_then(|label| label.parse::<Uuid>().ok()).is_some_and(|owner| owner != self.installation)
    }

    /// The first object of these resources that another installation has on the host for a tenant.
    pub(super) async fn find_anothers(
        &self,
        tenant: Uuid,
        home: &str,
        apis: impl Iterator<Item = Api>,
    ) -> Result<Option<(Api, Value)>> {
        let (own, label) = (self.installation, names::INSTALLATION_LABEL);
        let selector = format!("{}={tenant},{label},{label}!={own}", names::TENANT_UID_LABEL);
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("labelSelector", &*selector), ("limit", "1")])
            .finish();
        for api in apis {
            let namespace = if api == Api::NAMESPACES { "" } else { home };
            let is_import = self.settings.imports.find(api.storage).is_some();
            let listed = match self.client.get(&format!("{}?{query}", api.path(namespace, ""))).await {
                // The host lacks the resource, or Lodger may not touch it anyway.
                Err(error) if is_import && matches!(error.code(), Some(403 | 404)) => continue,
                listed => listed?.unwrap_or_default(),
            };
            if let Some(found) = values_at(&listed, "items").first() {
                return Ok(Some((api, (*found).clone())));
            }
        }
        Ok(None)
    }

    /// Names something of a tenant's that another installation has on this host. Two installations would give the tenant's
    /// objects the same names, so only one can have it here.
    pub async fn held_by_another(&self, tenant: Tenant<'_>) -> Result<Option<String>> {
        let home = self.wanted_home(tenant);
        let imported = self.settings.imports.apis();
        let apis = Api::COPIED.into_iter().chain(imported).chain(home.own.then_some(Api::NAMESPACES));
        let found = self.find_anothers(tenant.uid, &home.namespace, apis).await?;
        Ok(found.map(|(api, object)| format!("the {} {}", api.kind, defaults::text(&object, "metadata.name"))))
    }

    fn claim_on(&self, object: &Value) -> Value {
        json!({"metadata": {"uid": object["metadata"]["uid"], "labels": {names::INSTALLATION_LABEL: self.installation}}})
    }

    /// Returns once the installation that a tenant came from can no longer delete anything of it that is to stay.
    pub async fn adopt_all(&self, cluster: &Arc<Cluster>) -> Result<()> {
        let records = cluster.store.list(COPIES, "");
        let due = records
            .iter()
            .filter(|record| record.record::<Record>().is_ok_and(|record| record.adopts || record.restored));
        let keys: Vec<_> = due.map(|record| record.key().clone()).chain([Home::key()]).collect();
        let adoptions = futures::stream::iter(keys).map(|key| async move { self.adopt(cluster, &key).await.map(drop) });
        adoptions.buffer_unordered(ADOPTIONS_AT_ONCE).try_collect().await
    }

    /// Takes over the object of a record that asks for that. Returns false while it waits for the host.
    pub(super) async fn adopt(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<bool> {
        let lock = cluster.store.lock(key).await?;
        if *key == Home::key() {
            return self.adopt_home(cluster, &lock).await.map(|()| true);
        }
        let Some(record) = Record::under(&lock)?.filter(|record| record.adopts || record.restored) else {
            return Ok(true);
        };
        let home = self.home(cluster)?;
        let copy = Copy { host: self, cluster, home: &home, source: &record.source };
        if let Some(found) = copy.find().await?.filter(|found| record.adopts || !self.is_anothers(found)) {
            let (kind, is_anothers) = (record.source.kind, self.is_anothers(&found));
            // A pod knows the other gateway's addresses, so it is made again.
            if kind == Kind::Pod && is_anothers {
                return copy.delete(&found, None).await.map(|()| false);
            }
            // A claim that was made again since the snapshot keeps its volume.
            let own = cluster.store.get(&record.source.key()).filter(|_| kind == Kind::Claim);
            let own = own.filter(|own| found["metadata"]["annotations"][names::UID_ANNOTATION] != own.uid());
            let mut patch = self.claim_on(&found);
            own.iter().for_each(|own| patch["metadata"]["annotations"][names::UID_ANNOTATION] = own.uid().into());
            if is_anothers || own.is_some() {
                copy.patch("", MERGE_PATCH, &patch, false).await?;
            }
        }
        copy.amend(&lock, &Record { restored: false, adopts: false, ..record.clone() }).await.map(|()| true)
    }

    async fn adopt_home(&self, cluster: &Cluster, lock: &KeyLock) -> Result<()> {
        let home = lock.current().map(|home| home.record::<Home>()).transpose()?;
        let Some(home) = home.filter(|home| home.adopts) else { return Ok(()) };
        let path = Api::NAMESPACES.path("", &home.namespace);
        if home.own
            && let Some(found) = self.client.get(&path).await?.filter(|found| self.is_anothers(found))
        {
            require_held(cluster)?;
            self.client.patch(&path, MERGE_PATCH, &self.claim_on(&found), false).await?;
        }
        cluster.store.commit(vec![Change::put_record(lock, &Home { adopts: false, ..home })?]).await?;
        Ok(())
    }
}
