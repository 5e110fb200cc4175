//! An informer: the host's objects of one resource, kept up to date by one watch for all tenants.
//!
//! A restore of the host's etcd takes its revisions back, and it then uses them again. So revisions are compared only
//! within one epoch, which begins with a list and goes on with the watches that follow from it.

pub mod set;
pub mod synced;

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::client::{CALL_TIME, HostClient, HostError, HostResult, succeeded};
use super::kind::Api;
use super::view::meta;
use crate::unstructured;

const PAGE_SIZE: usize = 500;
const WATCH_TIME: Duration = Duration::from_secs(120);
/// A watch is dead only once its end is overdue: the host sends no bookmarks for what it does not cache, like Events.
const SILENCE: Duration = WATCH_TIME.saturating_add(CALL_TIME);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
/// The pause after a 403, which is unlikely to end soon.
const REFUSED_RETRY: Duration = Duration::from_secs(10);
/// The least time between two checks of the host's revision.
const CHECK_PAUSE: Duration = Duration::from_secs(5);
/// How long the last state of a deleted object is kept, for a pod's final status.
const LAST_STATE_TIME: Duration = Duration::from_secs(60);

/// The namespace and the name of a host object.
pub type ObjectKey = (String, String);

/// An object has changed or gone.
pub struct InformerEvent {
    pub informer: Arc<Informer>,
    pub key: ObjectKey,
}

/// What to watch.
#[derive(Clone)]
pub struct WatchScope {
    pub api: Api,
    /// Empty for the whole cluster.
    pub namespace: String,
    /// Selectors, as pairs of a query.
    pub selectors: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy, PartialEq)]
enum WatchState {
    Starting,
    Listed,
    /// The last attempt failed, so an object may be missing or out of date.
    Broken,
}

struct Entry {
    epoch: u64,
    revision: u64,
    /// Distinguishes two states that have the same revision in different epochs.
    fingerprint: u64,
    json: Box<str>,
    deleted: bool,
}

#[derive(Default)]
struct Contents {
    entries: HashMap<ObjectKey, Entry>,
    deletions: VecDeque<(Instant, ObjectKey)>,
    /// The watch has delivered every event up to this revision.
    position: u64,
    epoch: u64,
}

pub struct Informer {
    pub scope: WatchScope,
    /// Whether the informer only sends events, and does not cache objects' contents.
    drops_contents: bool,
    contents: Mutex<Contents>,
    state: watch::Sender<WatchState>,
    events: mpsc::UnboundedSender<InformerEvent>,
    /// Fires when a reply is older than what the informer holds. Mostly, the watch has just been quicker.
    outdated_reply: Notify,
}

impl Informer {
    pub fn new(scope: WatchScope, events: mpsc::UnboundedSender<InformerEvent>) -> Arc<Self> {
        Self::with(scope, false, events)
    }

    /// An informer that caches no contents, for objects that mostly are not Lodger's. They are fetched when needed.
    pub fn without_contents(scope: WatchScope, events: mpsc::UnboundedSender<InformerEvent>) -> Arc<Self> {
        Self::with(scope, true, events)
    }

