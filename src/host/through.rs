//! The write-through: a pod-facing create or update reaches the host inside the tenant's request.
//!
//! Locks are taken in one order: the tenant's object, then the records of copies, never more than one of those at a
//! time but for the object's own, which is kept until the commit. Deletions are not sent from here: they commit first,
//! and the reconciler follows.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::client::CALL_TIME;
use super::copies::{Copy, is_deleting};
use super::images::Rewrites;
use super::kind::{Api, Kind};
use super::record::{Record, Source};
use super::translate::{self, pod};
use super::{Host, mirror};
use crate::api::{Cluster, Staged};
use crate::kinds::{Subresource, defaults};
use crate::schema::field::Report;
use crate::status::{Result, Status, Subject};
use crate::store::{Change, Key};

/// The most that is kept back from a request's deadline, so that its answer is our 503 and not the gateway's 504.
const MARGIN: Duration = Duration::from_secs(1);

/// Keeps the reconciler from sweeping a copy whose first user is not committed yet, and wakes it when the write is over,
/// however that ended.
pub struct Pin {
    host: Arc<Host>,
    cluster: Arc<Cluster>,
    key: Key,
}

impl Pin {
    fn new(host: &Arc<Host>, cluster: &Arc<Cluster>, source: &Source) -> Self {
        let key = source.record_key();
        *host.directory.pins.entry((cluster.uid, key.clone())).or_default() += 1;
        Self { host: host.clone(), cluster: cluster.clone(), key }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let last = self.host.directory.pins.remove_if_mut(&(self.cluster.uid, self.key.clone()), |_, pins| {
            *pins -= 1;
            *pins == 0
        });
        if last.is_some() {
            self.host.wake(&self.cluster, self.key.clone());
        }
    }
}

impl Host {
    pub(super) async fn write_through(self: &Arc<Self>, cluster: &Arc<Cluster>, staged: &mut Staged) -> Result<()> {
        if !self.admit_import(cluster, staged)? {
            return Ok(());
        }
        let now = Instant::now();
        let left = staged.deadline.map_or(CALL_TIME, |deadline| deadline.saturating_duration_since(now));
        let deadline = now + (left - MARGIN.min(left / 5)).min(CALL_TIME);
        let mut made = Vec::new();
        // Stopping anywhere is safe: whatever may have reached the host has an intent.
        let result = tokio::time::timeout_at(deadline, self.send(cluster, staged, &mut made)).await;
        let result = result
            .unwrap_or_else(|_| Err(Status::unavailable("the host cluster did not answer in time").retry_after(1)));
        if staged.old.is_none() && result.as_ref().is_err_and(|status| status.code < 500) {
            staged.held.clear();
            for source in made {
                // A refusal leaves nothing behind. Whatever this does not get done, the reconciler does.
                let _ = tokio::time::timeout_at(deadline, self.reconcile(cluster, &source.record_key())).await;
            }
        }
        result
    }

