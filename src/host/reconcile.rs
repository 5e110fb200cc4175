//! The one reconciler. For each record it makes the host object what the tenant's calls for, or removes both; and it
//! hands what the host reports to the mirror.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::copies::Copy;
use super::isolation::barriers;
use super::kind::{Api, Kind};
use super::record::{COPIES, Home, Record, Source};
use super::{Host, arrival, dns, imports, mirror, rejection, translate};
use crate::admission::quota::tenant_quota_key;
use crate::api::Cluster;
use crate::controllers::{Controller, Next};
use crate::kinds::defaults;
use crate::kinds::pod::{has_ended, is_final};
use crate::status::Result;
use crate::store::{Event, Key, KeyLock, Object, Store};

/// The watch tells of a deletion sooner, unless it is broken or the object has lost its labels.
pub const AWAIT_DELETION: Next = Next::After(Duration::from_secs(5));

pub struct Reconciler(pub Arc<Host>);

/// What an object's copy names.
struct Dependencies(Vec<Source>);

fn dependencies(object: &Object) -> Arc<Dependencies> {
    object.memo(|object| {
        let named = Kind::of(object.key().resource()).zip(object.view().ok());
        Dependencies(named.map_or_else(Vec::new, |(kind, object)| translate::dependencies(kind, &object)))
    })
}

fn is_ended(pod: &Object) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Phased {
        status: Phase,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Phase {
        phase: String,
    }
    is_final(&pod.memo(|pod| pod.view::<Phased>().unwrap_or_default()).status.phase)
}

fn has_users(store: &Store, source: &Source) -> bool {
    let mut users =
        [Api::PODS, Api::INGRESSES].into_iter().flat_map(|api| store.peek_all(api.storage, &source.namespace));
    // An Ingress of the tenant's own class needs nothing on the host.
    let is_on_host = |user: &Object| {
        user.key().resource() == Api::PODS.storage
            || store.peek(&Source::of(Kind::Ingress, user).record_key()).is_some()
    };
    users.any(|user| dependencies(&user).0.contains(source) && is_on_host(&user))
}

fn wake_recorded(store: &Store, source: &Source, wake: &mut dyn FnMut(Key)) {
    let key = source.record_key();
    if store.peek(&key).is_some() {
        wake(key);
    }
}

pub fn wake_all(store: &Store, kind: Kind, namespace: &str, wake: &mut dyn FnMut(Key)) {
    for object in store.peek_all(kind.source(), namespace) {
        wake_recorded(store, &Source::of(kind, &object), wake);
    }
}

/// A hand-written endpoint may point at a pod only for as long as the pod has the address.
pub fn wake_slices(store: &Store, wake: &mut dyn FnMut(Key)) {
    wake_all(store, Kind::EndpointSlice, "", wake);
}

