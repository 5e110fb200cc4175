//! Maintains the `Available` condition of APIServices, which decides how discovery lists them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Controller, Next};
use crate::api::aggregation::{self, Availability};
use crate::api::{Client, Origin};
use crate::cluster::Cluster;
use crate::cluster::api_services::{API_SERVICES, AggregatedApis};
use crate::cluster::client_config::ENDPOINT_SLICES;
use crate::kinds::conditions;
use crate::kinds::networking::SERVICE_NAME_LABEL;
use crate::status::{Optional, Result};
use crate::store::{Event, Key};

const WHILE_AVAILABLE: Duration = Duration::from_secs(30);
const WHILE_FAILING: Duration = Duration::from_secs(5);

pub struct ApiServiceController;

impl Controller for ApiServiceController {
    const NAME: &'static str = "api-services";
    /// There are many workers, because an API server that hangs blocks one for seconds.
    const WORKERS: (usize, usize) = (512, 8);

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let service = match event.key.resource() {
            API_SERVICES => return wake_for_spec(event, wake),
            "services" => Some(event.key.name()),
            ENDPOINT_SLICES => event.object().and_then(|slice| slice.meta().labels.get(SERVICE_NAME_LABEL)),
            _ => return,
        };
        for remote in &AggregatedApis::of(cluster).0 {
            if remote.service().is_some_and(|own| own.namespace == event.key.namespace() && Some(&*own.name) == service)
            {
                wake(Key::new(API_SERVICES, "", &remote.name()));
            }
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        AggregatedApis::of(cluster).0.iter().for_each(|remote| wake(Key::new(API_SERVICES, "", &remote.name())));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let object = cluster.store.get(key);
        let (version, group) = key.name().split_once('.').unwrap_or_default();
        let (found, next) = if let Some(remote) = AggregatedApis::of(cluster).find(group, version) {
            let found = aggregation::probe(cluster, &remote).await;
            let wait = if found.is_available { WHILE_AVAILABLE } else { WHILE_FAILING };
            (found, Next::After(wait))
        } else {
            aggregation::forget(cluster, key.name());
            let message = "Local APIServices are always available".to_owned();
            (Availability { is_available: true, reason: "Local", message }, Next::Never)
        };
        let Some(object) = object else { return Ok(next) };
        let status = if found.is_available { "True" } else { "False" };
        let condition =
            json!({"type": "Available", "status": status, "reason": found.reason, "message": found.message});
        let mut wanted: Value = object.view()?;
        let before = wanted.clone();
        conditions::set(&mut wanted, condition.clone(), Timestamp::now());
        if wanted != before {
            let report = |api: &mut Value| {
                conditions::set(api, condition.clone(), Timestamp::now());
                Ok(())
            };
            Client::new(cluster, "kube-apiserver", Origin::Tenant)
                .update(&object, "status", report)
                .await
                .optional()?;
        }
        Ok(next)
    }
}

/// Ignores status changes. Otherwise a server whose error differs each time would be probed without pause.
fn wake_for_spec(event: &Event, wake: &mut dyn FnMut(Key)) {
    let spec = |object: &Option<Arc<crate::store::Object>>| Some(object.as_ref()?.view::<Value>().ok()?["spec"].take());
    if spec(&event.old) != spec(&event.new) {
        wake(event.key.clone());
    }
}
