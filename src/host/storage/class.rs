//! Whether the host has a storage class. A claim of a class that it lacks would bind to any volume that the operator has
//! made by hand under that name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::host::kind::Api;
use crate::host::{Host, names};
use crate::kinds::defaults;
use crate::status::{Result, Status};

const VERDICT_TIME: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long what a probe has found is trusted.
const PRESENT_TIME: Duration = Duration::from_secs(300);
const ABSENT_TIME: Duration = Duration::from_secs(5);

/// What probes have found, and until when, by class. Each entry is locked while its probe runs.
#[derive(Default)]
pub struct Probes(Mutex<HashMap<String, Arc<Finding>>>);

type Finding = tokio::sync::Mutex<Option<(bool, Instant)>>;

impl Probes {
    fn of(&self, class: &str) -> Arc<Finding> {
        let mut all = self.0.lock();
        let is_fresh =
            |own: &Finding| own.try_lock().is_ok_and(|own| own.is_some_and(|(_, until)| until > Instant::now()));
        all.retain(|_, own| Arc::strong_count(own) > 1 || is_fresh(own));
        all.entry(class.to_owned()).or_default().clone()
    }
}

/// `claim` is the copy that would have the class.
pub async fn exists(host: &Host, class: &str, claim: &Value) -> Result<bool> {
    match host.client.get(&Api::STORAGE_CLASSES.path("", class)).await {
        Err(error) if error.code() == Some(403) => {}
        answer => return Ok(answer?.is_some()),
    }
    let finding = host.storage.probes.of(class);
    let mut finding = finding.lock().await;
    if let Some((exists, _)) = finding.filter(|(_, until)| *until > Instant::now()) {
        return Ok(exists);
    }
    let exists = probe(host, class, claim).await.map_err(|status| {
        Status::unavailable(format_args!(
            "Lodger cannot tell whether the host has the storage class {class:?} ({status}); the operator can name it in \
             isolation.storageClasses"
        ))
    })?;
    *finding = Some((exists, Instant::now() + if exists { PRESENT_TIME } else { ABSENT_TIME }));
    Ok(exists)
}

/// A Role cannot read classes, but the host's volume controller says in an Event whether it finds a claim's. So it is given
/// a claim that no volume matches and no provisioner takes.
async fn probe(host: &Host, class: &str, claim: &Value) -> Result<bool> {
    let name =
        format!("lodger-probe-{}", names::hash(&[&host.installation.to_string(), &host.gateway.to_string(), class]));
    let (porch, namespace) = (host.porch(), host.porch().namespace());
    let spec = json!({
        "storageClassName": class, "accessModes": claim["spec"]["accessModes"], "resources": claim["spec"]["resources"],
        "selector": {"matchLabels": {"lodger.dev/probe": name}},
        "dataSourceRef": {"apiGroup": "lodger.dev", "kind": "Probe", "name": name},
    });
    let metadata = json!({"name": name, "labels": {"lodger.dev/gateway": "probe"}});
    let path = Api::CLAIMS.path(namespace, &name);
    let made = match host.client.get(&path).await? {
        // An earlier probe was cut short, or is still being deleted.
        Some(earlier) => earlier,
        None => porch.create(Api::CLAIMS, &json!({"metadata": metadata, "spec": spec})).await?,
    };
    let verdict = tokio::time::timeout(VERDICT_TIME, verdict_on(host, class, &made)).await;
    host.client.delete(&path, defaults::text(&made, "metadata.uid"), None).await?;
    verdict.map_err(|_| Status::unavailable("its volume controller is silent"))?
}

async fn verdict_on(host: &Host, class: &str, probe: &Value) -> Result<bool> {
    let (events, name) = (host.cache(Api::EVENTS)?, defaults::text(probe, "metadata.name"));
    let is_verdict = |event: &Value| {
        event["involvedObject"]["uid"] == probe["metadata"]["uid"]
            && event["source"]["component"] == "persistentvolume-controller"
    };
    loop {
        let places = events.places().into_iter().filter(|(_, own)| own.starts_with(name));
        if let Some(event) = places.filter_map(|(namespace, name)| events.get(&namespace, &name)).find(is_verdict) {
            return Ok(!defaults::text(&event, "message").contains(&format!("{class:?} not found")));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
