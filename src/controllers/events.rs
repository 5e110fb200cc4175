//! Records the Events that `kubectl describe` shows.
//!
//! The recorder has no state outside the store. Each object has a few slots for each reason, which are Event names
//! derived from its UID. So a repeated message finds its Event without a cache, even after a restart, and no object can
//! fill the store with Events.

use std::fmt::Display;
use std::sync::Arc;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use super::system_client;
use crate::cluster::Cluster;
use crate::status::{Result, Status};
use crate::store::{Key, Object};
use crate::unstructured::{put, timestamp};

pub const EVENTS: &str = "events";
/// How many distinct messages one object keeps for one reason. One more Event aggregates all further messages.
const SLOTS: usize = 9;
const COMBINED: &str = "(combined from similar events): ";
/// An Event with this count is written at most once in [`SLOWEST`], and the repeats in between are dropped.
const BURST: i32 = 25;
const SLOWEST: SignedDuration = SignedDuration::from_secs(30);
const MAX_MESSAGE_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

/// Records Events for one component, such as `replicaset-controller`. An Event that cannot be written is dropped.
#[derive(Clone, Copy)]
pub struct Recorder<'a> {
    cluster: &'a Arc<Cluster>,
    component: &'static str,
    counts_repeats: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Recorded {
    message: String,
    count: i32,
    last_timestamp: Timestamp,
}

/// What to write to one slot.
#[derive(Debug, PartialEq)]
struct Entry {
    place: usize,
    message: String,
    times: i32,
}

impl<'a> Recorder<'a> {
    pub fn new(cluster: &'a Arc<Cluster>, component: &'static str) -> Self {
        Self { cluster, component, counts_repeats: true }
    }

    /// A recorder that leaves an Event alone if it already has the message. It is for states that last, which are seen
    /// again each time that the tenant is loaded.
    pub fn once(self) -> Self {
        Self { counts_repeats: false, ..self }
    }

    pub async fn normal(self, about: &Object, reason: &str, message: impl Display) {
        self.record(about, Severity::Normal, reason, vec![message.to_string()]).await;
    }

    pub async fn warning(self, about: &Object, reason: &str, message: impl Display) {
        self.record(about, Severity::Warning, reason, vec![message.to_string()]).await;
    }

    /// Records any number of messages in a bounded number of writes.
    pub async fn record(self, about: &Object, severity: Severity, reason: &str, messages: Vec<String>) {
        if messages.is_empty() {
            return;
        }
        let now = Timestamp::now();
        let keys = slot_keys(about, reason);
        let stored: Vec<_> = keys.iter().map(|key| self.cluster.store.get(key)).collect();
        let recorded: Vec<_> = stored.iter().map(|event| event.as_ref()?.view().ok()).collect();
        let mut entries = arrange(&recorded, messages, now);
        let is_new = |entry: &Entry| recorded[entry.place].as_ref().is_none_or(|own| own.message != entry.message);
        entries.retain(|entry| self.counts_repeats || is_new(entry));
        let writes = entries.into_iter().map(async |entry| {
            let written = match &stored[entry.place] {
                Some(event) => self.count(event, &entry, now).await,
                None => self.create(&keys[entry.place], about, (severity, reason), &entry, now).await,
            };
            if let Err(status) = written {
                tracing::debug!(tenant = self.cluster.name, about = %about.key(), "an Event was dropped: {status}");
            }
        });
        join_all(writes.collect::<Vec<_>>()).await;
    }

    async fn create(
        self,
        key: &Key,
        about: &Object,
        (severity, reason): (Severity, &str),
        entry: &Entry,
        now: Timestamp,
    ) -> Result<()> {
        let catalog = self.cluster.catalog();
        let resource = catalog.stored(about.key().resource()).ok_or_else(|| Status::internal("no such resource"))?;
        let event = json!({
            "metadata": {"name": key.name(), "namespace": key.namespace()},
            "involvedObject": {
                "apiVersion": resource.api_version, "kind": resource.info.kind,
                "namespace": about.namespace(), "name": about.name(),
                "uid": about.uid(), "resourceVersion": about.revision().to_string(),
            },
            "type": severity, "reason": reason, "message": entry.message, "count": entry.times,
            "firstTimestamp": timestamp(now), "lastTimestamp": timestamp(now),
            "source": {"component": self.component}, "reportingComponent": self.component,
        });
        system_client(self.cluster).create(EVENTS, event).await.map(drop)
    }

