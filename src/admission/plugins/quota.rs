//! Charges writes to ResourceQuotas. A write and the usage that it adds are one commit, so a quota is never overdrawn,
//! nor charged for a write that failed.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::storage::CLAIMS;
use crate::cluster::{AdmissionPlugin, Attributes};
use crate::quota::{Quota, QuotaUsage, is_measured};
use crate::status::Result;
use crate::store::{Change, KeyLock, Object, Store};
use crate::unstructured;

/// What a write adds to its commit, and the locks that must last until that is over.
#[derive(Default)]
pub struct QuotaReservation {
    pub changes: Vec<Change>,
    pub locks: Vec<KeyLock>,
}

/// Charges a write to the quotas of its namespace. The caller holds the object's lock; those of the quotas are taken
/// after it and in key order, so no two writes wait for each other.
pub async fn reserve(
    store: &Arc<Store>,
    attributes: &Attributes<'_>,
    object: &Value,
    old: Option<&Object>,
) -> Result<QuotaReservation> {
    let (resource, namespace) = (attributes.key.resource(), attributes.key.namespace());
    let mut reservation = QuotaReservation::default();
    let can_grow = match (resource, attributes.subresource) {
        _ if !attributes.plugins.has(AdmissionPlugin::ResourceQuota) => false,
        (_, "") => old.is_none() || is_measured(resource),
        ("pods", "resize") | (CLAIMS, "status") => true,
        _ => false,
    };
    let mut quotas = if can_grow && !namespace.is_empty() { Quota::on(store, namespace, resource) } else { Vec::new() };
    quotas.retain(|quota| Quota::of(quota).limits(resource).next().is_some());
    if quotas.is_empty() {
        return Ok(reservation);
    }
    let (usage, before) = (QuotaUsage::of(resource, object)?, old.map(QuotaUsage::stored));
    if before.as_ref().is_some_and(|before| before.counts_like(&usage)) {
        return Ok(reservation);
    }
    for quota in quotas.iter().filter(|quota| Quota::of(quota).covers(&usage)) {
        let lock = store.lock(quota.key()).await?;
        let Some(quota) = lock.current() else { continue };
        // A status write is charged but never refused, as it only reports what has already happened.
        let enforced = attributes.subresource != "status";
        let charged = Quota::of(&quota).charge(resource, &usage, before.as_deref(), enforced, Timestamp::now());
        let used = charged.map_err(|why| attributes.forbidden(Some(object), why))?;
        if let Some(used) = used.filter(|_| !attributes.dry_run) {
            let mut quota: Value = quota.view()?;
            unstructured::put(&mut quota, "status.used", json!(used));
            reservation.changes.push(Change::put(&lock, &quota)?);
            reservation.locks.push(lock);
        }
    }
    Ok(reservation)
}