    /// `made` gets every copy that the write may have made.
    async fn send(self: &Arc<Self>, cluster: &Arc<Cluster>, staged: &mut Staged, made: &mut Vec<Source>) -> Result<()> {
        let Staged { lock, old, new: Some(new), subresource, dry_run, also, held, .. } = staged else { return Ok(()) };
        let (key, dry_run) = (lock.key(), *dry_run);
        if mirror::is_reflection(self, cluster, key) || is_deleting(new) {
            return Ok(());
        }
        let imported = || Some(Kind::Imported(self.settings.imports.find(key.resource())?.api));
        let Some(kind) = Kind::of(key.resource()).or_else(imported) else {
            return self.check_endpoints(cluster, key, new);
        };
        let source = Source::new(kind, key.namespace(), key.name(), defaults::text(new, "metadata.uid"));
        let has_record = cluster.store.peek(&source.record_key()).is_some();
        let stays_local = match kind {
            // A pod is created on the host with the tenant's or never: one that is missing there has ended.
            Kind::Pod => old.is_some() && !has_record,
            _ if kind.is_on_demand() => !has_record,
            _ => *subresource == Some(Subresource::Status) || !translate::goes_to_host(kind, new),
        };
        if stays_local {
            return Ok(());
        }
        let home = self.home(cluster)?;
        let copy = Copy { host: self, cluster, home: &home, source: &source };
        let context = copy.context()?;
        let generation = defaults::get(new, "metadata.generation").and_then(Value::as_i64);
        if kind == Kind::Pod && old.as_ref().is_none_or(|old| Some(old.meta().generation) != generation) {
            pod::check_security(&context, new)?;
        }
        if kind == Kind::Claim {
            translate::check_volume_name(
                &source,
                new,
                &old.as_ref().map(|old| old.view()).transpose()?.unwrap_or_default(),
            )?;
        }
        if kind == Kind::NetworkPolicy {
            copy.await_surroundings().await?;
        }
        let is_pod_update = kind == Kind::Pod && old.is_some();
        let mut wanted = if is_pod_update { None } else { copy.translate(new)? };
        if let Some(pod) = wanted.as_mut().filter(|_| kind == Kind::Pod && is_controlled(new)) {
            self.mark_as_controlled(cluster, &home, pod).await?;
        }
        // The host is only asked whether it would take such a pod.
        let is_deferred = kind == Kind::Pod && old.is_none() && !dry_run && cluster.settings.load().asleep;
        let dry_run = dry_run || is_deferred;
        if !dry_run && *subresource != Some(Subresource::Status) {
            if !has_record {
                copy.raise_barriers().await?;
            }
            let tokens = tokens_of(&source, new).filter(|_| old.is_none());
            let needed: Vec<_> = copy.dependencies(new).into_iter().chain(tokens).collect();
            held.extend(needed.iter().map(|needed| Box::new(Pin::new(self, cluster, needed)) as _));
            made.extend(needed.iter().cloned());
            let supplies = needed.iter().map(|needed| supply(Copy { source: needed, ..copy }, new));
            futures::future::join_all(supplies).await.into_iter().collect::<Result<()>>()?;
        }
        let record = cluster.store.lock(&source.record_key()).await?;
        made.push(source.clone());
        held.push(Box::new((record.clone(), Pin::new(self, cluster, &source))));
        match wanted {
            Some(wanted) => {
                let (live, created) = copy.put(&record, &wanted, dry_run).await?;
                kind.assigned().iter().for_each(|field| defaults::copy(new, field, &live));
                let settled = Record { images: Rewrites::between(new, &live), ..Record::settled(&source) };
                also.extend(created.then(|| Change::put_record(&record, &settled)).transpose()?);
                if is_deferred {
                    copy.record(&record, &Record::due(&source)).await?;
                }
            }
            None => {
                if let Some(live) = copy.live().await? {
                    copy.update_pod(new, live, dry_run).await?;
                }
            }
        }
        Ok(())
    }

    fn check_endpoints(&self, cluster: &Cluster, key: &Key, endpoints: &Value) -> Result<()> {
        let service = cluster.store.peek(&Key::new(Api::SERVICES.storage, key.namespace(), key.name()));
        let service = service.map(|service| service.view::<Value>()).transpose()?;
        if service.is_some_and(|service| defaults::get(&service, "spec.selector").is_some()) {
            return Ok(());
        }
        let mut report = Report::default();
        self.context(cluster, "", key.namespace())?.check_endpoints(endpoints, &mut report);
        match report.errors.as_slice() {
            [] => Ok(()),
            errors => Err(Status::invalid(Subject { group: "", kind: "Endpoints", name: key.name() }, errors)),
        }
    }
}

pub fn is_controlled(pod: &Value) -> bool {
    translate::values_at(pod, "metadata.ownerReferences.controller").contains(&&Value::Bool(true))
}

/// The Secret that a pod needs for its tokens, if it has any.
pub fn tokens_of(source: &Source, object: &Value) -> Option<Source> {
    (source.kind == Kind::Pod && !pod::token_wishes(object).is_empty())
        .then(|| Source { kind: Kind::Tokens, ..source.clone() })
}

/// Puts on the host something that `user`'s copy names. One that does not exist yet gets only a record, which has it
/// copied when it comes.
pub async fn supply(copy: Copy<'_>, user: &Value) -> Result<()> {
    let Copy { cluster, source, .. } = copy;
    let lock = cluster.store.lock(&source.record_key()).await?;
    if source.kind == Kind::Tokens {
        return copy.issue_tokens(&lock, user).await.map(drop);
    }
    if lock.current().is_none() {
        copy.record(&lock, &Record::settled(source)).await?;
    }
    match cluster.store.get(&source.key()).filter(|_| source.kind != Kind::MadeSecret) {
        Some(object) => copy.bring_up_to_date(&lock, &object.view()?).await.map(drop),
        None => Ok(()),
    }
}
