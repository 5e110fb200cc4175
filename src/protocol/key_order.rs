//! Writes `Status` and discovery documents with their keys in kube-apiserver's order, as scripts match on their text.

use serde::{Serialize, Serializer};
use serde_json::Value;

/// The keys of the object, or of the list's objects, under a key. Each row serves several kinds.
fn keys_under(parent: &str) -> &'static [&'static str] {
    match parent {
        "" | "groups" | "items" => &[
            "kind",
            "apiVersion",
            "metadata",
            "status",
            "message",
            "reason",
            "details",
            "code",
            "name",
            "groupVersion",
            "versions",
            "preferredVersion",
            "resources",
            "groups",
            "items",
        ],
        "details" => &["name", "group", "kind", "uid", "causes", "retryAfterSeconds"],
        "causes" => &["reason", "message", "field"],
        "versions" | "preferredVersion" => &["groupVersion", "version", "resources", "freshness"],
        "resources" | "subresources" | "responseKind" => &[
            "name",
            "singularName",
            "namespaced",
            "group",
            "version",
            "kind",
            "resource",
            "subresource",
            "responseKind",
            "scope",
            "singularResource",
            "verbs",
            "shortNames",
            "categories",
        ],
        _ => &[],
    }
}

struct InOrder<'a> {
    parent: &'a str,
    value: &'a Value,
}

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.value {
            Value::Object(members) => {
                let (keys, mut members) = (keys_under(self.parent), Vec::from_iter(members));
                members.sort_by_key(|(key, _)| keys.iter().position(|own| own == key).unwrap_or(keys.len()));
                serializer.collect_map(members.into_iter().map(|(parent, value)| (parent, InOrder { parent, value })))
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(|value| InOrder { value, ..*self })),
            other => other.serialize(serializer),
        }
    }
}

pub fn text(document: &Value) -> String {
    serde_json::to_string(&InOrder { parent: "", value: document }).unwrap_or_default()
}

/// As [`text`], for a whole reply.
pub fn line(document: &Value) -> String {
    text(document) + "\n"
}

/// Indents JSON, and keeps the order of its keys.
pub fn indented(json: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let mut writer = serde_json::Serializer::pretty(&mut out);
    serde_transcode::transcode(&mut serde_json::Deserializer::from_slice(json), &mut writer).ok()?;
    Some(out)
}
