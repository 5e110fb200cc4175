//! A stored object: the JSON that clients get, and the few parsed fields that selectors and controllers need.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use compact_str::{CompactString, format_compact};
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::json::{self, COLD_RESOURCES, Json};
use crate::memory::{self, MemoryAccount, MemoryCharge, MemoryUse};
use crate::schema::selector;

/// Every stored object's `metadata` opens like this, straight after its `kind` and `apiVersion`.
const METADATA_OPENING: &[u8] = br#""metadata":{"resourceVersion":""#;

/// How every private record begins.
const RECORD_OPENING: &[u8] = br#"{"kind":"Record","apiVersion":"lodger.dev/v1","#;
/// The memory of an object beside its JSON: its fields, its slot, its event, and its entries in indexes and queues.
const OVERHEAD_BYTES: usize = 640;

/// A point in one tenant's history, which clients know as `resourceVersion`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub u64);

impl Revision {
    pub const ZERO: Self = Self(0);
    /// The revision of a new tenant and of its default objects.
    pub const BASE: Self = Self(1);
}

impl Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names an object within a tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub(super) resource: CompactString,
    /// `namespace/name`, which sorts as kube-apiserver's lists do.
    pub(super) path: CompactString,
}

impl Key {
    /// `resource` is the plural and its group, as in `pods` or `deployments.apps`. `namespace` is empty at cluster scope.
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        let mut path = CompactString::with_capacity(namespace.len() + 1 + name.len());
        path.extend([namespace, "/", name]);
        Self { resource: resource.into(), path }
    }

    pub fn resource(&self) -> &str {
        &self.resource
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// Quicker than comparing with [`Self::namespace`], which has to search the path.
    pub fn is_in(&self, namespace: &str) -> bool {
        self.path.strip_prefix(namespace).is_some_and(|rest| rest.starts_with('/'))
    }

    /// The position in a list; see [`super::Range::after`].
    pub fn path(&self) -> &str {
        &self.path
    }

    fn parts(&self) -> (&str, &str) {
        self.path.split_once('/').unwrap_or(("", &self.path))
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource, self.path.trim_start_matches('/'))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<[(CompactString, CompactString)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.binary_search_by(|(own, _)| own.as_str().cmp(key)).ok().map(|at| self.0[at].1.as_str())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl selector::Labeled for Labels {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key)
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(BTreeMap::deserialize(deserializer)?.into_iter().collect()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: CompactString,
    pub kind: CompactString,
    pub name: CompactString,
    pub uid: CompactString,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub uid: CompactString,
    pub generation: i64,
    pub labels: Labels,
    pub owner_references: Box<[Owner]>,
    pub finalizers: Box<[CompactString]>,
    pub deletion_timestamp: Option<jiff::Timestamp>,
}

impl Meta {
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

pub struct Object {
    key: Key,
    revision: Revision,
    meta: Meta,
    json: Json,
    /// Where [`METADATA_OPENING`] starts.
    body: u32,
    is_record: bool,
    memos: Mutex<Memos>,
}

#[derive(Default)]
struct Memos {
    values: Box<[Arc<dyn Any + Send + Sync>]>,
    /// Covers the object and these values, for as long as anything holds the object.
    charge: MemoryCharge,
}

impl Object {
    fn new(key: Key, revision: Revision, meta: Meta, json: Bytes, body: usize) -> Self {
        let (body, is_record) = (body as u32, json.starts_with(RECORD_OPENING));
        Self { key, revision, meta, json: Json::Plain(json), body, is_record, memos: Mutex::default() }
    }

    /// Serializes an object, leaving its revision to be filled in by [`Self::at`].
    pub(super) fn draft(key: Key, value: &Value) -> serde_json::Result<Self> {
        let (Some(fields), Some(metadata)) = (value.as_object(), value["metadata"].as_object()) else {
            return Err(serde_json::Error::custom("an object needs metadata"));
        };
        let mut json = Vec::with_capacity(2048);
        write!(json, r#"{{"kind":{},"apiVersion":{},"#, value["kind"], value["apiVersion"])
            .map_err(serde_json::Error::io)?;
        let body = json.len();
        json.extend(METADATA_OPENING);
        json.push(b'"');
        write_members(&mut json, metadata, &["resourceVersion"])?;
        write_members(&mut json, fields, &["kind", "apiVersion", "metadata"])?;
        Ok(Self::new(key, Revision::ZERO, Meta::deserialize(&value["metadata"])?, json.into(), body))
    }

    /// Reads back what [`Self::json`] gave.
    pub fn parse(key: Key, revision: Revision, json: Bytes) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Meta,
        }
        let body = find(&json, METADATA_OPENING).ok_or_else(|| serde_json::Error::custom("it has no revision"))?;
        let meta = serde_json::from_slice::<Head>(&json)?.metadata;
        Ok(Self::new(key, revision, meta, json, body))
    }

    /// Reads the content of a record in the log.
    pub(super) fn from_stored(key: Key, revision: Revision, stored: Bytes) -> serde_json::Result<Self> {
        let (json, frame) = json::unpack(stored).map_err(serde_json::Error::io)?;
        let mut object = Self::parse(key, revision, json)?;
        frame.into_iter().for_each(|frame| object.hold_compressed_if_cold(frame));
        Ok(object)
    }

    /// Returns the content of its record in the log.
    pub(super) fn prepare_for_log(&mut self, may_compress: bool) -> Bytes {
        let Some(frame) = may_compress.then(|| json::compress(self.json(), self.is_record)).flatten() else {
            return self.json().clone();
        };
        self.hold_compressed_if_cold(frame.clone());
        frame
    }

    fn hold_compressed_if_cold(&mut self, frame: Bytes) {
        if COLD_RESOURCES.contains(&self.key.resource()) {
            self.json = Json::compressed(frame, self.size());
        }
    }

    /// Drops the decompressed copy of an object that is held compressed.
    pub(super) fn deflate(&mut self) {
        self.json.deflate();
    }

    /// The length of its JSON.
    pub fn size(&self) -> usize {
        self.json.len()
    }

    /// Estimates the memory that the object takes, without its memos. One that is held compressed counts in full, as a
    /// read can decompress it at any time.
    pub fn weight(&self) -> u64 {
        let Meta { labels, owner_references, finalizers, .. } = &self.meta;
        let labels: usize =
            labels.iter().map(|(key, value)| 2 * size_of::<CompactString>() + key.len() + value.len()).sum();
        let references = 3 * (size_of_val(&**owner_references) + size_of_val(&**finalizers));
        // The allocator rounds a size up, by an eighth on average.
        (self.size() + self.size() / 8 + labels + references + 4 * self.key.path.len() + OVERHEAD_BYTES) as u64
    }

    pub(super) fn charged_to(mut self, account: &Arc<MemoryAccount>) -> Arc<Self> {
        self.memos.get_mut().charge = account.charge(MemoryUse::State, self.weight());
        Arc::new(self)
    }

    /// Whether this is one of Lodger's private records, which no API serves.
    pub fn is_record(&self) -> bool {
        self.is_record
    }

    /// The same object under another revision, as the event of its deletion shows it.
    pub fn at(&self, revision: Revision) -> Self {
        self.with_json(self.json_at(revision), self.meta.clone(), revision)
    }

    /// The same revision in another form, such as another version of its kind.
    pub fn with_value(&self, value: &Value) -> serde_json::Result<Self> {
        Ok(Self::draft(self.key.clone(), value)?.into_revision(self.revision))
    }

    pub(super) fn into_revision(self, revision: Revision) -> Self {
        Self { json: Json::Plain(self.json_at(revision)), revision, ..self }
    }

    pub(super) fn json_at(&self, revision: Revision) -> Bytes {
        let json = self.json.briefly();
        let (head, rest) = json.split_at(self.body as usize + METADATA_OPENING.len());
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        [head, format_compact!("{revision}").as_bytes(), &rest[digits..]].concat().into()
    }

    pub(super) fn with_json(&self, json: Bytes, meta: Meta, revision: Revision) -> Self {
        Self::new(self.key.clone(), revision, meta, json, self.body as usize)
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn namespace(&self) -> &str {
        self.key.namespace()
    }

    pub fn name(&self) -> &str {
        self.key.name()
    }

    pub fn uid(&self) -> &str {
        &self.meta.uid
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    pub fn json(&self) -> &Bytes {
        self.json.bytes()
    }

    /// The JSON after `kind` and `apiVersion`. With a `{` before it, this is an item of a built-in list.
    pub fn json_after_type(&self) -> &[u8] {
        &self.json()[self.body as usize..]
    }

    pub fn is_of_version(&self, api_version: &str) -> bool {
        let head = self.json()[..self.body as usize]
            .strip_suffix(b"\",")
            .and_then(|head| head.strip_suffix(api_version.as_bytes()));
        head.is_some_and(|head| head.ends_with(b"\""))
    }

    /// Parses the object into a `Value` or a typed view.
    pub fn view<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(self.json())
    }

    /// As [`Self::view`], but an object that is held compressed stays so.
    pub fn owned_view<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.json.briefly())
    }

    /// Caches a value that is computed from this revision of the object, and charges it to the object's tenant. There
    /// is one value of each type. It is dropped when memory is short, so it must hold no state of its own.
    pub fn memo<T: Send + Sync + 'static>(&self, compute: impl FnOnce(&Self) -> T) -> Arc<T> {
        let known = self.memos.lock().values.iter().find(|memo| memo.is::<T>()).cloned();
        known.and_then(|memo| memo.downcast().ok()).unwrap_or_else(|| {
            let (memo, bytes) = memory::measure(|| Arc::new(compute(self)));
            let Memos { values, charge } = &mut *self.memos.lock();
            if !values.iter().any(|memo| memo.is::<T>()) {
                *values = values.iter().cloned().chain([memo.clone() as _]).collect();
                charge.resize(charge.bytes() + bytes);
            }
            memo
        })
    }

    pub(super) fn drop_memos(&self) {
        let mut memos = self.memos.lock();
        if !memos.values.is_empty() {
            memos.values = Box::default();
            memos.charge.resize(self.weight());
        }
    }
}

#[cfg(test)]
impl Object {
    /// An object that is in no store, for the tests of decisions.
    pub fn sample(resource: &str, value: &Value) -> Arc<Self> {
        let key = Key::new(resource, "default", value["metadata"]["name"].as_str().unwrap_or_default());
        Arc::new(Self::draft(key, value).unwrap())
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key, self.revision)
    }
}

/// Appends members to an object that already has one, and closes it.
fn write_members(json: &mut Vec<u8>, members: &Map<String, Value>, except: &[&str]) -> serde_json::Result<()> {
    for (name, value) in members.iter().filter(|(name, _)| !except.contains(&name.as_str())) {
        json.push(b',');
        serde_json::to_writer(&mut *json, name)?;
        json.push(b':');
        serde_json::to_writer(&mut *json, value)?;
    }
    json.push(b'}');
    Ok(())
}

pub(super) fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    haystack.windows(needle.len()).position(|window| window == needle)
}
