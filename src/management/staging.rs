//! Reads a whole tenant from the log, and stages one there before its Tenant exists.
//!
//! An intent is committed first, and removed in the commit that creates the Tenant. So [`OrphanCleanup`] finds and
//! removes whatever a failure or a crash leaves behind.

use std::sync::Arc;

use crate::cluster::Cluster;
use crate::controllers::{Controller, Next};
use crate::status::{Result, Status};
use crate::store::log::{Log, LogError};
use crate::store::{Change, Dump, Event, Key, KeyLock};
use crate::tenant::{LoadMode, Registry, Stores, TENANTS, TenantRecord, log_error};

pub const STAGING_INTENTS: &str = "plantings.lodger.dev";

pub struct Staging {
    pub registry: Arc<Registry>,
    pub stores: Arc<Stores>,
}

impl Staging {
    /// Returns the lock of the intent. Unless that is deleted before the lock is dropped, the objects are removed.
    pub async fn stage(&self, management: &Cluster, record: &TenantRecord, dump: Dump) -> Result<KeyLock> {
        let intent = management.store.lock(&Key::new(STAGING_INTENTS, "", &record.uid.to_string())).await?;
        management.store.commit(vec![Change::put_record(&intent, &record.name)?]).await?;
        let written = async {
            self.stores
                .open(record, LoadMode::Owned, &management.account, None)
                .await?
                .overwrite(dump)
                .await
                .map_err(log_error)
        };
        let written = written.await;
        written.and(self.stores.log.release(record.uid, None).await.map_err(log_error)).map(|()| intent)
    }

    /// Dumps a tenant at one revision, whichever replica owns it. Returns `None` if it has been deleted.
    pub async fn dump_of(&self, record: &TenantRecord) -> Result<Option<Dump>> {
        let Some(slot) = self.registry.slot(record.uid) else { return Ok(None) };
        let dump = match slot.owned() {
            Some(cluster) => cluster.store.dump(),
            None => {
                let summary = self.registry.summary(record.uid);
                self.stores.open(record, LoadMode::ReadOnly, &slot.profile.account, summary).await?.dump()
            }
        };
        // Checked after the dump, because a tenant that has been removed reads as an empty one.
        let store = &self.registry.management().store;
        if !store.is_owned() {
            return Err(log_error(LogError::NotOwner));
        }
        let tenant = store.get(&Key::new(TENANTS, "", &record.name));
        Ok(tenant.filter(|tenant| tenant.uid().parse() == Ok(record.uid) && !tenant.meta().is_deleting()).map(|_| dump))
    }
}

pub struct OrphanCleanup(pub Arc<dyn Log>);

impl Controller for OrphanCleanup {
    const NAME: &'static str = "tenant-weeding";

    fn changed(&self, _: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        if event.key.resource() == STAGING_INTENTS && event.new.is_some() {
            wake(event.key.clone());
        }
    }

    fn opened(&self, management: &Cluster, wake: &mut dyn FnMut(Key)) {
        management.store.list(STAGING_INTENTS, "").iter().for_each(|intent| wake(intent.key().clone()));
    }

    async fn sync(&self, management: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let intent = management.store.lock(key).await?;
        // Only the owner of the management API can be sure that the Tenant was never created.
        if intent.current().is_some() {
            if !management.store.is_owned() {
                return Err(log_error(LogError::NotOwner));
            }
            self.0.remove(key.name().parse().map_err(Status::internal)?).await.map_err(log_error)?;
            management.store.commit(vec![Change::delete(&intent)]).await?;
        }
        Ok(Next::Never)
    }
}
