//! Loads the tenants that have work but no request: when a timer runs out, when their host or their Tenant changes, and
//! when they come to this server with no note that says that they are at rest.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::{Semaphore, watch};
use uuid::Uuid;

use super::hosts::Hosts;
use super::index::Entry;
use super::loader::{Loader, is_passing};
use super::queue::LifecycleQueue;
use super::registry::Registry;
use super::stores::log_error;
use super::summary::Summary;
use super::unloader::Unloader;
use super::wake_queue::WakeQueue;
use crate::cluster::{ClusterSource, Urgency};
use crate::status::{Result, Status};
use crate::store::Object;
use crate::store::log::{Inventory, Log};

const URGENT_AT_ONCE: usize = 32;
const IN_TURN_AT_ONCE: usize = 8;
/// The pauses in which a tenant that was loaded in turn may finish its work. After them it makes way for the next.
const SETTLING_MILLISECONDS: [u64; 8] = [1, 2, 5, 10, 20, 50, 100, 300];
/// When a load is tried again: if the tenant was busy elsewhere, and after any other failure.
const RETRY_SECONDS: (i64, i64) = (2, 30);

pub struct Waker {
    pub(super) registry: Arc<Registry>,
    pub(super) loader: Arc<Loader>,
    pub(super) unloader: Arc<Unloader>,
    pub(super) wakes: Arc<WakeQueue>,
    pub(super) lifecycle: LifecycleQueue,
    pub(super) hosts: Arc<Hosts>,
    pub(super) log: Arc<dyn Log>,
    /// The tenants that had no note at the first survey, and have not been tried since. `None` before that survey.
    pub(super) unnoted: watch::Sender<Option<HashSet<Uuid>>>,
}

impl Waker {
    pub(super) async fn run(self: Arc<Self>) {
        tokio::join!(self.work(Urgency::Now, URGENT_AT_ONCE), self.work(Urgency::InTurn, IN_TURN_AT_ONCE));
    }

    async fn work(self: &Arc<Self>, urgency: Urgency, at_once: usize) {
        let workers = Arc::new(Semaphore::new(at_once));
        while let Ok(worker) = workers.clone().acquire_owned().await {
            let visit = self.clone().visit(self.wakes.next(urgency).await, urgency);
            tokio::spawn(visit.map(|()| drop(worker)));
        }
    }

    async fn visit(self: Arc<Self>, uid: Uuid, urgency: Urgency) {
        let loaded = self.loader.load_for_resync(uid, urgency).await;
        self.unnoted.send_if_modified(|left| left.as_mut().is_some_and(|left| left.remove(&uid) && left.is_empty()));
        match loaded {
            Ok(Some(slot)) if urgency == Urgency::InTurn => {
                for pause in SETTLING_MILLISECONDS {
                    tokio::time::sleep(Duration::from_millis(pause)).await;
                    if slot.idle_for() < self.unloader.usual.idle
                        || self.unloader.unload(&slot, self.unloader.usual).await.is_some()
                    {
                        break;
                    }
                }
            }
            Ok(_) => {}
            Err(status) => {
                let wait = if is_passing(&status) { RETRY_SECONDS.0 } else { RETRY_SECONDS.1 };
                self.wakes.schedule(uid, Some(Timestamp::now().as_second() + wait));
            }
        }
    }

    /// Returns once every tenant that had no note at the start has been loaded, or has failed to load.
    pub async fn until_all_were_loaded(&self) {
        let _ = self.unnoted.subscribe().wait_for(|left| left.as_ref().is_some_and(HashSet::is_empty)).await;
    }

    /// Reads the notes of the tenants that are placed here, and plans when to load each. It runs at the start, and after
    /// the replicas have changed.
    pub(super) async fn survey(self: &Arc<Self>) -> Result<()> {
        self.registry.until_indexed().await;
        let (inventory, this) = (self.log.inventory().await.map_err(log_error)?, self.clone());
        tokio::task::spawn_blocking(move || this.plan(&inventory)).await.map_err(Status::internal)
    }

    fn plan(&self, inventory: &Inventory) {
        let (has_host, mut visits) = (self.hosts.default_host().is_some(), Vec::new());
        for uid in self.registry.uids() {
            let is_here = self.loader.is_here(uid);
            let tend = |entry: &mut Entry| (std::mem::replace(&mut entry.is_tended, is_here), entry.name.clone());
            let Some((was_tended, name)) = self.registry.update_entry(uid, tend) else { continue };
            let Some(tenant) = self.registry.tenant_named(&name, uid) else {
                self.lifecycle.reconcile(uid);
                continue;
            };
            if !is_here || self.loader.loaded(uid).is_some() {
                continue;
            }
            let note = inventory.get(&uid).map(|note| serde_json::from_slice::<Summary>(note.as_ref()?).ok());
            let known = self.registry.summary(uid).filter(|_| was_tended);
            let (has_work, summary) = match note {
                // This replica may have unloaded it since the notes were read.
                Some(Some(note)) if known.as_ref().is_some_and(|known| known.revision >= note.revision) => continue,
                Some(Some(note)) => (note.inputs != self.registry.inputs_of(uid), Some(note)),
                Some(None) => (true, None),
                None => (!was_tended && counts_down_to_sleep(&tenant), None),
            };
            // Its host may have changed while nobody watched. Tenants with pods go first.
            if has_work || (has_host && !was_tended) {
                visits.push((!has_work, summary.as_ref().is_none_or(|summary| summary.pods == 0), uid));
            }
            self.wakes.schedule(uid, summary.as_ref().and_then(|summary| summary.wake_at));
            self.registry.update_entry(uid, |entry| entry.summary = summary.map(Box::new));
        }
        self.unnoted.send_modify(|left| {
            left.get_or_insert_with(|| {
                visits.iter().map(|own| own.2).filter(|uid| inventory.get(uid) == Some(&None)).collect()
            });
        });
        visits.sort_unstable();
        visits.into_iter().for_each(|(.., uid)| self.wakes.wake(uid, Urgency::InTurn));
        self.hosts.retain_tenants(|uid| self.registry.entry(uid, |entry| entry.is_tended) == Some(true));
    }
}

fn counts_down_to_sleep(tenant: &Object) -> bool {
    #[derive(Deserialize)]
    struct Tenant {
        spec: Spec,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        sleep_after: Option<IgnoredAny>,
    }
    tenant.view().is_ok_and(|Tenant { spec }| spec.sleep_after.is_some())
}
