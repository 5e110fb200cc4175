//! Sorts the strict decoding errors of a JSON body by the position of their fields, as kube-apiserver does.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An object's members in their order, repeats included.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// Each value is parsed again for each level above it, so the total bytes parsed are limited.
const MOST_BYTES: usize = 4 << 20;

struct Search<'a> {
    complaints: &'a mut [String],
    /// How many errors at the front are already in order.
    placed: usize,
    bytes_left: usize,
}

impl Search<'_> {
    fn walk(&mut self, path: &str, text: &str) -> Option<()> {
        let quoted = format!(" field \"{path}");
        if !text.starts_with(['{', '[']) || !self.complaints[self.placed..].iter().any(|own| own.contains(&quoted)) {
            return Some(());
        }
        self.spend(text.len())?;
        if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
            return items.iter().enumerate().try_for_each(|(at, item)| {
                self.spend(path.len())?;
                self.walk(&format!("{path}[{at}]"), item.get())
            });
        }
        let mut seen = HashSet::new();
        for (key, value) in serde_json::Deserializer::from_str(text).deserialize_map(Members).ok()? {
            self.spend(path.len())?;
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            let complaint = format!("{} field {path:?}", if seen.insert(key) { "unknown" } else { "duplicate" });
            if let Some(at) = self.complaints[self.placed..].iter().position(|own| *own == complaint) {
                self.complaints[self.placed..=self.placed + at].rotate_right(1);
                self.placed += 1;
            }
            self.walk(&path, value.get())?;
        }
        Some(())
    }

    /// Each step also compares a path with all complaints.
    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.bytes_left.checked_sub(bytes + self.complaints.len()).map(|left| self.bytes_left = left)
    }
}

/// Sorts the errors. Those whose field is not found come last. A body that is not JSON changes nothing.
pub fn put_in_order(complaints: &mut [String], body: &[u8]) {
    if complaints.len() > 1
        && complaints.iter().map(String::len).sum::<usize>() < 1 << 14
        && let Ok(text) = str::from_utf8(body)
    {
        Search { complaints, placed: 0, bytes_left: MOST_BYTES }.walk("", text.trim_start());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn complaints_follow_the_body() {
        let body = r#" {"z": 1, "spec": {"odd": {}, "n": 1, "list": [{}, {"b": 1, "a": 1}], "n": 2}}"#;
        let expected = [
            r#"unknown field "z""#,
            r#"unknown field "spec.odd""#,
            r#"unknown field "spec.list[1].b""#,
            r#"unknown field "spec.list[1].a""#,
            r#"duplicate field "spec.n""#,
            "something else",
        ];
        let mut complaints = expected.map(String::from);
        complaints.reverse();
        put_in_order(&mut complaints, body.as_bytes());
        assert_eq!(complaints, expected);
    }
}
