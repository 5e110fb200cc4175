//! The write-through: a pod-facing create or update reaches the host inside the tenant's request.
//!
//! Locks are taken in one order: the tenant's object, then the records of host objects, never more than one of those at
//! a time but for the object's own, which is kept until the commit. Deletions are not sent from here: they commit
//! first, and the reconciler follows.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::admission::{self, WriteTarget};
use super::strategy::{self, PendingWrite};
use super::{Syncer, reconciler};
use crate::cluster::{Cluster, Staged};
use crate::host::client::CALL_TIME;
use crate::host::kind::{Api, Kind};
use crate::host::record::Source;
use crate::host::view::meta;
use crate::host::{imports, translate};
use crate::kinds::Subresource;
use crate::kinds::service::Service;
use crate::schema::field::Report;
use crate::status::{Result, Status, Subject};
use crate::store::Key;

/// The most that is kept back from a request's deadline, so that its answer is our 503 and not the gateway's 504.
const MARGIN: Duration = Duration::from_secs(1);

pub async fn write(sync: &Syncer, cluster: &Arc<Cluster>, staged: &mut Staged) -> Result<()> {
    if !imports::admit(&sync.objects.config.settings.imports, cluster, staged)? {
        return Ok(());
    }
    let now = Instant::now();
    let left = staged.deadline.map_or(CALL_TIME, |deadline| deadline.saturating_duration_since(now));
    let deadline = now + (left - MARGIN.min(left / 5)).min(CALL_TIME);
    let mut touched = Vec::new();
    // Stopping anywhere is safe: whatever may have reached the host has an intent.
    let sending = async {
        match admission::check(sync, cluster, staged).await? {
            WriteTarget::Tenant => Ok(()),
            WriteTarget::Host => send(sync, cluster, staged, &mut touched).await,
        }
    };
    let result = tokio::time::timeout_at(deadline, sending).await;
    let result =
        result.unwrap_or_else(|_| Err(Status::unavailable("the host cluster did not answer in time").retry_after(1)));
    if staged.old.is_none() && result.as_ref().is_err_and(|status| status.code < 500) {
        staged.guards.clear();
        for source in touched {
            // Best effort: the reconciler removes any host object that is left.
            let _ = tokio::time::timeout_at(deadline, reconciler::reconcile(sync, cluster, &source.record_key())).await;
        }
    }
    result
}

/// `touched` gets every host object that the write may have made.
async fn send(sync: &Syncer, cluster: &Arc<Cluster>, staged: &mut Staged, touched: &mut Vec<Source>) -> Result<()> {
    let Staged { lock, old, new: Some(new), subresource, dry_run, also, guards, warnings, .. } = staged else {
        return Ok(());
    };
    let (key, config) = (lock.key(), &sync.objects.config);
    let imported = || Some(Kind::Imported(config.settings.imports.find(key.resource())?.api));
    let Some(kind) = Kind::of(key.resource()).or_else(imported) else {
        return check_endpoints(sync, cluster, key, new);
    };
    let (source, strategy) = (Source::new(kind, key.namespace(), key.name(), meta(new).uid()), strategy::of(kind));
    let has_record = cluster.store.peek(&source.record_key()).is_some();
    if !has_record && kind.is_on_demand() {
        return Ok(());
    }
    let (old, is_status) = (old.as_ref().map(|old| old.view()).transpose()?, *subresource == Some(Subresource::Status));
    let write = PendingWrite { old, new, is_status, has_record, dry_run: *dry_run, warnings, also, guards, touched };
    if !strategy.sends(&source, &write)? {
        return Ok(());
    }
    let host_namespace = config.namespace_of(cluster)?;
    strategy.write(sync, sync.objects.get(cluster, &host_namespace, &source), write).await
}

fn check_endpoints(sync: &Syncer, cluster: &Cluster, key: &Key, endpoints: &Value) -> Result<()> {
    let service = cluster.store.peek(&Key::new(Api::SERVICES.storage, key.namespace(), key.name()));
    let service = service.map(|service| service.view::<Service>()).transpose()?;
    if meta(endpoints).is_deleting() || service.is_some_and(|service| service.spec.selector.is_some()) {
        return Ok(());
    }
    let mut report = Report::default();
    let context = sync.objects.translator.context(cluster, "", key.namespace())?;
    translate::network::check_endpoints(&context, endpoints, &mut report);
    match report.errors.as_slice() {
        [] => Ok(()),
        errors => Err(Status::invalid(Subject { group: "", kind: "Endpoints", name: key.name() }, errors)),
    }
}
