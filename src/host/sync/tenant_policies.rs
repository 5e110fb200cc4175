//! The host objects that restrict a whole tenant: the NetworkPolicies of its fence, and in a namespace of its own its
//! ResourceQuota. They have records like any copy, in no namespace of the tenant's.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Syncer;
use crate::cluster::Cluster;
use crate::controllers::Next;
use crate::host::isolation::network::{self, Fence};
use crate::host::isolation::quota;
use crate::host::kind::{Api, Kind};
use crate::host::object::HostObject;
use crate::host::record::{COPIES, Source, SyncRecord, keys};
use crate::status::{Result, Status};
use crate::store::{Event, Key, Store};
use crate::unstructured;

pub fn changed(store: &Store, event: &Event, wake: &mut dyn FnMut(Key)) {
    if event.key.resource() == Api::POLICIES.storage {
        let has_blocks = event.old.iter().chain(&event.new).any(|policy| network::has_blocks(policy));
        keys::wake_all(store, Kind::Pod, if has_blocks { "" } else { event.key.namespace() }, wake);
    } else if event.key.resource() == Api::PODS.storage && event.old.is_none() {
        // The fence may have been turned on while the tenant's first pod was on its way.
        keys::fence().map(|source| source.record_key()).filter(|key| store.peek(key).is_none()).for_each(wake);
    }
}

/// Makes sure that the host has what must be there before this copy is made.
pub async fn ensure_for(sync: &Syncer, copy: HostObject<'_>) -> Result<()> {
    let has_quota =
        !quota::limits_on(quota::limits_on_host(&copy.objects.config.isolation_of(copy.cluster)), copy.source.kind)
            .is_empty();
    let needed = keys::fence().filter(|_| copy.source.kind == Kind::Pod).chain(has_quota.then(keys::quota));
    for source in needed.collect::<Vec<_>>() {
        reconcile(sync, copy.cluster, &source, true).await.map_err(|status| {
            let what = if source.kind == Kind::Fence { "network fence" } else { "quota" };
            Status::unavailable(format_args!("the tenant's {what} is not in place: {status}")).retry_after(1)
        })?;
    }
    Ok(())
}

async fn wanted(sync: &Syncer, copy: HostObject<'_>) -> Result<Option<Value>> {
    sync.peers.await_known(&copy.cluster.name).await?;
    let context = copy.context()?;
    let spec = if copy.source.kind == Kind::Fence {
        Fence::of(&context).map(|fence| fence.policy(&copy.source.name))
    } else {
        let limits = quota::limits_on_host(&context.isolation).into_iter();
        let hard: BTreeMap<_, _> = limits.map(|(name, amount)| (name, amount.rounded_to_milli())).collect();
        (!hard.is_empty() && copy.objects.config.shared_namespace.is_none()).then(|| json!({"hard": hard}))
    };
    Ok(spec.map(|spec| {
        let mut policy = context.skeleton(copy.source, "");
        unstructured::put(&mut policy, "spec", spec);
        policy
    }))
}

/// Makes one of the policies what the settings call for. One that is not there yet is made only if it `is_urgent`, or the
/// tenant has something for it to hold.
pub async fn reconcile(sync: &Syncer, cluster: &Arc<Cluster>, source: &Source, is_urgent: bool) -> Result<Next> {
    let (lock, host_namespace) =
        (cluster.store.lock(&source.record_key()).await?, sync.objects.config.namespace_of(cluster)?);
    let record = SyncRecord::under(&lock)?;
    let held = if source.kind == Kind::Fence { Api::PODS.storage } else { COPIES };
    if record.is_none() && !is_urgent && cluster.store.peek_all(held, "").is_empty() {
        return Ok(Next::Never);
    }
    let copy = sync.objects.get(cluster, &host_namespace, source);
    match (wanted(sync, copy).await?, record) {
        (Some(wanted), record) => {
            let (_, created) = copy.put(&lock, &wanted, false).await?;
            if created || record.is_some_and(|record| record.unsettled_since.is_some()) {
                copy.settle(&lock).await?;
            }
            Ok(Next::Never)
        }
        (None, Some(record)) => Ok(copy.remove(&lock, &record).await?.next()),
        (None, None) => Ok(Next::Never),
    }
}
