//! Sends each cluster's changes to its controllers. A tenant with pending events has a task of its own, which is charged
//! to it, so no tenant's events wait for another's.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::slot::Slot;
use crate::cluster::{Cluster, EventHandler, Notification, TenantProfile};
use crate::limits;
use crate::store::{Event, Revision};

/// A resync of more objects takes too long for a thread that serves requests.
const LARGE_RESYNC: u64 = 2000;
/// So does parsing a larger object.
const LARGE_OBJECT_BYTES: usize = 128 << 10;
/// How many notifications a tenant's task handles before other tasks get a turn.
const NOTIFICATIONS_PER_TURN: usize = 16;

type ChangeListener = Box<dyn Fn(&Event) + Send + Sync>;

#[derive(Default)]
pub struct Handlers {
    /// The controllers of every cluster, the management API's included.
    pub common: Vec<Arc<dyn EventHandler>>,
    pub for_management: Vec<Arc<dyn EventHandler>>,
    pub for_tenants: Vec<Arc<dyn EventHandler>>,
}

pub struct EventDispatcher {
    /// Emptied when the server stops, as some handlers hold this dispatcher.
    handlers: Arc<ArcSwap<Handlers>>,
    /// Sees each change in the management API before its writer gets a reply.
    on_management_change: OnceLock<ChangeListener>,
    runtime: Handle,
}

impl EventDispatcher {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { handlers: Arc::default(), on_management_change: OnceLock::new(), runtime: Handle::current() })
    }

    /// Must come before any cluster is served.
    pub fn connect(
        &self,
        handlers: Handlers,
        on_change: impl Fn(&Event) + Send + Sync + 'static,
        stop: &CancellationToken,
    ) {
        self.handlers.store(Arc::new(handlers));
        let _ = self.on_management_change.set(Box::new(on_change));
        let (handlers, stop) = (self.handlers.clone(), stop.clone());
        tokio::spawn(async move {
            stop.cancelled().await;
            handlers.store(Arc::default());
        });
    }

    /// Puts a cluster into its slot, and retires the one that was there.
    pub fn serve(self: &Arc<Self>, slot: &Slot, cluster: &Arc<Cluster>) {
        let is_active = cluster.store.is_acquired() && !cluster.closed.is_cancelled();
        cluster.backend.attach(cluster);
        if is_active {
            let (weak, dispatcher) = (Arc::downgrade(cluster), self.clone());
            cluster.store.observe(Box::new(move |event| {
                let Some(cluster) = weak.upgrade() else { return };
                if cluster.management.is_some() {
                    dispatcher.on_management_change.get().into_iter().for_each(|on_change| on_change(event));
                }
                dispatcher.send(&cluster.profile, Notification::Changed(cluster.clone(), event.clone()));
            }));
        }
        let notification =
            if cluster.store.revision() > Revision::BASE { Notification::Opened } else { Notification::Created };
        slot.replace(Some(cluster.clone())).into_iter().for_each(|last| self.close(last));
        if is_active {
            self.send(&cluster.profile, notification(cluster.clone()));
        }
    }

    /// Takes a tenant's cluster out of service, for another replica or for good.
    pub fn retire(&self, slot: &Slot) {
        if let Some(cluster) = slot.replace(None) {
            cluster.backend.detach(&cluster);
            self.close(cluster);
        }
    }

    fn close(&self, cluster: Arc<Cluster>) {
        cluster.closed.cancel();
        self.send(&cluster.profile, Notification::Left(cluster.clone()));
    }

    /// Asks the controllers to reconcile every object of a tenant.
    pub fn resync(&self, cluster: &Arc<Cluster>) {
        if cluster.store.is_acquired() {
            self.send(&cluster.profile, Notification::Opened(cluster.clone()));
        }
    }

    /// The first time that any of a cluster's handlers gives.
    pub fn earliest<T: Ord>(&self, cluster: &Cluster, ask: impl Fn(&dyn EventHandler) -> Option<T>) -> Option<T> {
        self.handlers.load().of(cluster).filter_map(|handler| ask(&**handler)).min()
    }

    fn send(&self, tenant: &Arc<TenantProfile>, notification: Notification) {
        if tenant.inbox.push(notification) {
            let reading = self.handlers.load_full().read_inbox(tenant.clone());
            self.runtime.spawn(limits::paced(Some(tenant.account.clone()), reading));
        }
    }
}

impl Handlers {
    fn of<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Arc<dyn EventHandler>> {
        let specific = if cluster.management.is_some() { &self.for_management } else { &self.for_tenants };
        self.common.iter().chain(cluster.backend.event_handlers()).chain(specific)
    }

    async fn read_inbox(self: Arc<Self>, tenant: Arc<TenantProfile>) {
        for count in 1.. {
            let Some(notification) = tenant.inbox.pop() else { return };
            match notification {
                Notification::Left(cluster) => self.of(&cluster).for_each(|handler| handler.left(&cluster)),
                Notification::Created(cluster) | Notification::Opened(cluster) | Notification::Changed(cluster, _)
                    if cluster.closed.is_cancelled() => {}
                Notification::Created(cluster) => self.of(&cluster).for_each(|handler| handler.created(&cluster)),
                Notification::Opened(cluster) => {
                    if cluster.store.space().objects > LARGE_RESYNC {
                        limits::expect_long_work().await;
                    }
                    self.of(&cluster).for_each(|handler| handler.opened(&cluster));
                }
                Notification::Changed(cluster, event) => {
                    if event.object().is_some_and(|object| object.size() > LARGE_OBJECT_BYTES) {
                        limits::expect_long_work().await;
                    }
                    self.of(&cluster).for_each(|handler| handler.changed(&cluster, &event));
                }
            }
            if count % NOTIFICATIONS_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
    }
}
