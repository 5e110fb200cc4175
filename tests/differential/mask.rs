//! Hides what two servers cannot agree on, and keeps what they can: which values are equal, and their form.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::{Captures, Regex};
use serde_json::{Map, Value};

use crate::path;
use crate::template::plain;
use crate::wire::Reply;

/// A UID, a time, an IPv4 address or a node port.
static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
    let uid = "(?<uid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})";
    let time = r"(?<time>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?<fraction>\.\d+)?Z)";
    Regex::new(&format!(r"(?-u){uid}|{time}|\b\d+(?:\.\d+){{3}}\b|\b3\d{{4}}\b")).expect("a regex")
});

/// The letters of a generated name's suffix.
const SUFFIX: &str = "bcdfghjklmnpqrstvwxz2456789";

/// The masks of one play of one document.
pub struct Masks<'a> {
    id: String,
    source: &'a str,
    /// The case in whose reply each UID and revision was first seen.
    origins: HashMap<String, String>,
    allocated: Vec<String>,
    name_prefixes: Vec<String>,
    case: String,
}

impl<'a> Masks<'a> {
    pub fn new(id: &str, source: &'a str) -> Self {
        let name_prefixes = vec!["kube-api-access-".into()];
        Self {
            id: id.into(),
            source,
            origins: HashMap::new(),
            allocated: Vec::new(),
            name_prefixes,
            case: String::new(),
        }
    }

    pub fn note_request(&mut self, body: &Value) {
        if let Some(prefix) = body.pointer("/metadata/generateName").and_then(Value::as_str).filter(|p| !p.is_empty()) {
            self.name_prefixes.push(prefix.chars().take(58).collect());
        }
    }

    /// `mask` and `sort` are the case's own paths.
    pub fn apply(&mut self, case: &str, reply: &mut Reply, mask: &[String], sort: &[String]) {
        self.case = format!("{case:.40}");
        self.find_allocated("", &reply.body);
        self.hide(&mut reply.body);
        reply.warnings = reply.warnings.iter().map(|warning| self.text(warning)).collect();
        reply.warnings.sort();
        for path in mask {
            path::each(&mut reply.body, path, &mut |value| *value = format!("<{}>", type_of(value)).into());
        }
        for path in sort {
            path::each(&mut reply.body, path, &mut |list| sort_by(list, Value::to_string));
        }
    }

    fn find_allocated(&mut self, key: &str, value: &Value) {
        match value {
            Value::Object(members) => members.iter().for_each(|(key, value)| self.find_allocated(key, value)),
            Value::Array(items) => items.iter().for_each(|item| self.find_allocated(key, item)),
            _ if matches!(key, "clusterIP" | "clusterIPs" | "nodePort" | "healthCheckNodePort") => {
                let text = plain(value);
                if (value.is_number() || text.parse::<IpAddr>().is_ok()) && !self.source.contains(&text) {
                    self.allocated.push(text);
                }
            }
            _ => {}
        }
    }

    fn hide(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Number(number) if self.allocated.contains(&number.to_string()) => *value = "<allocated>".into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide(item)),
            Value::Object(members) => {
                self.hide_members(members);
                let hidden = std::mem::take(members).into_iter().map(|(key, mut value)| {
                    self.hide(&mut value);
                    (self.text(&key), value)
                });
                *members = hidden.collect();
            }
            _ => {}
        }
    }

    fn hide_members(&mut self, members: &mut Map<String, Value>) {
        if let Some(Value::Object(metadata)) = members.get_mut("metadata") {
            let name = metadata.get("uid").or(metadata.get("name")).map(plain).filter(|name| !name.is_empty());
            if let Some(Value::String(revision)) = metadata.get_mut("resourceVersion")
                && revision.parse::<u64>().is_ok()
            {
                // That of a list or a bookmark moves with every write to the server.
                *revision =
                    name.map_or("<revision>".into(), |name| self.alias("revision", &format!("{name} {revision}")));
            }
            if let Some(token) = metadata.get_mut("continue") {
                *token = "<token>".into();
            }
            // Their order follows their times, which are in whole seconds.
            if let Some(entries) = metadata.get_mut("managedFields") {
                sort_by(entries, |entry| {
                    ["operation", "manager", "subresource", "apiVersion"].map(|key| plain(&entry[key]))
                });
            }
        }
        if let Some(Value::String(token)) = members.get_mut("token")
            && token.starts_with("eyJ")
        {
            *token = "<token>".into();
        }
        if members.get("kind").is_some_and(|kind| kind == "Table") {
            hide_in_table(members);
        }
    }

    fn alias(&mut self, sort: &str, value: &str) -> String {
        format!("<{sort} from {}>", self.origins.entry(value.into()).or_insert_with(|| self.case.clone()))
    }

    fn text(&mut self, text: &str) -> String {
        let hidden = VOLATILE.replace_all(text, |found: &Captures| match &found[0] {
            written if self.source.contains(written) => written.to_owned(),
            uid if found.name("uid").is_some() => self.alias("uid", uid),
            time if found.name("time").is_some() && is_near_now(time) => {
                format!("<time{}>", ".".repeat(found.name("fraction").map_or(0, |fraction| fraction.len())))
            }
            other if self.allocated.iter().any(|allocated| allocated == other) => "<allocated>".into(),
            other => other.into(),
        });
        let mut text = hidden.into_owned();
        for prefix in &self.name_prefixes {
            let starts: Vec<_> = text.match_indices(prefix.as_str()).map(|(at, _)| at + prefix.len()).collect();
            for start in starts {
                if text.get(start..start + 5).is_some_and(|suffix| suffix.chars().all(|letter| SUFFIX.contains(letter)))
                {
                    text.replace_range(start..start + 5, "?????");
                }
            }
        }
        text.replace(&self.id, "ID")
    }
}

/// Whether a server's clock may have made it: a creation time, or an expiry.
fn is_near_now(time: &str) -> bool {
    let hours = time.parse::<Timestamp>().map(|time| time.duration_since(Timestamp::now()).as_hours());
    hours.is_ok_and(|hours| (-24..=24 * 366).contains(&hours))
}

/// Drops the columns' descriptions, which are each server's own prose, and hides ages under a day.
fn hide_in_table(table: &mut Map<String, Value>) {
    static RECENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(\d+[hms])+$").expect("a regex"));
    let columns = table.get_mut("columnDefinitions").and_then(Value::as_array_mut);
    let mut names = Vec::new();
    for column in columns.into_iter().flatten().filter_map(Value::as_object_mut) {
        column.remove("description");
        names.push(column.get("name").map(plain).unwrap_or_default());
    }
    for row in table.get_mut("rows").and_then(Value::as_array_mut).into_iter().flatten() {
        for (at, cell) in row.get_mut("cells").and_then(Value::as_array_mut).into_iter().flatten().enumerate() {
            // Only a watch's first event names the columns.
            let is_age = names.get(at).is_none_or(|name| ["Age", "Last Seen", "First Seen"].contains(&name.as_str()));
            if is_age && cell.as_str().is_some_and(|text| RECENT.is_match(text)) {
                *cell = "<age>".into();
            }
        }
    }
}

fn sort_by<K: Ord>(list: &mut Value, key: impl FnMut(&Value) -> K) {
    if let Value::Array(items) = list {
        items.sort_by_cached_key(key);
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "list",
        Value::Object(_) => "object",
    }
}
