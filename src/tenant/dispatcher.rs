//! Sends every cluster's changes to its controllers, from one task, and compacts the watch histories.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::object::{TENANTS, affects_hosts};
use super::queue::{LifecycleQueue, LifecycleWork};
use super::record::{RECORDS, TenantRecord};
use super::registry::{Notification, Registry};
use crate::cluster::{Cluster, EventHandler};
use crate::store::{Event, Key};

/// How long an event stays in the watch history, as in a default kube-apiserver.
const HISTORY_AGE: Duration = Duration::from_secs(5 * 60);
const COMPACTION_INTERVAL: Duration = Duration::from_secs(60);

pub struct EventDispatcher {
    pub registry: Arc<Registry>,
    pub queue: LifecycleQueue,
    /// The controllers of every cluster, the management API's included.
    pub common: Vec<Arc<dyn EventHandler>>,
    pub for_management: Vec<Arc<dyn EventHandler>>,
    pub for_tenants: Vec<Arc<dyn EventHandler>>,
}

impl EventDispatcher {
    pub async fn run(self, mut inbox: mpsc::UnboundedReceiver<Notification>) {
        let mut compaction = tokio::time::interval(COMPACTION_INTERVAL);
        loop {
            tokio::select! {
                _ = compaction.tick() => self.compact(),
                Some(notification) = inbox.recv() => self.dispatch(notification),
            }
        }
    }

    fn dispatch(&self, notification: Notification) {
        match notification {
            Notification::Created(cluster) => self.handlers(&cluster).for_each(|handler| handler.created(&cluster)),
            Notification::Opened(cluster) => self.handlers(&cluster).for_each(|handler| handler.opened(&cluster)),
            Notification::Left(cluster) => self.handlers(&cluster).for_each(|handler| handler.left(&cluster)),
            Notification::Changed(cluster, event) => {
                if cluster.uid == self.registry.management().uid {
                    self.queue_work(&cluster, &event);
                }
                self.handlers(&cluster).for_each(|handler| handler.changed(&cluster, &event));
            }
        }
    }

    /// Queues the work that a change in the management API calls for.
    fn queue_work(&self, management: &Cluster, event: &Event) {
        match (event.key.resource(), event.object()) {
            (TENANTS, Some(tenant)) => {
                tenant.uid().parse().into_iter().for_each(|uid| self.queue.reconcile(uid));
                self.queue.finalize(tenant);
            }
            (RECORDS, Some(record)) if event.new.is_none() => {
                let name = record.record::<TenantRecord>().map(|record| record.name).unwrap_or_default();
                management
                    .store
                    .get(&Key::new(TENANTS, "", &name))
                    .into_iter()
                    .for_each(|tenant| self.queue.finalize(&tenant));
            }
            _ if affects_hosts(&event.key) => self.queue.add(LifecycleWork::SyncHosts),
            _ => {}
        }
    }

    fn handlers<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Arc<dyn EventHandler>> {
        let is_tenant = cluster.uid != self.registry.management().uid;
        let specific = if is_tenant { &self.for_tenants } else { &self.for_management };
        self.common.iter().chain(cluster.backend.event_handlers()).chain(specific)
    }

    fn compact(&self) {
        let Some(before) = Instant::now().checked_sub(HISTORY_AGE) else { return };
        self.registry.all().iter().for_each(|cluster| cluster.store.compact(before));
        self.registry.shrink();
    }
}
