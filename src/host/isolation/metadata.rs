//! The labels and annotations that the operator lets through to the host's controllers as they are.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::host::names;
use crate::isolation::{Isolation, KeyPattern};
use crate::kinds::defaults;
use crate::kinds::optional::OptionalList;

/// Lists the keys that were let through, so that they can be told from the host's own when they are to go.
const PASSED_ANNOTATION: &str = "lodger.dev/passed";

pub fn is_allowed(patterns: &Option<Vec<KeyPattern>>, key: &str) -> bool {
    !names::is_ours(key) && patterns.items().iter().any(|pattern| pattern.matches(key))
}

/// What the translation has set already stays.
pub fn pass(isolation: &Isolation, object: &Value, copy: &mut Value) {
    let mut passed = BTreeMap::new();
    for (field, patterns) in [("labels", &isolation.labels), ("annotations", &isolation.annotations)] {
        let own = object["metadata"][field].as_object().into_iter().flatten();
        let allowed = own.filter(|(key, _)| is_allowed(patterns, key) && copy["metadata"][field].get(key).is_none());
        let allowed: Vec<_> = allowed.map(|(key, value)| (key.clone(), value.clone())).collect();
        if !allowed.is_empty() {
            passed.insert(field, allowed.iter().map(|(key, _)| key.clone()).collect::<Vec<_>>());
        }
        defaults::merge(&mut copy["metadata"], field, allowed);
    }
    let list = (!passed.is_empty()).then(|| (PASSED_ANNOTATION.to_owned(), json!(passed).to_string().into()));
    defaults::merge(copy, "metadata.annotations", list);
}

/// The keys of a host object's `metadata.labels` or `metadata.annotations` that [`pass`] put there.
pub fn passed(live: &Value, field: &str) -> Vec<String> {
    let listed = live["metadata"]["annotations"][PASSED_ANNOTATION].as_str();
    let listed = listed.and_then(|listed| serde_json::from_str::<BTreeMap<String, Vec<String>>>(listed).ok());
    listed.and_then(|mut listed| listed.remove(field.trim_start_matches("metadata."))).unwrap_or_default()
}
