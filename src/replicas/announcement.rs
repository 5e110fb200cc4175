//! Announces to the other replicas what this one is about to reserve on the host, so that two do not reserve the same
//! thing.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::POLL_INTERVAL;
use crate::status::Result;
use crate::store::CommitError;
use crate::store::etcd::wire::{KeyRange, RequestOp, Transaction};
use crate::store::etcd::{Etcd, Lease};

/// Its key in etcd is deleted `lingers` after this is dropped, or when the replica's lease ends.
pub struct Announcement {
    etcd: Arc<Etcd>,
    lease: Arc<Lease>,
    key: String,
    pub lingers: Duration,
}

impl Announcement {
    pub(super) async fn publish<T: Serialize + DeserializeOwned>(
        etcd: &Arc<Etcd>,
        lease: Arc<Lease>,
        content: &T,
    ) -> Result<(Self, Vec<T>)> {
        let key = etcd.layout.notice(Uuid::new_v4());
        let put = RequestOp::put_leased(key.clone(), serde_json::to_vec(content)?, lease.id);
        let announcement = Self { etcd: etcd.clone(), lease, key, lingers: Duration::ZERO };
        let posted = etcd.transact(Transaction::of(vec![RequestOp::read(etcd.layout.notices()), put])).await;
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
        let removal = Transaction::of(vec![RequestOp::delete(KeyRange::one(self.key.clone()))]);
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(self.lease.ended.clone().run_until_cancelled_owned(async move {
            tokio::time::sleep(lingers).await;
            while etcd.transact(removal.clone()).await.is_err() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }));
    }
}
