//! Pods that the tenant has and that are yet to be created on the host: those of a tenant that is asleep, and those that a
//! wake, a clone or a restore has yet to start. Such a pod's record is a pending create from before it leaves until it is back.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use serde_json::Value;

use super::tokens_of;
use crate::cluster::Cluster;
use crate::controllers::Next;
use crate::controllers::events::Recorder;
use crate::host::kind::Kind;
use crate::host::object::{AWAIT_DELETION, HostObject};
use crate::host::record::images::Rewrites;
use crate::host::record::{COPIES, Source, SyncRecord, keys};
use crate::host::sync::strategy::{self, Recorded};
use crate::host::sync::{Syncer, tenant_policies};
use crate::host::view::meta;
use crate::host::{mirror, translate};
use crate::kinds::pod::has_ended;
use crate::status::{Result, Status};
use crate::store::{Change, Key, KeyLock, Object};

const AT_ONCE: Next = Next::After(Duration::ZERO);
const CREATES_AT_ONCE: usize = 16;

/// A pod that has ended, or that the host is evicting, goes its usual way even in a sleeping tenant.
pub async fn is_pending(copy: HostObject<'_>, record: &SyncRecord, pod: &Value) -> Result<bool> {
    if record.pending_create || !copy.cluster.settings.load().asleep || has_ended(pod) {
        return Ok(record.pending_create);
    }
    Ok(copy.live().await?.is_some_and(|live| !has_ended(&live) && !meta(&live).is_deleting()))
}

pub async fn reconcile(
    sync: &Syncer,
    copy: HostObject<'_>,
    lock: KeyLock,
    record: SyncRecord,
    object: &Object,
    pod: &Value,
) -> Result<Next> {
    let (is_asleep, mut live) = (copy.cluster.settings.load().asleep, copy.live().await?);
    if live.is_some() && !is_asleep {
        // The informer may not show yet that a brief sleep has begun to delete it.
        live = copy.fetch().await?;
    }
    let stays = |live: &Value| !meta(live).is_deleting() && (!is_asleep || has_ended(pod));
    match &live {
        Some(live) if stays(live) => {
            return copy
                .amend(&lock, &SyncRecord { pending_create: false, unsettled_since: None, ..record })
                .await
                .map(|()| AT_ONCE);
        }
        // It was rejected, or restored after its end, and is not run again.
        None if has_ended(pod) => {
            copy.cluster.store.commit(vec![Change::delete(&lock)]).await?;
            copy.objects.directory.remove(copy.cluster, copy.source);
            return Ok(Next::Never);
        }
        Some(_) if has_ended(pod) => return Ok(AWAIT_DELETION),
        Some(live) => {
            if !record.pending_create {
                copy.amend(&lock, &SyncRecord { pending_create: true, ..record }).await?;
            }
            copy.delete(live, None).await?;
        }
        None => {}
    }
    drop(lock);
    mirror::pods::show_unscheduled(copy.cluster, object, is_asleep).await?;
    match (live, is_asleep) {
        (Some(_), _) => Ok(AWAIT_DELETION),
        (None, true) => {
            sync.queues.reconciler.wake_each(copy.cluster, keys::wake_dns);
            Ok(Next::Never)
        }
        (None, false) => report(copy, object, start_pod(sync, copy, pod).await).await.map(|()| AT_ONCE),
    }
}

/// No request is waiting for the host's refusal, so it becomes an Event.
async fn report(copy: HostObject<'_>, object: &Object, outcome: Result<()>) -> Result<()> {
    if let Some(refusal) = outcome.as_ref().err().filter(|status| status.code < 500) {
        Recorder::new(copy.cluster, "lodger").warning(object, "FailedCreate", &refusal.message).await;
    }
    outcome
}

async fn start_pod(sync: &Syncer, copy: HostObject<'_>, pod: &Value) -> Result<()> {
    let namesakes = format!("{:?}:{}:", Kind::Pod, copy.source.name);
    let is_namesake = |key: &Key| key.name().starts_with(&namesakes) && *key != copy.source.record_key();
    if copy.cluster.store.peek_all(COPIES, &copy.source.namespace).iter().any(|record| is_namesake(record.key())) {
        return Err(Status::unavailable("the host is still deleting a pod of the same name"));
    }
    // Its variables name the Services' addresses, and it must not run outside its policies.
    let _told_on_the_service = create_pending(sync, copy.cluster, Kind::Service, &copy.source.namespace).await;
    create_pending(sync, copy.cluster, Kind::NetworkPolicy, &copy.source.namespace).await?;
    sync.dns.provide(copy.cluster).await?;
    tenant_policies::ensure_for(sync, copy).await?;
    for needed in translate::dependencies(Kind::Pod, pod).into_iter().chain(tokens_of(copy.source, pod)) {
        strategy::of(needed.kind).supply(sync, HostObject { source: &needed, ..copy }, pod).await?;
    }
    let lock = copy.lock().await?;
    let newest = copy.cluster.store.get(&copy.source.key());
    let newest = newest.filter(|pod| pod.uid() == copy.source.uid && !pod.meta().is_deleting());
    let Some(pod) = newest.map(|pod| pod.view::<Value>()).transpose()? else { return Ok(()) };
    let context = copy.context()?;
    translate::pod::check_security(&context, &pod)?;
    let Some(mut wanted) = translate::translate(&context, copy.source, &pod)? else { return Ok(()) };
    if meta(&pod).has_controller() {
        copy.objects.namespaces.mark_as_controlled(copy.cluster, copy.host_namespace, &mut wanted).await?;
    }
    let (live, _) = copy.put(&lock, &wanted, false).await?;
    copy.amend(&lock, &SyncRecord { images: Rewrites::between(&pod, &live), ..SyncRecord::settled(copy.source) }).await
}

/// Creates on the host a kind's objects that are pending creates. Each is tried, whatever becomes of the others.
pub async fn create_pending(sync: &Syncer, cluster: &Arc<Cluster>, kind: Kind, namespace: &str) -> Result<()> {
    let host_namespace = sync.objects.config.namespace_of(cluster)?;
    let sources: Vec<_> =
        cluster.store.peek_all(kind.source(), namespace).iter().map(|object| Source::of(kind, object)).collect();
    let creates = futures::stream::iter(sources).map(|source| {
        let host_namespace = &host_namespace;
        async move {
            let lock = cluster.store.lock(&source.record_key()).await?;
            let record = SyncRecord::under(&lock)?.filter(|record| record.pending_create);
            let Some((record, object)) = record.zip(cluster.store.get(&source.key())) else { return Ok(()) };
            let copy = sync.objects.get(cluster, host_namespace, &source);
            let recorded = Recorded { record: &record, object: &object, value: &object.view()? };
            let made = strategy::of(kind).reconcile(sync, copy, lock, recorded).await.map(drop);
            report(copy, &object, made).await.map_err(|status| status.of(source.key()))
        }
    });
    creates.buffer_unordered(CREATES_AT_ONCE).collect::<Vec<Result<()>>>().await.into_iter().collect()
}