impl Controller for Reconciler {
    const NAME: &'static str = "host";
    const WORKERS: (usize, usize) = (64, 16);

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let (store, resource) = (&cluster.store, event.key.resource());
        match (resource, &event.old, &event.new) {
            // Pods carry their namespace's labels, and a backend may be an alias for another Service.
            ("namespaces", Some(old), Some(new)) if old.meta().labels != new.meta().labels => {
                wake_all(store, Kind::Pod, new.name(), wake)
            }
            ("services" | "ingressclasses.networking.k8s.io", ..) => wake_all(store, Kind::Ingress, "", wake),
            // Their renewal stops while the pod's phase is final.
            ("pods", Some(old), Some(new)) if is_ended(old) && !is_ended(new) => {
                wake_recorded(store, &Source::of(Kind::Tokens, new), wake)
            }
            _ => {}
        }
        barriers::changed(store, event, wake);
        self.0.import_changed(store, event, wake);
        let (Some(kind), Some(object)) = (Kind::of(resource), event.object()) else { return };
        wake_recorded(store, &Source::of(kind, object), wake);
        if kind == Kind::Pod && event.new.is_none() {
            wake_slices(store, wake);
            dns::service::wake(store, wake);
        }
        if let Some(old) =
            event.old.as_ref().filter(|_| kind == Kind::Ingress || (kind == Kind::Pod && event.new.is_none()))
        {
            dependencies(old)
                .0
                .iter()
                .chain([&Source::of(Kind::Tokens, old)])
                .for_each(|needed| wake_recorded(store, needed, wake));
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        cluster.store.list(COPIES, "").iter().for_each(|record| wake(record.key().clone()));
        barriers::wake(&cluster.store, wake);
        cluster.store.peek(&Home::key()).into_iter().for_each(|home| wake(home.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let next = self.0.reconcile(cluster, key).await;
        self.0.wake_reflection(cluster, tenant_quota_key());
        next
    }
}

impl Host {
    pub(super) fn wake(&self, cluster: &Arc<Cluster>, record: Key) {
        if let Some(reconciler) = self.reconciler.get().and_then(std::sync::Weak::upgrade) {
            reconciler.wake(cluster, record);
        }
    }

    pub(super) async fn reconcile(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        if dns::service::is_record(key) {
            return Box::pin(self.dns_service(cluster).reconcile(cluster)).await;
        } else if !self.adopt(cluster, key).await? {
            return Ok(AWAIT_DELETION);
        } else if *key == Home::key() {
            return Ok(Next::Never);
        }
        if let Some(barrier) = barriers::at(key) {
            return self.keep_barrier(cluster, &barrier, false).await;
        }
        // A write in flight holds this lock until its commit, so an intent that is seen here is unfinished for good.
        let lock = cluster.store.lock(key).await?;
        if let Some(object) = imports::object_of(key) {
            return Box::pin(self.reconcile_import(cluster, &object, lock)).await;
        }
        let Some(record) = Record::under(&lock)? else { return Ok(Next::Never) };
        let (source, home) = (&record.source, self.home(cluster)?);
        let copy = Copy { host: self, cluster, home: &home, source };
        let pinned = self.directory.pins.contains_key(&(cluster.uid, key.clone()));
        let object =
            cluster.store.get(&source.key()).filter(|object| !source.kind.is_per_uid() || object.uid() == source.uid);
        let value: Option<Value> = object.as_ref().map(|object| object.view()).transpose()?;
        let is_needed = match source.kind {
            Kind::MadeSecret => return Box::pin(copy.follow_made(lock, &record, pinned)).await,
            Kind::ConfigMap | Kind::Secret => {
                pinned || has_users(&cluster.store, source) || self.is_used_by_import(&cluster.store, source)
            }
            Kind::Tokens => pinned || object.is_some(),
            _ => value.as_ref().is_some_and(|value| copy.goes_to_host(value)),
        };
        if !is_needed {
            let next = self.remove_copy(cluster, &home, &lock, &record).await?.next();
            drop(lock);
            if let Some(ingress) = object.filter(|_| source.kind == Kind::Ingress) {
                dependencies(&ingress).0.iter().for_each(|needed| self.wake(cluster, needed.record_key()));
                mirror::reported(copy, &ingress, &serde_json::json!({"status": {"loadBalancer": {}}}), false).await?;
            }
            return Ok(next);
        }
        let (Some(object), Some(value)) = (object, value) else {
            // Its users wait for it to come, or to come back.
            if source.kind.is_on_demand()
                && let Some(live) = copy.live().await?
            {
                copy.delete(&live, None).await?;
            }
            return Ok(Next::Never);
        };
        match source.kind {
            Kind::Tokens if has_ended(&value) => Ok(Next::Never),
            Kind::Tokens => copy.issue_tokens(&lock, &value).await.map(Next::After),
            Kind::Pod if !object.meta().is_deleting() && copy.is_dormant(&record, &value).await? => {
                copy.follow_dormant_pod(lock, record.clone(), &object, &value).await
            }
            Kind::Pod => copy.follow_pod(lock, &record, &object, &value).await,
            Kind::Claim => Box::pin(copy.follow_claim(lock, &record, &object, &value)).await,
            _ => copy.follow(lock, &record, &object, &value).await.map(|()| Next::Never),
        }
    }
}

impl Copy<'_> {
    /// For any kind but pods, their tokens and claims.
    pub async fn follow(&self, lock: KeyLock, record: &Record, object: &Arc<Object>, value: &Value) -> Result<()> {
        let kind = self.source.kind;
        let mut live = self.bring_up_to_date(&lock, value).await;
        if record.due && kind == Kind::Service && live.as_ref().is_err_and(|refusal| refusal.code == 422) {
            // The addresses that it had have been given to others.
            let mut service = value.clone();
            arrival::unplace_service(&mut service);
            live = self.bring_up_to_date(&lock, &service).await;
        }
        // Mirroring writes the tenant's object, whose lock comes before this one.
        drop(lock);
        let live = match live {
            Ok(Some(live)) => live,
            Ok(None) => return Ok(()),
            Err(status) => return self.withdraw(object, &status).await.and(Err(status)),
        };
        mirror::reported(*self, object, &live, record.due).await?;
        self.report_withheld(object, value, &live).await?;
        if record.due {
            let lock = self.cluster.store.lock(&self.source.record_key()).await?;
            if let Some(record) = Record::under(&lock)? {
                self.amend(&lock, &Record { due: false, ..record }).await?;
            }
        }
        Ok(())
    }

    /// Makes the host object a translation of the tenant's, and returns it.
    pub async fn bring_up_to_date(&self, lock: &KeyLock, object: &Value) -> Result<Option<Value>> {
        if self.source.kind == Kind::NetworkPolicy {
            self.await_surroundings().await?;
        }
        let mut wanted = match self.translate(object) {
            Ok(Some(wanted)) => wanted,
            Ok(None) => return Ok(None),
            Err(no_longer_allowed) => {
                // A hand-written endpoint's pod has gone, and its address may be given to someone else's.
                if self.source.kind == Kind::EndpointSlice
                    && self.host.cache(Api::PODS)?.is_current().await
                    && let Some(live) = self.live().await?
                {
                    self.delete(&live, None).await?;
                }
                return Err(no_longer_allowed);
            }
        };
        self.guard_withheld(object, &mut wanted).await?;
        let (live, _) = self.put(lock, &wanted, false).await?;
        if Record::under(lock)?.is_some_and(|record| record.unsettled_since.is_some()) {
            self.settle(lock).await?;
        }
        Ok(Some(live))
    }

    /// A pod is not made again unasked: if it is not on the host, it has ended.
    async fn follow_pod(&self, lock: KeyLock, record: &Record, object: &Object, pod: &Value) -> Result<Next> {
        let next = if object.meta().is_deleting() { AWAIT_DELETION } else { Next::Never };
        let Some(live) = self.live().await? else {
            drop(lock);
            let last = self.host.cache(Api::PODS)?.last_state(self.home, &self.host_name());
            return mirror::pod_gone(*self, object, last.as_ref()).await.map(|()| next);
        };
        if let Some(reason) = rejection::reason(pod, &live).filter(|_| !object.meta().is_deleting()) {
            return self.reject(lock, record, object, &live, &reason).await.map(|()| next);
        }
        let is_ended_by_tenant = has_ended(pod) && !has_ended(&live);
        if is_ended_by_tenant && !object.meta().is_deleting() {
            if let Some(rest) = mirror::respite(object) {
                return Ok(Next::After(rest));
            }
            // The phase itself is not sent, or the host would stop counting containers that are still running.
            self.amend(&lock, &Record { due: true, ..record.clone() }).await?;
            self.delete(&live, None).await?;
            drop(lock);
            return mirror::pod_ended(*self, object).await.map(|()| AWAIT_DELETION);
        }
        let sent = match defaults::get(pod, "metadata.deletionGracePeriodSeconds").and_then(Value::as_i64) {
            Some(grace) => self.delete(&live, Some(grace)).await,
            None => match self.update_pod(pod, live.clone(), false).await {
                Ok(updated) => self.restore_images(&lock, record, pod, updated).await,
                Err(status) => Err(status),
            },
        };
        drop(lock);
        if !is_ended_by_tenant {
            mirror::pod(*self, object, &live).await?;
        }
        sent.map(|()| next)
    }
}