    async fn count(self, event: &Object, entry: &Entry, now: Timestamp) -> Result<()> {
        let client = system_client(self.cluster);
        let counted = client.update(event, "", |event| {
            let before = event["count"].as_i64().unwrap_or_default();
            put(event, "count", (before + i64::from(entry.times)).min(i32::MAX.into()));
            put(event, "message", entry.message.as_str());
            put(event, "lastTimestamp", timestamp(now));
            Ok(())
        });
        counted.await.map(drop)
    }
}

fn slot_keys(about: &Object, reason: &str) -> Vec<Key> {
    let namespace = if about.namespace().is_empty() { "default" } else { about.namespace() };
    let name = about.name()[..about.name().floor_char_boundary(MAX_NAME_BYTES)].trim_end_matches(['.', '-']);
    let series = Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{}/{reason}", about.uid()).as_bytes()).as_u64_pair().1;
    (0..=SLOTS).map(|place| Key::new(EVENTS, namespace, &format!("{name}.{:015x}{place:x}", series >> 4))).collect()
}

/// Gives each message the slot that has it already, or else a free slot, or else the last slot, which aggregates.
fn arrange(recorded: &[Option<Recorded>], messages: Vec<String>, now: Timestamp) -> Vec<Entry> {
    let mut in_slots: Vec<_> = recorded[..SLOTS].iter().map(|event| Some(event.as_ref()?.message.clone())).collect();
    let mut entries: Vec<Entry> = Vec::new();
    for mut message in messages {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let own = in_slots.iter().position(|in_slots| in_slots.as_ref() == Some(&message));
        let place = own.or_else(|| in_slots.iter().position(Option::is_none)).unwrap_or(SLOTS);
        match in_slots.get_mut(place) {
            Some(in_slots) => *in_slots = Some(message.clone()),
            None => message.insert_str(0, COMBINED),
        }
        match entries.iter_mut().find(|entry| entry.place == place) {
            Some(entry) => (entry.message, entry.times) = (message, entry.times.saturating_add(1)),
            None => entries.push(Entry { place, message, times: 1 }),
        }
    }
    let is_throttled = |event: &Recorded| event.count >= BURST && now.duration_since(event.last_timestamp) < SLOWEST;
    entries.retain(|entry| !recorded[entry.place].as_ref().is_some_and(is_throttled));
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arranged(in_slots: &[(&str, i32)], messages: &[&str], second: i64) -> Vec<(usize, String, i32)> {
        let event = |&(message, count): &(&str, i32)| Recorded { message: message.into(), count, ..Default::default() };
        let recorded: Vec<_> = (0..=SLOTS).map(|place| in_slots.get(place).map(event)).collect();
        let messages = messages.iter().map(ToString::to_string).collect();
        let entries = arrange(&recorded, messages, Timestamp::from_second(second).unwrap());
        entries.into_iter().map(|entry| (entry.place, entry.message, entry.times)).collect()
    }

    #[test]
    fn repeats_are_counted_on_one_event() {
        assert_eq!(arranged(&[("a", 1)], &["b", "a", "b"], 0), [(1, "b".into(), 2), (0, "a".into(), 1)]);
    }

    #[test]
    fn many_messages_are_combined() {
        let messages: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
        let entries = arranged(&[], &messages.iter().map(String::as_str).collect::<Vec<_>>(), 0);
        assert_eq!((entries.len(), &entries[9]), (10, &(9, "(combined from similar events): 999".into(), 991)));
    }

    #[test]
    fn a_busy_event_is_written_seldom() {
        assert_eq!(arranged(&[("a", 25)], &["a"], 29), []);
        assert_eq!(arranged(&[("a", 25)], &["a"], 30), [(0, "a".into(), 1)]);
    }
}
