//! Puts a tenant's objects in the log before its Tenant exists. An intent is committed first and removed in the commit
//! that makes the Tenant, so whatever a failure or a crash leaves is found and removed.

use std::sync::Arc;

use super::kind::TENANTS;
use super::opening::Hold;
use super::record::TenantRecord;
use super::registry::Registry;
use crate::api::Cluster;
use crate::controllers::{Controller, Next};
use crate::status::{Result, Status};
use crate::store::log::{Log, LogError};
use crate::store::{Change, CommitError, Event, Image, Key, KeyLock};

pub const PLANTINGS: &str = "plantings.lodger.dev";

impl Registry {
    /// Returns the lock of the intent. Unless that is deleted before the lock is dropped, the objects go again.
    pub(super) async fn plant(&self, management: &Cluster, record: &TenantRecord, image: Image) -> Result<KeyLock> {
        let intent = management.store.lock(&Key::new(PLANTINGS, "", &record.uid.to_string())).await?;
        management.store.commit(vec![Change::put_record(&intent, &record.name)?]).await?;
        let written = async { self.store_of(record, Hold::Objects).await?.overwrite(image).await.map_err(refusal) };
        let written = written.await;
        written.and(self.foundation.log.release(record.uid).await.map_err(refusal)).map(|()| intent)
    }

    /// All of a tenant at one revision, whoever owns it. Gives nothing if it has been deleted.
    pub(super) async fn image_of(&self, record: &TenantRecord) -> Result<Option<Image>> {
        let image = match self.by_uid(record.uid).filter(|cluster| cluster.store.is_held()) {
            Some(cluster) => cluster.store.image(),
            None => self.store_of(record, Hold::Copy).await?.image(),
        };
        // Asked afterwards, as a tenant that has been removed reads as an empty one.
        let store = &self.management().store;
        if !store.is_held() {
            return Err(refusal(LogError::NotOwner));
        }
        let tenant = store.get(&Key::new(TENANTS, "", &record.name));
        Ok(tenant
            .filter(|tenant| tenant.uid().parse() == Ok(record.uid) && !tenant.meta().is_deleting())
            .map(|_| image))
    }
}

pub fn refusal(error: LogError) -> Status {
    CommitError::from(error).into()
}

pub struct Weeding(pub Arc<dyn Log>);

impl Controller for Weeding {
    const NAME: &'static str = "tenant-weeding";

    fn changed(&self, _: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        if event.key.resource() == PLANTINGS && event.new.is_some() {
            wake(event.key.clone());
        }
    }

    fn opened(&self, management: &Cluster, wake: &mut dyn FnMut(Key)) {
        management.store.list(PLANTINGS, "").iter().for_each(|intent| wake(intent.key().clone()));
    }

    async fn sync(&self, management: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let intent = management.store.lock(key).await?;
        // Only the owner can know that no Tenant has come of it.
        if intent.current().is_some() {
            if !management.store.is_held() {
                return Err(refusal(LogError::NotOwner));
            }
            self.0.remove(key.name().parse().map_err(Status::internal)?).await.map_err(refusal)?;
            management.store.commit(vec![Change::delete(&intent)]).await?;
        }
        Ok(Next::Never)
    }
}
