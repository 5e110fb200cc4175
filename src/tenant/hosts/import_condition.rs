//! Validates a Tenant's `spec.imports`, and keeps its ImportsReady condition.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Client, Origin};
use crate::cluster::Cluster;
use crate::host::Host;
use crate::kinds::conditions;
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status, Subject};
use crate::tenant::object::{GROUP, TENANTS, TenantView, is_on};
use crate::unstructured;

const IMPORTS_READY: &str = "ImportsReady";
/// The pause between two passes over all Tenants, of which many may be written in a row.
const PAUSE: Duration = Duration::from_secs(1);

fn imports(tenant: &Value) -> Vec<String> {
    TenantView::deserialize(tenant).ok().and_then(|tenant| tenant.spec.imports).unwrap_or_default()
}

/// Only added imports are checked, so that a Tenant can still be written after the config has changed.
pub fn check(host: Option<&Host>, old: Option<&TenantView>, new: &TenantView) -> Result<()> {
    let (before, importable) = (
        old.map(TenantView::imports).unwrap_or_default(),
        host.map(|host| host.imports.importable()).unwrap_or_default(),
    );
    let mut report = Report::default();
    for (at, name) in new.imports().into_iter().enumerate() {
        if !before.contains(&name) && !importable.contains(&name) {
            let why = match host {
                Some(_) => format!("the server's host.imports declares only [{}]", importable.join(", ")),
                None => "the server has no host to import from".to_owned(),
            };
            report.invalid(&Path::new("spec.imports").index(at), name, why);
        }
    }
    let subject = Subject { group: GROUP, kind: "Tenant", name: new.metadata.name.as_deref().unwrap_or_default() };
    if report.errors.is_empty() { Ok(()) } else { Err(Status::invalid(subject, &report.errors)) }
}

pub fn set(tenant: &mut Value, host: &Host) {
    let imports = imports(tenant);
    if imports.is_empty() {
        return unstructured::retain(tenant, "status.conditions", |condition| condition["type"] != IMPORTS_READY);
    }
    let imports: Vec<_> = imports.iter().map(String::as_str).collect();
    let Some(problems) = host.imports.import_problems(&imports) else { return };
    let (status, reason) = if problems.is_empty() { ("True", "Imported") } else { ("False", "ImportUnavailable") };
    let condition = json!({"type": IMPORTS_READY, "status": status, "reason": reason, "message": problems.join("; ")});
    conditions::set(tenant, condition, Timestamp::now());
}

/// Updates the condition of all Tenants of a host. Each write of a Tenant sets it too, and a write that races with a
/// change on the host triggers another pass.
pub async fn run(management: Arc<Cluster>, host: Arc<Host>) {
    struct HasImports(bool);
    let client = Client::new(&management, "lodger", Origin::Tenant);
    let (mut imports_changed, mut writes) = (host.imports.subscribe(), management.store.subscribe(TENANTS));
    loop {
        for tenant in management.store.list(TENANTS, "") {
            let has_imports = tenant.memo(|own| HasImports(own.view().is_ok_and(|own| !imports(&own).is_empty())));
            let Some(before) =
                (has_imports.0 && is_on(&tenant, &host.config.name)).then(|| tenant.view::<Value>().ok()).flatten()
            else {
                continue;
            };
            let write = |tenant: &mut Value| {
                set(tenant, &host);
                Ok(())
            };
            let mut after = before.clone();
            set(&mut after, &host);
            if after != before
                && let Err(status) = client.update(&tenant, "status", write).await
            {
                tracing::debug!(tenant = tenant.name(), "cannot note the state of its imports: {status}");
            }
        }
        if host.imports.importable().is_empty() {
            return;
        }
        tokio::time::sleep(PAUSE).await;
        tokio::select! {
            Ok(()) = imports_changed.changed() => {}
            Ok(()) = writes.changed() => {}
            else => return,
        }
    }
}
