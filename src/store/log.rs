//! The contract of the durable log that all tenants share.
//!
//! A tenant's log is a set of records ordered by revision. Those above its floor are its watch history. Those at or
//! below it are the current objects, and the versions that records in the history replaced.

mod embedded;
mod folder;
mod receipt;
mod record;
mod sealed;
mod shared;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use uuid::Uuid;

pub use self::embedded::EmbeddedLog;
pub use self::folder::{DataFolder, FolderError};
pub use self::sealed::{Encryption, SealedLog};
pub use self::shared::SharedLog;
pub use super::error::LogError;
use super::etcd::Lease;
use super::{Key, Revision};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub revision: Revision,
    pub key: Key,
    /// Absent for a deletion.
    pub json: Option<Bytes>,
}

/// A fencing token that proves ownership of a tenant. Loading the tenant again invalidates it, and so does a failed
/// append.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch(pub u64);

impl Epoch {
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Debug)]
pub struct Compaction {
    /// The newest revision that has left the history.
    pub floor: Revision,
    /// Records to remove.
    pub obsolete: Vec<Revision>,
}

/// The records of one commit, which are written atomically.
pub struct Batch {
    pub tenant: Uuid,
    pub epoch: Epoch,
    pub records: Vec<Record>,
    pub compaction: Option<Compaction>,
}

#[derive(Debug, Default)]
pub struct Loaded {
    pub epoch: Epoch,
    /// Among replicas, the lease that the epoch cannot outlast.
    pub lease: Option<Arc<Lease>>,
    pub floor: Revision,
    pub records: Vec<Record>,
}

pub type Done = Box<dyn FnOnce(Result<(), LogError>) + Send>;

pub trait Log: Send + Sync {
    /// Starts a new epoch, and returns the tenant's records after a revision. Earlier appends are settled first.
    fn load(&self, tenant: Uuid, after: Revision) -> BoxFuture<'static, Result<Loaded, LogError>>;

    /// Returns the tenant's records after a revision, whoever owns it. The returned epoch allows no appends.
    fn peek(&self, tenant: Uuid, after: Revision) -> BoxFuture<'static, Result<Loaded, LogError>>;

    /// Queues a batch. A record with the revision of one that the log holds replaces it. `done` is called once it is durable, in the order of the tenant's appends, and never from within
    /// this call. A log that has been closed drops it uncalled.
    fn append(&self, batch: Batch, done: Done);

    /// Removes all of a tenant, and ends its epoch.
    fn remove(&self, tenant: Uuid) -> BoxFuture<'static, Result<(), LogError>>;

    /// Settles the tenant's appends and ends its epoch, so that another replica can load it.
    fn release(&self, tenant: Uuid) -> BoxFuture<'static, Result<(), LogError>>;

    /// Erases what is left in storage of records that were replaced, as far as the storage allows.
    fn scrub(&self) -> BoxFuture<'static, Result<(), LogError>>;

    /// Finishes the queued work and releases the storage.
    fn close(&self) -> BoxFuture<'static, ()>;
}
