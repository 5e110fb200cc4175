//! Shows on a Tenant whether its imports work, and refuses those that cannot.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::hosts::is_on;
use super::kind::{GROUP, TENANTS};
use crate::api::{Client, Cluster, Origin};
use crate::host::Host;
use crate::kinds::{conditions, defaults};
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status, Subject};

const IMPORTS_READY: &str = "ImportsReady";
/// Between two looks at all Tenants, of which many may be written in a row.
const PAUSE: Duration = Duration::from_secs(1);

fn imports(tenant: &Value) -> Vec<&str> {
    tenant["spec"]["imports"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Only what is added is judged, so that a Tenant can still be written after the config has changed.
pub fn check(host: Option<&Host>, old: Option<&Value>, new: &Value) -> Result<()> {
    let (before, importable) = (old.map(imports).unwrap_or_default(), host.map(Host::importable).unwrap_or_default());
    let mut report = Report::default();
    for (at, name) in imports(new).into_iter().enumerate() {
        if !before.contains(&name) && !importable.contains(&name) {
            let why = match host {
                Some(_) => format!("the server's host.imports declares only [{}]", importable.join(", ")),
                None => "the server has no host to import from".to_owned(),
            };
            report.invalid(&Path::new("spec.imports").index(at), name, why);
        }
    }
    let subject = Subject { group: GROUP, kind: "Tenant", name: defaults::text(new, "metadata.name") };
    if report.errors.is_empty() { Ok(()) } else { Err(Status::invalid(subject, &report.errors)) }
}

pub fn note(tenant: &mut Value, host: &Host) {
    let imports = imports(tenant);
    if imports.is_empty() {
        return defaults::retain(tenant, "status.conditions", |condition| condition["type"] != IMPORTS_READY);
    }
    let Some(problems) = host.import_problems(&imports) else { return };
    let (status, reason) = if problems.is_empty() { ("True", "Imported") } else { ("False", "ImportUnavailable") };
    let condition = json!({"type": IMPORTS_READY, "status": status, "reason": reason, "message": problems.join("; ")});
    conditions::set(tenant, condition, Timestamp::now());
}

/// Each write of a Tenant notes the condition too. One that crosses with news of the host is caught by its own event.
pub async fn follow(management: Arc<Cluster>, host: Arc<Host>) {
    struct HasImports(bool);
    let client = Client::new(&management, "lodger", Origin::Tenant);
    let (mut news, mut writes) = (host.import_news(), management.store.subscribe(TENANTS));
    loop {
        for tenant in management.store.list(TENANTS, "") {
            let has_imports = tenant.memo(|own| HasImports(own.view().is_ok_and(|own| !imports(&own).is_empty())));
            let Some(before) =
                (has_imports.0 && is_on(&tenant, &host.name)).then(|| tenant.view::<Value>().ok()).flatten()
            else {
                continue;
            };
            let write = |tenant: &mut Value| {
                note(tenant, &host);
                Ok(())
            };
            let mut after = before.clone();
            note(&mut after, &host);
            if after != before
                && let Err(status) = client.update(&tenant, "status", write).await
            {
                tracing::debug!(tenant = tenant.name(), "cannot note the state of its imports: {status}");
            }
        }
        if host.importable().is_empty() {
            return;
        }
        tokio::time::sleep(PAUSE).await;
        tokio::select! {
            Ok(()) = news.changed() => {}
            Ok(()) = writes.changed() => {}
            else => return,
        }
    }
}
