//! The host objects that hold a whole tenant: the policies of its fence, and in a namespace of its own its quota. They
//! have records like any copy, in no namespace of the tenant's.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::network::{self, Fence};
use super::quota;
use crate::admission::quota::TENANT_QUOTA;
use crate::api::Cluster;
use crate::controllers::Next;
use crate::host::copies::Copy;
use crate::host::kind::{Api, Kind};
use crate::host::reconcile::wake_all;
use crate::host::record::{COPIES, Record, Source};
use crate::host::{Host, dns};
use crate::kinds::defaults;
use crate::status::{Result, Status};
use crate::store::{Event, Key, Store};

fn fence() -> impl Iterator<Item = Source> {
    network::FENCE_POLICIES.into_iter().map(|name| Source::new(Kind::Fence, "", name, ""))
}

fn quota() -> Source {
    Source::new(Kind::Quota, "", TENANT_QUOTA, "")
}

/// The barrier that a record's key stands for, whether or not there is such a record.
pub fn at(key: &Key) -> Option<Source> {
    key.namespace().is_empty().then(|| fence().chain([quota()]).find(|source| source.record_key() == *key))?
}

/// Wakes all that the settings, the shared Services or the host's addresses bear on, but for pods.
pub fn wake(store: &Store, wake: &mut dyn FnMut(Key)) {
    dns::service::wake(store, wake);
    if !store.peek_all(COPIES, "").is_empty() {
        fence().chain([quota()]).for_each(|source| wake(source.record_key()));
        wake_all(store, Kind::NetworkPolicy, "", wake);
    }
}

pub fn changed(store: &Store, event: &Event, wake: &mut dyn FnMut(Key)) {
    if event.key.resource() == Api::POLICIES.storage {
        let has_blocks = event.old.iter().chain(&event.new).any(|policy| network::has_blocks(policy));
        wake_all(store, Kind::Pod, if has_blocks { "" } else { event.key.namespace() }, wake);
    } else if event.key.resource() == Api::PODS.storage && event.old.is_none() {
        // The fence may have been turned on while the tenant's first pod was on its way.
        fence().map(|source| source.record_key()).filter(|key| store.peek(key).is_none()).for_each(wake);
    }
}

impl Copy<'_> {
    /// Makes sure that the host has what must be there before this copy is made.
    pub async fn raise_barriers(&self) -> Result<()> {
        let has_quota =
            !quota::limits_on(quota::limits_on_host(&self.host.isolation_of(self.cluster)), self.source.kind)
                .is_empty();
        let needed = fence().filter(|_| self.source.kind == Kind::Pod).chain(has_quota.then(quota));
        for source in needed.collect::<Vec<_>>() {
            self.host.keep_barrier(self.cluster, &source, true).await.map_err(|status| {
                let what = if source.kind == Kind::Fence { "network fence" } else { "quota" };
                Status::unavailable(format_args!("the tenant's {what} is not in place: {status}")).retry_after(1)
            })?;
        }
        Ok(())
    }

    async fn barrier(&self) -> Result<Option<Value>> {
        self.await_surroundings().await?;
        let context = self.context()?;
        let spec = if self.source.kind == Kind::Fence {
            Fence::of(&context).map(|fence| fence.policy(&self.source.name))
        } else {
            let limits = quota::limits_on_host(&context.isolation).into_iter();
            let hard: BTreeMap<_, _> = limits.map(|(name, amount)| (name, amount.rounded_to_milli())).collect();
            (!hard.is_empty() && self.host.shared_namespace.is_none()).then(|| json!({"hard": hard}))
        };
        Ok(spec.map(|spec| {
            let mut barrier = context.shell(self.source, "");
            defaults::put(&mut barrier, "spec", spec);
            barrier
        }))
    }
}

impl Host {
    /// Makes a barrier what the settings call for. One that is not there yet is made only if it `is_urgent`, or the
    /// tenant has something for it to hold.
    pub(in crate::host) async fn keep_barrier(
        &self,
        cluster: &Arc<Cluster>,
        source: &Source,
        is_urgent: bool,
    ) -> Result<Next> {
        let (lock, home) = (cluster.store.lock(&source.record_key()).await?, self.home(cluster)?);
        let record = Record::under(&lock)?;
        let held = if source.kind == Kind::Fence { Api::PODS.storage } else { COPIES };
        if record.is_none() && !is_urgent && cluster.store.peek_all(held, "").is_empty() {
            return Ok(Next::Never);
        }
        let copy = Copy { host: self, cluster, home: &home, source };
        match (copy.barrier().await?, record) {
            (Some(wanted), record) => {
                let (_, created) = copy.put(&lock, &wanted, false).await?;
                if created || record.is_some_and(|record| record.unsettled_since.is_some()) {
                    copy.settle(&lock).await?;
                }
                Ok(Next::Never)
            }
            (None, Some(record)) => Ok(self.remove_copy(cluster, &home, &lock, &record).await?.next()),
            (None, None) => Ok(Next::Never),
        }
    }
}
