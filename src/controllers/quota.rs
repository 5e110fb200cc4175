//! Recomputes the usage in each ResourceQuota's status. Admission only raises usage; only this controller lowers it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Controller, Next, system_client};
use crate::cluster::Cluster;
use crate::kinds::definition::DEFINITIONS;
use crate::quota::{Amounts, QUOTAS, Quota, QuotaUsage, is_measured, resource_of, usages_in};
use crate::status::{Optional, Result};
use crate::store::{Event, Key};
use crate::unstructured;

pub struct QuotaController;

impl Controller for QuotaController {
    const NAME: &'static str = "resource-quota";

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let (resource, namespace) = (event.key.resource(), event.key.namespace());
        match resource {
            QUOTAS => wake(event.key.clone()),
            DEFINITIONS => self.opened(cluster, wake),
            _ => {}
        }
        let is_update = event.old.is_some() && event.new.is_some();
        if namespace.is_empty() || (is_update && !is_measured(resource)) {
            return;
        }
        Quota::on(&cluster.store, namespace, resource).iter().for_each(|quota| wake(quota.key().clone()));
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        cluster.store.peek_all(QUOTAS, "").iter().for_each(|quota| wake(quota.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let Some(quota) = cluster.store.get(key) else { return Ok(Next::Never) };
        let parsed = Quota::of(&quota);
        let count = Mutex::new(Count::of(&parsed, |resource| usages(cluster, resource, key), Timestamp::now()));
        if parsed.status.hard != parsed.spec.hard || parsed.status.used != count.lock().used {
            // Usage is recounted on each attempt, since an attempt fails if admission has charged the quota meanwhile.
            let recount = |quota: &mut Value| {
                let parsed: Quota = serde::Deserialize::deserialize(&*quota)?;
                let fresh = Count::of(&parsed, |resource| usages(cluster, resource, key), Timestamp::now());
                unstructured::put(quota, "status", json!({"hard": parsed.spec.hard, "used": fresh.used}));
                *count.lock() = fresh;
                Ok(())
            };
            system_client(cluster).update(&quota, "status", recount).await.optional()?;
        }
        let wait = count.into_inner().next_lapse.map(|at| Timestamp::now().duration_until(at));
        Ok(wait.map_or(Next::Never, |wait| Next::After(wait.try_into().unwrap_or(Duration::ZERO))))
    }
}

/// Distinct usages, each with the number of objects that have it.
type Usages = Vec<(Arc<QuotaUsage>, i64)>;

/// The usages of a resource's objects in the quota's namespace, or `None` if the resource is not served.
fn usages(cluster: &Cluster, resource: &str, quota: &Key) -> Option<Usages> {
    cluster.catalog().stored(resource)?;
    usages_in(&cluster.store, resource, quota.namespace())
}

struct Count {
    used: Amounts,
    /// When the usage will next change without any write.
    next_lapse: Option<Timestamp>,
}

impl Count {
    fn of(parsed: &Quota, usages: impl Fn(&str) -> Option<Usages>, now: Timestamp) -> Self {
        let (mut covered, mut used) = (HashMap::new(), BTreeMap::new());
        for limit in parsed.spec.hard.keys() {
            let Some(resource) = resource_of(limit) else { continue };
            let objects = covered.entry(resource).or_insert_with(|| {
                usages(resource)
                    .map(|all| all.into_iter().filter(|(usage, _)| parsed.covers(usage)).collect::<Vec<_>>())
            });
            if let Some(objects) = objects {
                used.insert(
                    limit.clone(),
                    objects.iter().map(|(usage, count)| usage.amount(limit, now) * *count).sum(),
                );
            }
        }
        let lapses = covered.values().flatten().flatten().filter_map(|(usage, _)| usage.lapses);
        Self { used, next_lapse: lapses.filter(|lapse| *lapse >= now).min() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_covers_the_served_resources_within_the_scopes() {
        let pod = |spec| (Arc::new(QuotaUsage::of("pods", &json!({"spec": spec})).unwrap()), 3);
        let containers = json!([{"name": "c", "resources": {"requests": {"memory": "1Gi"}}}]);
        let usages = |resource: &str| match resource {
            "pods" => Some(vec![pod(json!({"containers": containers})), pod(json!({"activeDeadlineSeconds": 1}))]),
            "secrets" => Some(vec![]),
            _ => None,
        };
        let hard = json!({"pods": "9", "memory": "9Gi", "secrets": "9", "count/widgets.example.com": "9"});
        for (scopes, used) in [
            (json!([]), json!({"pods": "6", "memory": "3Gi", "secrets": "0"})),
            (json!(["Terminating"]), json!({"pods": "3", "memory": "0", "secrets": "0"})),
        ] {
            let parsed = serde_json::from_value(json!({"spec": {"hard": hard, "scopes": scopes}})).unwrap();
            assert_eq!(json!(Count::of(&parsed, usages, Timestamp::UNIX_EPOCH).used), used);
        }
    }
}
