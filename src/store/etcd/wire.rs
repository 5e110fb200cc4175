//! The messages of etcd's v3 API that Lodger uses, with only the fields that it uses. They are written out because the
//! crates that have them need `protoc` to build.

use bytes::Bytes;
use prost::{Message, Oneof};

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// One key, or with an `end` all keys from it up to that one. It serves reads, deletions and watches alike.
#[derive(Clone, PartialEq, Message)]
pub struct KeyRange {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub end: Bytes,
    /// `limit` and `revision` apply only to reads.
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(int64, tag = "4")]
    pub revision: i64,
}

impl KeyRange {
    pub fn one(key: impl Into<Bytes>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    pub fn between(first: impl Into<Bytes>, end: impl Into<Bytes>) -> Self {
        Self { end: end.into(), ..Self::one(first) }
    }

    /// The keys that begin with `folder` and a slash.
    pub fn under(folder: &str) -> Self {
        Self::between(format!("{folder}/"), format!("{folder}0"))
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct RangeResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Put {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

#[derive(Clone, PartialEq, Oneof)]
enum Action {
    #[prost(message, tag = "1")]
    Read(KeyRange),
    #[prost(message, tag = "2")]
    Put(Put),
    #[prost(message, tag = "3")]
    Delete(KeyRange),
    #[prost(message, tag = "4")]
    Nested(Transaction),
}

#[derive(Clone, PartialEq, Message)]
pub struct RequestOp {
    #[prost(oneof = "Action", tags = "1, 2, 3, 4")]
    action: Option<Action>,
}

impl RequestOp {
    pub fn read(range: KeyRange) -> Self {
        Self { action: Some(Action::Read(range)) }
    }

    pub fn put(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self::put_leased(key, value, 0)
    }

    pub fn put_leased(key: impl Into<Bytes>, value: impl Into<Bytes>, lease: i64) -> Self {
        Self { action: Some(Action::Put(Put { key: key.into(), value: value.into(), lease })) }
    }

    pub fn delete(range: KeyRange) -> Self {
        Self { action: Some(Action::Delete(range)) }
    }

    pub fn nested(transaction: Transaction) -> Self {
        Self { action: Some(Action::Nested(transaction)) }
    }
}

/// A comparison of a key's property with a number. Every property of an absent key is 0.
#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    /// Equal, or with 2 less.
    #[prost(int32, tag = "1")]
    relation: i32,
    #[prost(int32, tag = "2")]
    property: i32,
    #[prost(bytes = "bytes", tag = "3")]
    key: Bytes,
    #[prost(int64, optional, tag = "6")]
    mod_revision: Option<i64>,
    #[prost(int64, optional, tag = "8")]
    lease: Option<i64>,
    #[prost(bytes = "bytes", tag = "64")]
    end: Bytes,
}

impl Compare {
    pub fn changed_at(key: impl Into<Bytes>, revision: i64) -> Self {
        Self { property: 2, key: key.into(), mod_revision: Some(revision), ..Self::default() }
    }

    /// No key that is in the range has been written after the revision.
    pub fn unchanged_since(range: KeyRange, revision: i64) -> Self {
        Self { relation: 2, end: range.end, ..Self::changed_at(range.key, revision + 1) }
    }

    pub fn leased_to(key: impl Into<Bytes>, lease: i64) -> Self {
        Self { property: 4, key: key.into(), lease: Some(lease), ..Self::default() }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Transaction {
    #[prost(message, repeated, tag = "1")]
    pub when: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub then: Vec<RequestOp>,
    #[prost(message, repeated, tag = "3")]
    pub otherwise: Vec<RequestOp>,
}

impl Transaction {
    pub fn of(then: Vec<RequestOp>) -> Self {
        Self { then, ..Self::default() }
    }

    pub fn only_if(condition: Compare, then: Vec<RequestOp>) -> Self {
        Self { when: vec![condition], ..Self::of(then) }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct OperationResponse {
    #[prost(message, optional, tag = "1")]
    pub read: Option<RangeResponse>,
    #[prost(message, optional, tag = "4")]
    pub nested: Option<TxnResponse>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TxnResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    pub answers: Vec<OperationResponse>,
}

impl TxnResponse {
    /// The entries that the operation at this index read.
    pub fn entries(&self, at: usize) -> &[KeyValue] {
        self.answers.get(at).and_then(|answer| answer.read.as_ref()).map_or(&[], |read| &read.entries)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Compact {
    #[prost(int64, tag = "1")]
    pub revision: i64,
    /// Whether the reply waits until the old values have been removed.
    #[prost(bool, tag = "2")]
    pub physical: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct MemberStatus {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    /// The size of the database's file.
    #[prost(uint64, tag = "3")]
    pub size: u64,
    /// Among them are the alarms.
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
    #[prost(uint64, tag = "9")]
    pub in_use: u64,
}

/// The default lists the alarms.
#[derive(Clone, PartialEq, Message)]
pub struct AlarmRequest {
    #[prost(int32, tag = "1")]
    pub action: i32,
    #[prost(uint64, tag = "2")]
    pub member: u64,
    #[prost(int32, tag = "3")]
    pub kind: i32,
}

impl AlarmRequest {
    pub const DISARM: i32 = 2;
}

#[derive(Clone, PartialEq, Message)]
pub struct Alarm {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(int32, tag = "2")]
    pub kind: i32,
}

impl Alarm {
    pub const NO_SPACE: i32 = 1;
}

#[derive(Clone, PartialEq, Message)]
pub struct Alarms {
    #[prost(message, repeated, tag = "2")]
    pub raised: Vec<Alarm>,
}

/// A request with one number: the TTL of a lease to grant, or the ID of a lease to renew or revoke.
#[derive(Clone, PartialEq, Message)]
pub struct Number {
    #[prost(int64, tag = "1")]
    pub value: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Granted {
    #[prost(int64, tag = "2")]
    pub id: i64,
    /// Zero once the lease has ended.
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Watch {
    #[prost(message, required, tag = "1")]
    pub range: KeyRange,
}

/// An empty request, or a reply whose content is not needed.
#[derive(Clone, PartialEq, Message)]
pub struct Ignored {}
