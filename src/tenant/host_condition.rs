//! Shows on each Tenant what is wrong with its host, while anything is.

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::hosts::is_on;
use super::kind::TENANTS;
use crate::api::{Client, Cluster, Origin};
use crate::host::Host;
use crate::kinds::conditions;

const HOST_READY: &str = "HostReady";
const WRITES_AT_ONCE: usize = 64;

/// A Tenant whose host has never been in trouble has no such condition, so that a start does not write to them all.
pub fn note(tenant: &mut Value, host: &Host) {
    let health = host.health().borrow().clone();
    let condition = match health.unfitness() {
        Some(trouble) => json!({"type": HOST_READY, "status": "False", "reason": "HostUnfit", "message": trouble}),
        None if conditions::find(tenant, HOST_READY).is_none() || health.rights.is_none() => return,
        None => json!({"type": HOST_READY, "status": "True", "reason": "HostFit", "message": ""}),
    };
    conditions::set(tenant, condition, Timestamp::now());
}

pub async fn follow(management: Arc<Cluster>, host: Arc<Host>) {
    let (client, mut health) = (Client::new(&management, "lodger", Origin::Tenant), host.health());
    loop {
        let is_unfit = health.borrow_and_update().unfitness().is_some();
        let tenants = futures::stream::iter(management.store.list(TENANTS, ""));
        let update = |tenant: Arc<crate::store::Object>| {
            let (client, host) = (&client, &host);
            async move {
                let has_condition =
                    || tenant.view().is_ok_and(|tenant| conditions::find(&tenant, HOST_READY).is_some());
                let write = |tenant: &mut Value| {
                    note(tenant, host);
                    Ok(())
                };
                if is_on(&tenant, &host.name)
                    && (is_unfit || has_condition())
                    && let Err(status) = client.update(&tenant, "status", write).await
                {
                    tracing::debug!(tenant = tenant.name(), "cannot note the host's condition: {status}");
                }
            }
        };
        tenants.for_each_concurrent(WRITES_AT_ONCE, update).await;
        if health.changed().await.is_err() {
            return;
        }
    }
}
