//! The queue on which any part asks for background work on a tenant. The life cycle runs it, with retries.

use tokio::sync::mpsc;
use uuid::Uuid;

use crate::store::Object;

pub enum LifecycleWork {
    /// Releases, moves or starts to remove a tenant, as its Tenant requires.
    Reconcile(Uuid),
    /// Deletes all that a tenant has on its hosts and in the log.
    Remove(Uuid),
    /// Removes the finalizer of a deleted Tenant, if nothing else is left of it.
    Finalize { uid: Uuid, name: String },
    /// Connects to the hosts that the Host objects and their Secrets describe.
    SyncHosts,
}

#[derive(Clone)]
pub struct LifecycleQueue(mpsc::UnboundedSender<LifecycleWork>);

impl LifecycleQueue {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<LifecycleWork>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// Work that is added after the server has stopped is dropped.
    pub fn add(&self, work: LifecycleWork) {
        let _ = self.0.send(work);
    }

    pub fn reconcile(&self, uid: Uuid) {
        self.add(LifecycleWork::Reconcile(uid));
    }

    /// Does nothing unless the Tenant is being deleted.
    pub fn finalize(&self, tenant: &Object) {
        if let Some(uid) = tenant.uid().parse().ok().filter(|_| tenant.meta().is_deleting()) {
            self.add(LifecycleWork::Finalize { uid, name: tenant.name().to_owned() });
        }
    }
}
