//! Counts the objects of each namespace by their usage, so that a recount does not read every object.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::{QuotaUsage, is_measured};
use crate::store::{Object, Projection, Range, Store};

/// How many objects have each usage, by namespace. It keeps no sums, as subtracting a huge quantity would lose digits.
#[derive(Default)]
struct Tally {
    namespaces: BTreeMap<String, BTreeMap<Arc<QuotaUsage>, i64>>,
    bytes: u64,
}

impl Projection for Tally {
    fn insert(&mut self, object: &Object) {
        let usages = self.namespaces.entry(object.namespace().to_owned()).or_default();
        *usages.entry(QuotaUsage::stored(object)).or_insert_with_key(|usage| {
            self.bytes += usage.weight();
            0
        }) += 1;
    }

    fn remove(&mut self, object: &Object) {
        let (usage, Some(usages)) = (QuotaUsage::stored(object), self.namespaces.get_mut(object.namespace())) else {
            return;
        };
        match usages.get_mut(&usage) {
            Some(count @ 2..) => *count -= 1,
            _ => self.bytes -= usages.remove(&usage).map_or(0, |_| usage.weight()),
        }
        if usages.is_empty() {
            self.namespaces.remove(object.namespace());
        }
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// The distinct usages of a resource's objects in a namespace, each with the number of objects that have it.
pub fn usages_in(store: &Store, resource: &str, namespace: &str) -> Option<Vec<(Arc<QuotaUsage>, i64)>> {
    if is_measured(resource) {
        let read = |tally: &mut Tally| tally.namespaces.get(namespace).cloned().into_iter().flatten().collect();
        return Some(store.project(resource, read));
    }
    let count = store.count(&Range { resource, namespace, ..Range::default() }).ok()?;
    Some(vec![(Arc::new(QuotaUsage::of(resource, &Value::Null).ok()?), count.try_into().ok()?)])
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::store::tests::with_defaults;
    use crate::store::{Change, Key};

    #[tokio::test]
    async fn like_pods_count_as_one_usage_and_nothing_is_kept_for_those_that_go() {
        let pod = |name: usize| {
            let container = json!({"name": "c", "resources": {"requests": {"cpu": (1 + name.min(1)).to_string()}}});
            (Key::new("pods", "one", &name.to_string()), json!({"metadata": {}, "spec": {"containers": [container]}}))
        };
        let store = with_defaults((0..4).map(pod).collect()).await;
        for (name, left) in
            [(0, json!([["1", 1], ["2", 3]])), (1, json!([["2", 3]])), (2, json!([["2", 2]])), (3, json!([["2", 1]]))]
        {
            let usages = usages_in(&store, "pods", "one").unwrap().into_iter();
            let cpus: Vec<_> = usages.map(|(usage, count)| (usage.amount("cpu", Timestamp::now()), count)).collect();
            assert_eq!(json!(cpus), left);
            store.commit(vec![Change::delete(&store.lock(&pod(name).0).await.unwrap())]).await.unwrap();
        }
        assert_eq!(store.project("pods", |tally: &mut Tally| (tally.namespaces.len(), tally.bytes)), (0, 0));
    }
}
