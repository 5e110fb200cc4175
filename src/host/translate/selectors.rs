//! Labels, and selectors that can match only one tenant's pods.

use serde_json::{Map, Value, json};

use super::{Context, values_at};
use crate::host::names::{self, NAMESPACE_LABEL};
use crate::kinds::defaults;
use crate::schema::selector::Selector;

/// A map of labels under their host keys.
pub fn labels(labels: Option<&Value>, host_key: fn(&str) -> String) -> impl Iterator<Item = (String, Value)> {
    labels.and_then(Value::as_object).into_iter().flatten().map(move |(key, value)| (host_key(key), value.clone()))
}

fn narrow(host: &mut Value, selector: &Value, host_key: fn(&str) -> String) {
    defaults::merge(host, "matchLabels", labels(selector.get("matchLabels"), host_key));
    for mut expression in values_at(selector, "matchExpressions").into_iter().cloned() {
        let key = host_key(defaults::text(&expression, "key"));
        defaults::put(&mut expression, "key", key);
        defaults::push(host, "matchExpressions", expression);
    }
}

fn within(scope: Map<String, Value>, pods: &Value) -> Value {
    let mut host = json!({"matchLabels": scope});
    narrow(&mut host, pods, names::own_key);
    host
}

impl Context<'_> {
    /// A label selector on the pods of this namespace.
    pub(super) fn pods_here(&self, pods: &Value) -> Value {
        within(self.namespace_scope(), pods)
    }

    /// A label selector on the pods of the namespaces that are named or selected, or with neither of this one.
    pub(super) fn pods_in(&self, pods: &Value, mut named: Vec<Value>, selected: Option<&Value>) -> Value {
        let mut host = within(self.tenant_scope(), pods);
        match selected {
            None if named.is_empty() => return self.pods_here(pods),
            Some(selected) if named.is_empty() => narrow(&mut host, selected, names::namespace_key),
            _ => {
                // One selector cannot say "or", so the namespaces that are selected now join the named ones.
                let selector = selected
                    .and_then(|selected| Selector::from_api(&serde::Deserialize::deserialize(selected).ok()?).ok());
                let all = selector.iter().flat_map(|selector| {
                    self.store
                        .peek_all("namespaces", "")
                        .into_iter()
                        .filter(|namespace| selector.matches(&namespace.meta().labels))
                });
                named.extend(all.map(|namespace| json!(namespace.name())));
                defaults::push(
                    &mut host,
                    "matchExpressions",
                    json!({"key": NAMESPACE_LABEL, "operator": "In", "values": named}),
                );
            }
        }
        host
    }
}
