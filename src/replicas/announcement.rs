//! Announces to the other replicas what this one is about to take on the host, so that two do not take the same thing.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{POLL_INTERVAL, Replicas};
use crate::status::Result;
use crate::store::CommitError;
use crate::store::etcd::wire::{Operation, Range, Transaction};
use crate::store::etcd::{Etcd, Lease};

/// Its key in etcd is deleted `lingers` after this is dropped, or when the replica's lease ends.
pub struct Announcement {
    etcd: Arc<Etcd>,
    lease: Arc<Lease>,
    key: String,
    pub lingers: Duration,
}

impl Replicas {
    /// Publishes an announcement, and returns it with the contents of the earlier ones.
    pub async fn post<T: Serialize + DeserializeOwned>(&self, content: &T) -> Result<(Announcement, Vec<T>)> {
        let (key, lease) = (self.etcd.layout.notice(Uuid::new_v4()), self.lease());
        let put = Operation::put_leased(key.clone(), serde_json::to_vec(content)?, lease.id);
        let announcement = Announcement { etcd: self.etcd.clone(), lease, key, lingers: Duration::ZERO };
        let posted = self.etcd.transact(Transaction::of(vec![Operation::read(self.etcd.layout.notices()), put])).await;
        let posted = posted.map_err(CommitError::from)?;
        Ok((
            announcement,
            posted.entries(0).iter().filter_map(|entry| serde_json::from_slice(&entry.value).ok()).collect(),
        ))
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let (etcd, lingers) = (self.etcd.clone(), self.lingers);
        let removal = Transaction::of(vec![Operation::delete(Range::one(self.key.clone()))]);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(self.lease.ended.clone().run_until_cancelled_owned(async move {
            tokio::time::sleep(lingers).await;
            while etcd.transact(removal.clone()).await.is_err() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }));
    }
}
