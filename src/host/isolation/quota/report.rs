//! Shows a tenant its quota and what it uses of that, as a ResourceQuota in its `kube-system`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Holdings, limits_on};
use crate::admission::quota::{Amounts, FROM_HOST_LABEL, resource_of, tenant_quota_key};
use crate::api::Cluster;
use crate::controllers::Next;
use crate::host::kind::Kind;
use crate::host::{Host, mirror};
use crate::kinds::defaults;
use crate::status::{Optional, Result};

/// Counting goes through all of the tenant's objects on the host, so a burst of changes is counted once in this time.
const INTERVAL: Duration = Duration::from_secs(1);
const DESCRIPTION: &str = "What all namespaces of this cluster together may use of the shared host.";

/// Kept beside the report.
#[derive(Default)]
struct Counted(Mutex<Option<Instant>>);

pub async fn publish(host: &Host, cluster: &Arc<Cluster>) -> Result<Next> {
    let (key, client) = (tenant_quota_key(), mirror::client(cluster));
    let shown = cluster.store.get(&key);
    // The tenant's own object keeps its name.
    if shown.as_ref().is_some_and(|own| !mirror::is_marked(own)) {
        return Ok(Next::Never);
    }
    let counted = shown.as_ref().and_then(|shown| *shown.memo(|_| Counted::default()).0.lock());
    if let Some(rest) = counted.and_then(|counted| INTERVAL.checked_sub(counted.elapsed())) {
        return Ok(Next::After(rest));
    }
    let (hard, home, mut used) = (host.isolation_of(cluster).whole_quota(), host.home(cluster)?, Amounts::new());
    for kind in hard.keys().filter_map(|name| Kind::of(resource_of(name)?)).collect::<BTreeSet<_>>() {
        let holdings = Holdings::read(host, cluster, &home, kind).await?;
        used.extend(holdings.total(&limits_on(hard.clone(), kind), &HashMap::new()));
    }
    let fill = |quota: &mut Value| {
        defaults::put(quota, "spec", json!({"hard": hard}));
        defaults::put(quota, "status", json!({"hard": hard, "used": used}));
        Ok(())
    };
    let written = match shown {
        Some(shown) => client.update(&shown, "", fill).await.optional()?.flatten(),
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
