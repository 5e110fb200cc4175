//! Labels, and selectors that can match only one tenant's pods.

use serde_json::{Map, Value, json};

use crate::host::context::Context;
use crate::host::names::{self, NAMESPACE_LABEL};
use crate::host::view::values_at;
use crate::schema::selector::Selector;
use crate::unstructured;

/// A map of labels under their host keys.
pub fn labels(labels: Option<&Value>, host_key: fn(&str) -> String) -> impl Iterator<Item = (String, Value)> {
    labels.and_then(Value::as_object).into_iter().flatten().map(move |(key, value)| (host_key(key), value.clone()))
}

/// A label selector on the pods of this namespace.
pub fn pods_here(context: &Context, pods: &Value) -> Value {
    within(context.namespace_scope(), pods)
}

/// A label selector on the pods of the namespaces that are named or selected, or with neither of this one.
pub fn pods_in(context: &Context, pods: &Value, mut named: Vec<Value>, selected: Option<&Value>) -> Value {
    let mut host = within(context.tenant_scope(), pods);
    match selected {
        None if named.is_empty() => return pods_here(context, pods),
        Some(selected) if named.is_empty() => narrow(&mut host, selected, names::namespace_key),
        _ => {
            // One selector cannot say "or", so the namespaces that are selected now join the named ones.
            let selector =
                selected.and_then(|selected| Selector::from_api(&serde::Deserialize::deserialize(selected).ok()?).ok());
            let all = selector.iter().flat_map(|selector| {
                context
                    .store
                    .peek_all("namespaces", "")
                    .into_iter()
                    .filter(|namespace| selector.matches(&namespace.meta().labels))
            });
            named.extend(all.map(|namespace| json!(namespace.name())));
            unstructured::push(
                &mut host,
                "matchExpressions",
                json!({"key": NAMESPACE_LABEL, "operator": "In", "values": named}),
            );
        }
    }
    host
}

fn narrow(host: &mut Value, selector: &Value, host_key: fn(&str) -> String) {
    unstructured::merge(host, "matchLabels", labels(selector.get("matchLabels"), host_key));
    for mut expression in values_at(selector, "matchExpressions").into_iter().cloned() {
        let key = host_key(unstructured::text(&expression, "key"));
        unstructured::put(&mut expression, "key", key);
        unstructured::push(host, "matchExpressions", expression);
    }
}

fn within(scope: Map<String, Value>, pods: &Value) -> Value {
    let mut host = json!({"matchLabels": scope});
    narrow(&mut host, pods, names::own_key);
    host
}
