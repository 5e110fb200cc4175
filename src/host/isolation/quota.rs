//! The quota over a whole tenant.
//!
//! What is used is read from the host's objects and not from the tenant's, because a tenant can say that a running pod
//! has ended, or let go of a claim that the host still holds. A call that is in flight counts by its reservation.

use std::collections::HashMap;
use std::sync::Arc;

use dashmap::DashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::admission::quota::{Amounts, Budget, Usage, resource_of};
use crate::host::cache::Cache;
use crate::host::copies::Copy;
use crate::host::kind::Kind;
use crate::host::record::{COPIES, Record, Source};
use crate::host::tenant_of;
use crate::host::translate::values_at;
use crate::isolation::Isolation;
use crate::kinds::defaults;
use crate::kinds::optional::OptionalMap;
use crate::status::{Result, Status};
use crate::store::{Key, Object};

/// What refusals call it, and the name of the host's ResourceQuota.
pub const NAME: &str = "tenant";

/// What the calls in flight will make of their copies, by tenant and record.
#[derive(Default)]
pub struct Ledger(DashMap<Uuid, HashMap<Key, (Kind, Arc<Usage>)>>);

pub struct Reservation<'a> {
    ledger: &'a Ledger,
    tenant: Uuid,
    record: Key,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.ledger.0.remove_if_mut(&self.tenant, |_, reserved| {
            reserved.remove(&self.record);
            reserved.is_empty()
        });
    }
}

/// Kept beside a record, so that a host object is measured once a revision.
struct Measured {
    source: Source,
    host_name: String,
    last: Mutex<Option<(u64, Arc<Usage>)>>,
}

/// The limits that objects of a kind draw on.
pub fn limits_on(isolation: &Isolation, kind: Kind) -> Amounts {
    let limits = isolation.quota.entries().iter().filter(|(name, _)| resource_of(name) == Some(kind.api().storage));
    limits.map(|(name, amount)| (name.clone(), amount.0)).collect()
}

/// Whether the host's admission adds to what a new object counts for: a default storage class, or a runtime's overhead.
pub fn is_up_to_the_host(isolation: &Isolation, kind: Kind, wanted: &Value) -> bool {
    let is_open = match kind {
        Kind::Claim => defaults::get(wanted, "spec.storageClassName").is_none(),
        Kind::Pod => defaults::get(wanted, "spec.runtimeClassName").is_some(),
        _ => false,
    };
    is_open && !limits_on(isolation, kind).is_empty()
}

/// The host's pod, with the resources that the tenant's containers ask for.
pub fn resized(live: &Value, pod: &Value) -> Value {
    let mut after = live.clone();
    for list in ["spec.initContainers", "spec.containers"] {
        let own = values_at(pod, list);
        for container in defaults::each(&mut after, list) {
            if let Some(own) = own.iter().find(|own| own["name"] == container["name"]) {
                defaults::copy(container, "resources", own);
            }
        }
    }
    after
}

impl<'a> Copy<'a> {
    /// Reserves what the host object will count for, unless no limit applies. The caller holds the record's lock.
    pub(super) async fn reserve(&self, isolation: &Isolation, wanted: &Value) -> Result<Option<Reservation<'a>>> {
        let (kind, record, store) = (self.source.kind, self.source.record_key(), &self.cluster.store);
        let (resource, hard) = (kind.api().storage, limits_on(isolation, kind));
        if hard.is_empty() {
            return Ok(None);
        }
        let cache = self.host.cache(kind.api())?;
        if !cache.is_current().await {
            return Err(Status::unavailable("the host cluster cannot say what the tenant uses").retry_after(1));
        }
        let (usage, ledger, tenant) = (Usage::of(resource, wanted)?, &self.host.isolation.ledger, self.cluster.uid);
        let _turn = store.lock(&Key::new("hostquotas.lodger.dev", "", resource)).await?;
        // Reservations are read first: one that has gone by then has left its object in the cache.
        let mut reserved = ledger.0.get(&tenant).map(|reserved| reserved.clone()).unwrap_or_default();
        reserved.retain(|_, (of, _)| *of == kind);
        let records = store.list(COPIES, "");
        let held: HashMap<_, _> =
            records.iter().filter_map(|record| Some((record.key(), self.held(record, cache)?))).collect();
        let now = Timestamp::now();
        let total = |limit: &String| {
            let amount = |key: &Key| {
                let both = held.get(key).into_iter().chain(reserved.get(key).map(|(_, usage)| usage));
                both.map(|usage| usage.amount(limit, now)).max().unwrap_or_default()
            };
            let keys = held.keys().copied().chain(reserved.keys().filter(|key| !held.contains_key(key)));
            (limit.clone(), keys.map(amount).sum())
        };
        let used: Amounts = hard.keys().map(total).collect();
        let budget = Budget::deserialize(json!({"metadata": {"name": NAME}, "status": {"hard": hard, "used": used}}))?;
        let before = held.get(&record).map(Arc::as_ref);
        budget.charge(resource, &usage, before, true, now).map_err(|why| self.forbidden(why))?;
        ledger.0.entry(tenant).or_default().insert(record.clone(), (kind, Arc::new(usage)));
        Ok(Some(Reservation { ledger, tenant, record }))
    }

    /// What the copy of a record counts for, if it is of this copy's kind.
    fn held(&self, record: &Object, cache: &Cache) -> Option<Arc<Usage>> {
        let measured = record.memo(|record| {
            let source = record.record::<Record>().ok()?.source;
            let host_name = source.host_name(tenant_of(self.cluster)).to_string();
            Some(Measured { source, host_name, last: Mutex::default() })
        });
        let Measured { source, host_name, last } =
            (*measured).as_ref().filter(|measured| measured.source.kind == self.source.kind)?;
        let Some(revision) = cache.revision(self.home, host_name) else {
            // Any but a pod is made again when it is missing, so its room is kept.
            let object = self.cluster.store.peek(&source.key()).filter(|_| source.kind != Kind::Pod);
            return object.map(|object| Usage::stored(&object));
        };
        let mut last = last.lock();
        if last.as_ref().is_none_or(|(seen, _)| *seen != revision) {
            let usage = Usage::of(source.kind.api().storage, &cache.get(self.home, host_name)?).ok()?;
            *last = Some((revision, Arc::new(usage)));
        }
        last.as_ref().map(|(_, usage)| usage.clone())
    }
}
