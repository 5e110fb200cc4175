//! The HostReady condition of a Tenant, which reports a fault of its host.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{Client, Origin};
use crate::cluster::Cluster;
use crate::host::Host;
use crate::kinds::conditions;
use crate::store::Object;
use crate::tenant::object::{TENANTS, is_on};

const HOST_READY: &str = "HostReady";
const WRITES_AT_ONCE: usize = 64;
const PAUSE: Duration = Duration::from_secs(10);

/// Sets the condition. A Tenant whose host has never been unhealthy has none, so that a start does not write to every
/// Tenant.
pub fn set(tenant: &mut Value, host: &Host) {
    let health = host.health.subscribe().borrow().clone();
    let condition = match health.unfitness() {
        Some(trouble) => json!({"type": HOST_READY, "status": "False", "reason": "HostUnfit", "message": trouble}),
        None if conditions::find(tenant, HOST_READY).is_none() || health.rights.is_none() => return,
        None => json!({"type": HOST_READY, "status": "True", "reason": "HostFit", "message": ""}),
    };
    conditions::set(tenant, condition, Timestamp::now());
}

/// Updates all Tenants of a host whenever its health changes. A round misses a Tenant that is being written just then,
/// so a second round always follows.
pub async fn run(management: Arc<Cluster>, host: Arc<Host>) {
    let (client, mut health) = (Client::new(&management, "lodger", Origin::Tenant), host.health.subscribe());
    let mut is_last_round = false;
    loop {
        let is_fit = health.borrow_and_update().unfitness().is_none();
        let (client, host) = (&client, &*host);
        let update = |tenant: Arc<Object>| async move {
            let write = |tenant: &mut Value| {
                set(tenant, host);
                Ok(())
            };
            if is_on(&tenant, &host.config.name)
                && is_outdated(&tenant, host)
                && let Err(status) = client.update(&tenant, "status", write).await
            {
                tracing::debug!(tenant = tenant.name(), "cannot note the host's condition: {status}");
            }
        };
        futures::stream::iter(management.store.list(TENANTS, "")).for_each_concurrent(WRITES_AT_ONCE, update).await;
        is_last_round = tokio::select! {
            Ok(()) = health.changed() => false,
            () = tokio::time::sleep(PAUSE), if !is_last_round => is_fit,
            else => return,
        };
    }
}

fn is_outdated(tenant: &Object, host: &Host) -> bool {
    tenant.view::<Value>().is_ok_and(|before| {
        let mut after = before.clone();
        set(&mut after, host);
        after != before
    })
}
