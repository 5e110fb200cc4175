//! Identifies list items, to find duplicates and to correlate each new item with its old one.

use std::collections::HashMap;

use serde_json::Value;

use super::Node;
use crate::schema::field::{Path, Report};

impl Node {
    /// The key fields of an item of a list of the type `map`.
    fn key_of(&self, item: &Value) -> Value {
        self.list_keys().iter().filter_map(|name| Some((name.clone(), item.get(name)?.clone()))).collect()
    }

    /// Each item with its predecessor. Only the items of a list of the type `map` have any.
    pub(super) fn pair<'v>(
        &self,
        items: &'v [Value],
        old: Option<&'v Value>,
    ) -> impl Iterator<Item = (&'v Value, Option<&'v Value>)> {
        let old_items = old.and_then(Value::as_array).filter(|_| self.is_list_of("map")).into_iter().flatten();
        let by_key: HashMap<_, _> = old_items.rev().map(|item| (self.key_of(item), item)).collect();
        items
            .iter()
            .map(move |item| (item, (!by_key.is_empty()).then(|| by_key.get(&self.key_of(item))).flatten().copied()))
    }

    /// Reports the items that repeat in the sets and maps within an object.
    pub fn check_lists(&self, object: &Value, report: &mut Report) {
        self.walk(object, &Path::default(), &mut |node, value, path| {
            let Some(items) = value.as_array().filter(|_| node.is_list_of("set") || node.is_list_of("map")) else {
                return;
            };
            let is_map = node.is_list_of("map");
            if let Some(index) = items.iter().position(|item| is_map && !item.is_object() && !item.is_null()) {
                let rule = "must be an object for an array of list-type map";
                return report.invalid(&path.index(index), &items[index], rule);
            }
            let mut counts = HashMap::new();
            for (index, item) in items.iter().enumerate() {
                let identity = || if is_map { node.key_of(item) } else { item.clone() };
                if *counts.entry(identity()).and_modify(|count| *count += 1).or_insert(1_usize) == 2 {
                    report.duplicate(&path.index(index), identity());
                }
            }
        });
    }
}
