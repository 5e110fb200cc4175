//! The write-through: a pod-facing create or update reaches the host inside the tenant's request.
//!
//! Locks are taken in one order: the tenant's object, then the records of copies, never more than one of those at a
//! time but for the object's own, which is kept until the commit. Deletions are not sent from here: they commit first,
//! and the reconciler follows.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::Host;
use super::admission::{self, Destination, status};
use super::client::CALL_TIME;
use super::copies::{Copy, is_deleting};
use super::images::Rewrites;
use super::kind::{Api, Kind};
use super::record::{Record, Source};
use super::storage::claim::Outcome;
use super::translate::{self, pod};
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
        let sending = async {
            match admission::check(self, cluster, staged).await? {
                Destination::Tenant => Ok(()),
                Destination::Host => self.send(cluster, staged, &mut made).await,
            }
        };
        let result = tokio::time::timeout_at(deadline, sending).await;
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
        let Staged { lock, old, new: Some(new), subresource, dry_run, also, held, warnings, .. } = staged else {
            return Ok(());
        };
        let (key, dry_run) = (lock.key(), *dry_run);
        let imported = || Some(Kind::Imported(self.settings.imports.find(key.resource())?.api));
        let Some(kind) = Kind::of(key.resource()).or_else(imported) else {
            return self.check_endpoints(cluster, key, new);
        };
        let source = Source::new(kind, key.namespace(), key.name(), defaults::text(new, "metadata.uid"));
        let has_record = cluster.store.peek(&source.record_key()).is_some();
        // A pod is created on the host with the tenant's or never: one that is missing there has ended.
        let stays_local = !has_record && (kind.is_on_demand() || (kind == Kind::Pod && old.is_some()));
        let old = old
            .as_ref()
            .filter(|_| !(stays_local && kind.is_on_demand()))
            .map(|old| old.view::<Value>())
            .transpose()?;
        let is_status = *subresource == Some(Subresource::Status);
        if stays_local {
            return old
                .filter(|_| kind == Kind::Pod && is_status)
                .map_or(Ok(()), |old| status::check_pod_off_host(&source, &old, new));
        }
        let home = self.home(cluster)?;
        let copy = Copy { host: self, cluster, home: &home, source: &source };
        if !copy.goes_to_host(new) {
            return Ok(());
        }
        if let Some(old) = old.as_ref().filter(|_| is_status && kind != Kind::Pod) {
            status::check(copy, old, new).await?;
        }
        let is_same =
            |field: &str| old.as_ref().is_some_and(|old| defaults::get(old, field) == defaults::get(new, field));
        let keeps_content = || {
            ["metadata.labels", "metadata.annotations", "spec"]
                .into_iter()
                .chain(kind.owned().iter().copied())
                .all(is_same)
        };
        // Deleting an object, and taking its finalizers off, work while the host is down.
        let is_final = is_deleting(new) && (matches!(kind, Kind::Pod | Kind::Imported(_)) || keeps_content());
        if is_final || (is_status && kind != Kind::Pod && keeps_content()) {
            return Ok(());
        }
        copy.check_annotations(new, old.as_ref().filter(|_| has_record))?;
        match kind {
            Kind::Pod if !is_same("metadata.generation") => pod::check_security(&copy.context()?, new)?,
            Kind::Claim => copy.check_volume_name(new, old.as_ref())?,
            Kind::NetworkPolicy => copy.await_surroundings().await?,
            _ => {}
        }
        let is_new_pod = kind == Kind::Pod && old.is_none();
        // The host is only asked whether it would take such a pod.
        let is_deferred = is_new_pod && !dry_run && cluster.settings.load().asleep;
        let dry_run = dry_run || is_deferred;
        if is_new_pod && !dry_run {
            self.dns_service(cluster).provide(cluster).await?;
        }
        let mut wanted = if kind == Kind::Pod && !is_new_pod { None } else { copy.translate(new)? };
        if let Some(wanted) = wanted.as_mut() {
            copy.guard_withheld(new, wanted).await?;
            if is_new_pod {
                warnings.add(pod::warnings(new, wanted));
            }
            if is_new_pod && is_controlled(new) {
                self.mark_as_controlled(cluster, &home, wanted).await?;
            }
        }
        if !dry_run && (!is_status || kind != Kind::Pod) {
            if !has_record {
                copy.raise_barriers().await?;
            }
            let tokens = tokens_of(&source, new).filter(|_| is_new_pod);
            let needed: Vec<_> = copy.dependencies(new).into_iter().chain(tokens).collect();
            held.extend(needed.iter().map(|needed| Box::new(Pin::new(self, cluster, needed)) as _));
            made.extend(needed.iter().cloned());
            let supplies = needed.iter().map(|needed| supply(Copy { source: needed, ..copy }, new));
            futures::future::join_all(supplies).await.into_iter().collect::<Result<()>>()?;
        }
        let record = cluster.store.lock(&source.record_key()).await?;
        made.push(source.clone());
        held.push(Box::new((record.clone(), Pin::new(self, cluster, &source))));
        let (live, created) = match (wanted, &old) {
            (Some(wanted), _) if kind == Kind::Claim => match Box::pin(copy.put_claim(&record, new, wanted, dry_run))
                .await?
            {
                Outcome::OnHost(live, created) => (live, created),
                Outcome::Lost(why) if !is_same("spec") => return Err(copy.forbidden(format_args!("it is lost: {why}"))),
                Outcome::Waiting(why) | Outcome::Lost(why) => {
                    warnings.add([format!("the claim is not bound: {why}")]);
                    return if dry_run || has_record {
                        Ok(())
                    } else {
                        copy.record(&record, &Record::settled(&source)).await
                    };
                }
            },
            (Some(wanted), _) => copy.put(&record, &wanted, dry_run).await?,
            (None, old) => {
                let live = copy.live().await?;
                if let Some(old) = old.as_ref().filter(|_| is_status) {
                    status::send_pod(copy, old, new, live.as_ref(), dry_run).await?;
                }
                let Some(live) = live else { return Ok(()) };
                return copy.update_pod(new, live, dry_run).await.map(drop);
            }
        };
        kind.assigned().iter().for_each(|field| defaults::copy(new, field, &live));
        let settled = Record { images: Rewrites::between(new, &live), ..Record::settled(&source) };
        also.extend(created.then(|| Change::put_record(&record, &settled)).transpose()?);
        if is_deferred {
            copy.record(&record, &Record::due(&source)).await?;
        }
        Ok(())
    }

    fn check_endpoints(&self, cluster: &Cluster, key: &Key, endpoints: &Value) -> Result<()> {
        let service = cluster.store.peek(&Key::new(Api::SERVICES.storage, key.namespace(), key.name()));
        let service = service.map(|service| service.view::<Value>()).transpose()?;
        if is_deleting(endpoints) || service.is_some_and(|service| defaults::get(&service, "spec.selector").is_some()) {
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
