//! Publishes a tenant's quota and usage as a ResourceQuota in its `kube-system`.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::controllers::Next;
use crate::host::config::HostConfig;
use crate::host::informer::set::Informers;
use crate::host::isolation::quota;
use crate::host::origin::{is_from_host, mirror_client};
use crate::quota::{FROM_HOST_LABEL, tenant_quota_key};
use crate::status::{Optional, Result};
use crate::unstructured;

/// Counting goes through all of the tenant's objects on the host, so a burst of changes is counted once in this time.
const INTERVAL: Duration = Duration::from_secs(1);
const DESCRIPTION: &str = "What all namespaces of this cluster together may use of the shared host.";

/// When the usage was last counted. It is memoized on the ResourceQuota.
#[derive(Default)]
struct Counted(Mutex<Option<Instant>>);

pub async fn publish(config: &HostConfig, informers: &Informers, cluster: &Arc<Cluster>) -> Result<Next> {
    let (key, client) = (tenant_quota_key(), mirror_client(cluster));
    let published = cluster.store.get(&key);
    // The tenant's own object keeps its name.
    if published.as_ref().is_some_and(|own| !is_from_host(own)) {
        return Ok(Next::Never);
    }
    let counted = published.as_ref().and_then(|published| *published.memo(|_| Counted::default()).0.lock());
    if let Some(rest) = counted.and_then(|counted| INTERVAL.checked_sub(counted.elapsed())) {
        return Ok(Next::After(rest));
    }
    let hard = config.isolation_of(cluster).whole_quota();
    let used = quota::used(informers, cluster, &config.namespace_of(cluster)?, &hard).await?;
    let fill = |quota: &mut Value| {
        unstructured::put(quota, "spec", json!({"hard": hard}));
        unstructured::put(quota, "status", json!({"hard": hard, "used": used}));
        Ok(())
    };
    let written = match published {
        Some(published) => client.update(&published, "", fill).await.optional()?.flatten(),
        None => {
            let mut quota = json!({"metadata": {
                "name": key.name(), "namespace": key.namespace(),
                "labels": {FROM_HOST_LABEL: "true"}, "annotations": {"kubernetes.io/description": DESCRIPTION},
            }});
            fill(&mut quota)?;
            Some(client.create(key.resource(), quota).await?)
        }
    };
    written.iter().for_each(|written| *written.memo(|_| Counted::default()).0.lock() = Some(Instant::now()));
    Ok(Next::Never)
}