    fn with(scope: WatchScope, drops_contents: bool, events: mpsc::UnboundedSender<InformerEvent>) -> Arc<Self> {
        Arc::new(Self {
            scope,
            drops_contents,
            contents: Mutex::default(),
            state: watch::Sender::new(WatchState::Starting),
            events,
            outdated_reply: Notify::new(),
        })
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Value> {
        self.entry(namespace, name, false)
    }

    pub fn revision(&self, namespace: &str, name: &str) -> Option<u64> {
        let contents = self.contents.lock();
        let entry = contents.entries.get(&(namespace.to_owned(), name.to_owned()));
        entry.filter(|entry| !entry.deleted).map(|entry| entry.revision)
    }

    /// An object that was deleted a moment ago.
    pub fn last_state(&self, namespace: &str, name: &str) -> Option<Value> {
        self.entry(namespace, name, true)
    }

    fn entry(&self, namespace: &str, name: &str, deleted: bool) -> Option<Value> {
        let contents = self.contents.lock();
        let entry =
            contents.entries.get(&(namespace.to_owned(), name.to_owned())).filter(|entry| entry.deleted == deleted)?;
        serde_json::from_str(&entry.json).ok()
    }

    pub fn keys(&self) -> Vec<ObjectKey> {
        self.contents.lock().entries.iter().filter(|(_, entry)| !entry.deleted).map(|(key, _)| key.clone()).collect()
    }

    pub fn objects(&self) -> Vec<Value> {
        self.keys().iter().filter_map(|(namespace, name)| self.get(namespace, name)).collect()
    }

    /// Waits for the first attempt to list, and says whether the informer is being kept up to date.
    pub async fn is_current(&self) -> bool {
        let mut state = self.state.subscribe();
        state.wait_for(|state| *state != WatchState::Starting).await.is_ok_and(|state| *state == WatchState::Listed)
    }

    /// Caches the host's reply to a write, which may be ahead of the watch.
    pub fn note(self: &Arc<Self>, object: &Value) {
        self.put(object.clone(), false, false);
    }

    fn put(self: &Arc<Self>, mut object: Value, deleted: bool, watched: bool) {
        unstructured::remove(&mut object, "metadata.managedFields");
        let json = if self.drops_contents { Box::default() } else { object.to_string().into() };
        let (key, revision, fingerprint) = (key_of(&object), revision_of(&object), fingerprint_of(&object));
        let mut contents = self.contents.lock();
        let (epoch, known) = (contents.epoch, contents.entries.get(&key));
        let is_same = known.is_some_and(|entry| entry.fingerprint == fingerprint && entry.deleted == deleted);
        let is_known = known.is_some_and(|entry| entry.epoch == epoch && entry.revision >= revision);
        if is_known || (!watched && revision <= contents.position) {
            if !watched && !is_same {
                self.outdated_reply.notify_one();
            }
            return;
        }
        contents.entries.insert(key.clone(), Entry { epoch, revision, fingerprint, json, deleted });
        contents.deletions.extend(deleted.then(|| (Instant::now(), key.clone())));
        if !is_same {
            let _ = self.events.send(InformerEvent { informer: self.clone(), key });
        }
    }

    fn advance(&self, position: u64) {
        let mut contents = self.contents.lock();
        contents.position = position;
        while let Some((_, key)) = contents.deletions.pop_front_if(|(at, _)| at.elapsed() > LAST_STATE_TIME) {
            if contents.entries.get(&key).is_some_and(|entry| entry.deleted) {
                contents.entries.remove(&key);
            }
        }
    }

    /// Lists and watches for as long as it is polled.
    pub async fn run(self: Arc<Self>, client: HostClient) {
        let backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(SLOWEST_RETRY).without_max_times();
        let mut waits = backoff.build();
        loop {
            let Err(error) = self.list_and_watch(&client).await;
            if self.state.send_replace(WatchState::Broken) != WatchState::Broken {
                waits = backoff.build();
                match error.code() {
                    Some(410) => self.log_lost_watch(),
                    _ => tracing::warn!("cannot follow the host's {}: {error}", self.scope.api.plural()),
                }
            }
            let wait = waits.next().unwrap_or(SLOWEST_RETRY);
            tokio::time::sleep(if error.code() == Some(403) { REFUSED_RETRY } else { wait }).await;
        }
    }

    fn log_lost_watch(&self) {
        let resource = self.scope.api.plural();
        tracing::info!("the watch of the host's {resource} has expired or ended early, so they are listed again");
    }

    async fn list_and_watch(self: &Arc<Self>, client: &HostClient) -> HostResult<std::convert::Infallible> {
        loop {
            self.list(client).await?;
            self.state.send_replace(WatchState::Listed);
            tokio::select! {
                watched = self.keep_watching(client) => watched?,
                () = self.await_rollback(client) => {
                    let resource = self.scope.api.plural();
                    tracing::warn!("the host's revision has gone back, so its {resource} are listed again");
                }
            }
        }
    }

    /// Returns when a watch ends early. Its API server may have stopped, and the next may have another history.
    async fn keep_watching(self: &Arc<Self>, client: &HostClient) -> HostResult<()> {
        loop {
            let began = Instant::now();
            self.watch(client).await?;
            tokio::time::sleep(FIRST_RETRY).await;
            if began.elapsed() < WATCH_TIME {
                self.log_lost_watch();
                return Ok(());
            }
        }
    }

    /// Returns when the host's revision is lower than the watch's. A watch from a future revision reports no error: it
    /// just delivers nothing.
    async fn await_rollback(&self, client: &HostClient) {
        loop {
            tokio::time::sleep(CHECK_PAUSE).await;
            let _ = tokio::time::timeout(WATCH_TIME, self.outdated_reply.notified()).await;
            let position = self.contents.lock().position;
            if let Ok(Some(page)) = client.get(&self.url(&[("limit", "1".to_owned())])).await
                && revision_of(&page) < position
            {
                return;
            }
        }
    }

    fn url(&self, options: &[(&str, String)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(&self.scope.selectors).extend_pairs(options);
        format!("{}?{}", self.scope.api.path(&self.scope.namespace, ""), query.finish())
    }

    async fn list(self: &Arc<Self>, client: &HostClient) -> HostResult<()> {
        let (mut listed, mut token) = (std::collections::HashSet::new(), String::new());
        let epoch = {
            let mut contents = self.contents.lock();
            (contents.epoch, contents.position) = (contents.epoch + 1, 0);
            contents.epoch
        };
        let position = loop {
            let page = client.get(&self.url(&[("limit", PAGE_SIZE.to_string()), ("continue", token)])).await?;
            let mut page = page.ok_or_else(|| HostError::Unavailable("it does not serve them".to_owned()))?;
            for object in unstructured::each(&mut page, "items") {
                listed.insert(key_of(object));
                self.put(object.take(), false, true);
            }
            token = unstructured::text(&page, "metadata.continue").to_owned();
            if token.is_empty() {
                break revision_of(&page);
            }
        };
        let mut contents = self.contents.lock();
        contents.position = position;
        let is_newer = |entry: &Entry| entry.epoch == epoch && entry.revision > position;
        let is_gone = |key: &ObjectKey, entry: &mut Entry| !entry.deleted && !is_newer(entry) && !listed.contains(key);
        for (key, _) in contents.entries.extract_if(is_gone) {
            let _ = self.events.send(InformerEvent { informer: self.clone(), key });
        }
        Ok(())
    }

    async fn watch(self: &Arc<Self>, client: &HostClient) -> HostResult<()> {
        #[derive(Deserialize)]
        struct Event {
            r#type: String,
            object: Value,
        }
        let broken = |error: &dyn std::fmt::Display| HostError::Unknown(error.to_string());
        let from = self.contents.lock().position.to_string();
        let options = [
            ("watch", "true".into()),
            ("allowWatchBookmarks", "true".into()),
            ("resourceVersion", from),
            ("timeoutSeconds", WATCH_TIME.as_secs().to_string()),
        ];
        let request = http::Request::get(self.url(&options)).body(Vec::new().into()).map_err(|error| broken(&error))?;
        let response =
            tokio::time::timeout(CALL_TIME, client.send(request)).await.map_err(|error| broken(&error))??;
        let chunks = succeeded(response).await?.into_body().into_data_stream().map_err(std::io::Error::other);
        let mut lines = FramedRead::new(StreamReader::new(chunks), LinesCodec::new());
        while let Some(line) = tokio::time::timeout(SILENCE, lines.next()).await.map_err(|error| broken(&error))? {
            let Event { r#type, object } =
                serde_json::from_str(&line.map_err(|error| broken(&error))?).map_err(|error| broken(&error))?;
            let revision = revision_of(&object);
            match r#type.as_str() {
                "ERROR" => {
                    return Err(HostError::Refused(Deserialize::deserialize(object).map_err(|error| broken(&error))?));
                }
                "BOOKMARK" => {}
                change => self.put(object, change == "DELETED", true),
            }
            self.advance(revision);
        }
        Ok(())
    }
}

fn revision_of(object: &Value) -> u64 {
    meta(object).resource_version().parse().unwrap_or(0)
}

/// The items of a list have no `apiVersion` and `kind`, so those do not count.
fn fingerprint_of(object: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    let fields = object.as_object().into_iter().flatten();
    fields
        .filter(|(name, _)| !["apiVersion", "kind"].contains(&name.as_str()))
        .for_each(|field| field.hash(&mut hasher));
    hasher.finish()
}

fn key_of(object: &Value) -> ObjectKey {
    (meta(object).namespace().to_owned(), meta(object).name().to_owned())
}

#[cfg(test)]
mod tests;
