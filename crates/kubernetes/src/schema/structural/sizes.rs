//! Computes the maximum size and count of a schema's values, on which the cost of its rules depends. Where the schema
//! sets no limit, the size of a request does.

use std::collections::HashSet;

use super::{Additional, Node};
use crate::schema::cel::{MOST_TEXT, REQUEST_BYTES};

fn limit(stated: Option<i64>) -> Option<u64> {
    stated.map(|count| count.try_into().unwrap_or(0))
}

impl Node {
    /// The length of the node's shortest value as JSON. Its properties must have been measured already.
    pub(super) fn measure(&self) -> u64 {
        match (self.kind(), self.format()) {
            _ if self.int_or_string => 1,
            ("boolean", _) => 4,
            ("integer" | "number", _) => 1,
            ("string", "duration") => 3,
            ("string", "date") => 12,
            ("string", "date-time") => 21,
            ("object", _) => {
                let required: HashSet<_> = self.required().iter().map(String::as_str).collect();
                let sent = self.properties.iter().filter(|(name, own)| {
                    required.contains(name)
                        && own.default_value().is_none()
                        && (own.int_or_string || !own.kind().is_empty())
                });
                2 + sent.map(|(name, own)| name.len() as u64 + own.least_bytes + 4).sum::<u64>()
            }
            _ => 2,
        }
    }

    /// The most bytes, items or entries of a value. Nothing if it has no type, and 0 if its type has no size.
    pub fn most_size(&self) -> Option<u64> {
        let characters = limit(self.max_length()).map(|count| count.saturating_mul(4));
        let longest_choice = || self.allowed().iter().map(|own| own.as_str().map_or(0, |text| text.len() as u64)).max();
        Some(match (self.kind(), self.format(), self.items(), self.values()) {
            _ if self.int_or_string => characters.unwrap_or(MOST_TEXT),
            ("", ..) => return None,
            ("string", "byte", ..) => limit(self.max_length()).unwrap_or(MOST_TEXT),
            ("string", "duration" | "date-time", ..) => 32,
            ("string", "date", ..) => 12,
            ("string", ..) => characters.or_else(longest_choice).unwrap_or(MOST_TEXT),
            (_, _, Some(item), _) => limit(self.max_items()).unwrap_or(MOST_TEXT / (item.least_bytes + 1)),
            (.., Some(value)) => limit(self.max_properties()).unwrap_or(MOST_TEXT / (value.least_bytes + 6)),
            _ => 0,
        })
    }

    /// Whether this is a resource whose schema omits some of the fields that rules can read on every resource, and so
    /// limits none of them.
    pub fn implies_identity(&self) -> bool {
        let has = |node: &Self, names: [&str; 2]| names.iter().all(|name| node.properties.contains_key(name));
        let has_names = self.properties.get("metadata").is_some_and(|own| has(own, ["name", "generateName"]));
        self.is_resource && !(has_names && has(self, ["apiVersion", "kind"]))
    }

    /// How often each of its children occurs in one value, if the schema says.
    pub(super) fn most_of_each_child(&self) -> Option<u64> {
        match self.additional() {
            _ if self.items().is_some() => limit(self.max_items()),
            Additional::Unset => Some(1),
            _ => limit(self.max_properties()),
        }
    }

    pub(super) fn most_in_a_request(&self) -> u64 {
        REQUEST_BYTES / (self.least_bytes + 1)
    }
}
