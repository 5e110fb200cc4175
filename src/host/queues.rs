//! Lets any part of the host's code queue work for the reconciler and the mirror, without depending on them.

use std::sync::{Arc, OnceLock};

use crate::cluster::Cluster;
use crate::controllers::{Controller, Runner};
use crate::store::{Key, Store};

type Wake = Box<dyn Fn(&Arc<Cluster>, Key) + Send + Sync>;

/// A controller's work queue. Until it is connected, keys are dropped: a controller is told of every key when it
/// starts.
#[derive(Default)]
pub struct WorkQueue(OnceLock<Wake>);

impl WorkQueue {
    /// The reference is weak, as the controller holds this queue.
    pub fn connect(&self, runner: &Arc<Runner<impl Controller>>) {
        let runner = Arc::downgrade(runner);
        let _ = self.0.set(Box::new(move |cluster, key| {
            if let Some(runner) = runner.upgrade() {
                runner.wake(cluster, key);
            }
        }));
    }

    pub fn wake(&self, cluster: &Arc<Cluster>, key: Key) {
        if let Some(wake) = self.0.get() {
            wake(cluster, key);
        }
    }

    /// Wakes the keys that one of the functions in [`super::record::keys`] names.
    pub fn wake_each(&self, cluster: &Arc<Cluster>, name_keys: fn(&Store, &mut dyn FnMut(Key))) {
        name_keys(&cluster.store, &mut |key| self.wake(cluster, key));
    }
}

#[derive(Default)]
pub struct Queues {
    /// Its keys are those of records.
    pub reconciler: WorkQueue,
    /// Its keys are those of the tenant's objects that come from the host.
    pub mirror: WorkQueue,
}
