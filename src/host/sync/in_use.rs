//! Keeps the reconciler from removing a host object whose first user is not committed yet.

use std::sync::Arc;

use dashmap::DashMap;
use uuid::Uuid;

use crate::cluster::Cluster;
use crate::host::queues::Queues;
use crate::host::record::Source;
use crate::store::Key;

pub struct InUse {
    /// How many writes in flight rely on each host object, by tenant and record.
    counts: DashMap<(Uuid, Key), usize>,
    queues: Arc<Queues>,
}

/// Wakes the reconciler when the last write that relies on the host object is over, however that ended.
pub struct InUseGuard {
    in_use: Arc<InUse>,
    cluster: Arc<Cluster>,
    key: Key,
}

impl InUse {
    pub fn new(queues: &Arc<Queues>) -> Arc<Self> {
        Arc::new(Self { counts: DashMap::new(), queues: queues.clone() })
    }

    pub fn guard(self: &Arc<Self>, cluster: &Arc<Cluster>, source: &Source) -> InUseGuard {
        let key = source.record_key();
        *self.counts.entry((cluster.uid, key.clone())).or_default() += 1;
        InUseGuard { in_use: self.clone(), cluster: cluster.clone(), key }
    }

    pub fn contains(&self, cluster: &Cluster, source: &Source) -> bool {
        self.counts.contains_key(&(cluster.uid, source.record_key()))
    }
}

impl Drop for InUseGuard {
    fn drop(&mut self) {
        let last = self.in_use.counts.remove_if_mut(&(self.cluster.uid, self.key.clone()), |_, count| {
            *count -= 1;
            *count == 0
        });
        if last.is_some() {
            self.in_use.queues.reconciler.wake(&self.cluster, self.key.clone());
        }
    }
}
