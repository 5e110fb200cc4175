//! The quota over a whole tenant.
//!
//! What is used is read from the host's objects and not from the tenant's, because a tenant can say that a running pod
//! has ended, or let go of a claim that the host still holds. A call that is in flight counts by its reservation.

mod node_ports;
pub mod report;

use std::collections::HashMap;
use std::sync::Arc;

use dashmap::DashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

pub use self::node_ports::{NodePortReservation, NodePorts};
use crate::admission::quota::{Amounts, Budget, TENANT_QUOTA, Usage, resource_of};
use crate::api::Cluster;
use crate::host::cache::Cache;
use crate::host::copies::Copy;
use crate::host::kind::{Api, Kind};
use crate::host::record::{COPIES, Record, Source};
use crate::host::translate::values_at;
use crate::host::{Host, storage, tenant_of};
use crate::isolation::Isolation;
use crate::kinds::defaults;
use crate::schema::quantity::Quantity;
use crate::status::{Result, Status};
use crate::store::{Key, Object, Range};

/// A ResourceQuota on the host can hold these too. It would count Lodger's own objects among any others.
const ALSO_ON_HOST: [Api; 5] = [Api::PODS, Api::SERVICES, Api::CLAIMS, Api::INGRESSES, Api::BUDGETS];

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

/// Those of the limits that objects of a kind draw on.
pub fn limits_on(mut limits: Amounts, kind: Kind) -> Amounts {
    limits.retain(|name, _| resource_of(name).and_then(Kind::of) == Some(kind));
    limits
}

/// The limits of the ResourceQuota in a host namespace of the tenant's own. The defaults are not among them, since such a
/// quota slows each write that it counts.
pub fn limits_on_host(isolation: &Isolation) -> Amounts {
    let mut limits = isolation.given_quota();
    limits.retain(|name, _| ALSO_ON_HOST.iter().any(|api| resource_of(name) == Some(api.storage)));
    limits
}

fn is_count(limit: &str) -> bool {
    limit == "pods" || limit.starts_with("count/")
}

/// Whether the host's admission adds to what a new object counts for, as it does a runtime's overhead.
pub fn is_up_to_the_host(isolation: &Isolation, kind: Kind, wanted: &Value) -> bool {
    kind == Kind::Pod
        && defaults::get(wanted, "spec.runtimeClassName").is_some()
        && !limits_on(isolation.given_quota(), kind).keys().all(|limit| is_count(limit))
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

/// What each of a tenant's objects of one kind counts for, by its record's key. A retained volume is under its own key.
struct Holdings(HashMap<Key, Arc<Usage>>);

impl Holdings {
    async fn read(host: &Host, cluster: &Cluster, home: &str, kind: Kind) -> Result<Self> {
        let cache = host.cache(kind.api())?;
        if !cache.is_current().await {
            return Err(Status::unavailable("the host cluster cannot say what the tenant uses").retry_after(1));
        }
        let records = cluster.store.peek_all(COPIES, "");
        let copies = records.iter().filter_map(|own| Some((own.key().clone(), held(cluster, home, kind, own, cache)?)));
        let volumes = if kind == Kind::Claim { storage::retained(&cluster.store) } else { Vec::new() };
        Ok(Self(copies.chain(volumes).collect()))
    }

    /// An object that is being changed counts for the greater of its two states.
    fn total(&self, limits: &Amounts, reserved: &HashMap<Key, (Kind, Arc<Usage>)>) -> Amounts {
        let now = Timestamp::now();
        let total = |limit: &String| {
            let amount = |key: &Key| {
                let both = self.0.get(key).into_iter().chain(reserved.get(key).map(|(_, usage)| usage));
                both.map(|usage| usage.amount(limit, now)).max().unwrap_or_default()
            };
            let keys = self.0.keys().chain(reserved.keys().filter(|key| !self.0.contains_key(key)));
            (limit.clone(), keys.map(amount).sum())
        };
        limits.keys().map(total).collect()
    }
}

/// What the copy of a record counts for, if it is of this kind.
fn held(cluster: &Cluster, home: &str, kind: Kind, record: &Object, cache: &Cache) -> Option<Arc<Usage>> {
    let measured = record.memo(|record| {
        let source = record.record::<Record>().ok()?.source;
        let host_name = source.host_name(tenant_of(cluster)).to_string();
        Some(Measured { source, host_name, last: Mutex::default() })
    });
    let Measured { source, host_name, last } = (*measured).as_ref().filter(|measured| measured.source.kind == kind)?;
    let Some(revision) = cache.revision(home, host_name) else {
        // What has been admitted is made again when it is missing, so its room is kept. A pod is not made again, and the
        // record of a ConfigMap or a Secret comes before its admission.
        let object = cluster.store.peek(&source.key()).filter(|_| kind != Kind::Pod && !kind.is_on_demand());
        return object.map(|object| Usage::stored(&object));
    };
    let mut last = last.lock();
    if last.as_ref().is_none_or(|(seen, _)| *seen != revision) {
        let usage = Usage::with_bytes(kind.api().storage, &cache.get(home, host_name)?).ok()?;
        *last = Some((revision, Arc::new(usage)));
    }
    last.as_ref().map(|(_, usage)| usage.clone())
}

impl<'a> Copy<'a> {
    /// Reserves what the host object will count for, unless no limit applies. The caller holds the record's lock.
    pub(super) async fn reserve(&self, isolation: &Isolation, wanted: &Value) -> Result<Option<Reservation<'a>>> {
        let (kind, record, store) = (self.source.kind, self.source.record_key(), &self.cluster.store);
        let (resource, hard) = (kind.api().storage, limits_on(isolation.whole_quota(), kind));
        if hard.is_empty() {
            return Ok(None);
        }
        let (usage, ledger, tenant) =
            (Usage::with_bytes(resource, wanted)?, &self.host.isolation.ledger, self.cluster.uid);
        let _turn = store.lock(&Key::new("hostquotas.lodger.dev", "", resource)).await?;
        // Reservations are read first: one that has gone by then has left its record, and its object in the cache.
        let mut reserved = ledger.0.get(&tenant).map(|reserved| reserved.clone()).unwrap_or_default();
        reserved.retain(|_, (of, _)| *of == kind);
        let records = store.count(&Range { resource: COPIES, ..Range::default() }).ok();
        let at_most = records.and_then(|records| i64::try_from(records + reserved.len()).ok()).map(Quantity::from);
        if !hard.iter().all(|(name, limit)| is_count(name) && at_most.is_some_and(|at_most| at_most < *limit)) {
            let mut holdings = Holdings::read(self.host, self.cluster, self.home, kind).await?;
            // A claim takes the place of the retained volume that it names.
            holdings.0.remove(&Key::new(Api::VOLUMES.storage, "", defaults::text(wanted, "spec.volumeName")));
            let status = json!({"hard": hard, "used": holdings.total(&hard, &reserved)});
            let budget = Budget::deserialize(json!({"metadata": {"name": TENANT_QUOTA}, "status": status}))?;
            let charged =
                budget.charge(resource, &usage, holdings.0.get(&record).map(Arc::as_ref), true, Timestamp::now());
            charged.map_err(|why| self.forbidden(format_args!("{why}; the operator sets it with isolation.quota")))?;
        }
        ledger.0.entry(tenant).or_default().insert(record.clone(), (kind, Arc::new(usage)));
        Ok(Some(Reservation { ledger, tenant, record }))
    }
}
