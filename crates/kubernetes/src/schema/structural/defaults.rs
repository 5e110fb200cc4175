//! Filling in a schema's defaults.

use serde_json::Value;

use super::Node;

/// A large default in the items of a long list could fill the memory. An object that gains this much is already too
/// large to be stored, so defaulting stops there.
const MAX_ADDED_BYTES: usize = 2 << 20;

impl Node {
    pub fn set_defaults(&self, value: &mut Value) {
        self.fill(value, &mut 0);
    }

    fn fill(&self, value: &mut Value, added: &mut usize) {
        if *added > MAX_ADDED_BYTES {
            return;
        }
        if let Some(default) = self.default_value().filter(|_| value.is_null() && !self.nullable) {
            *value = copy(default, added);
        }
        match (value, self.items()) {
            (Value::Object(members), _) => {
                for (name, property) in self.properties.iter() {
                    if let Some(default) = property.default_value().filter(|_| !members.contains_key(name)) {
                        *added += name.len();
                        members.insert(name.to_owned(), copy(default, added));
                    }
                }
                for (key, member) in members {
                    self.member(key).into_iter().for_each(|node| node.fill(member, added));
                }
            }
            (Value::Array(items), Some(node)) => items.iter_mut().for_each(|item| node.fill(item, added)),
            _ => {}
        }
    }
}

fn copy(default: &Value, added: &mut usize) -> Value {
    *added += least_bytes(default);
    default.clone()
}

/// No more than the length of the value as JSON.
fn least_bytes(value: &Value) -> usize {
    2 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(least_bytes).sum(),
        Value::Object(members) => members.iter().map(|(key, member)| key.len() + least_bytes(member)).sum(),
        _ => 0,
    }
}
