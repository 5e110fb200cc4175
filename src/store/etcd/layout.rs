//! The layout of keys in etcd. This is a stored format, which docs/reference/formats.md describes.

use uuid::Uuid;

use super::wire::KeyRange;
use crate::store::Revision;

/// The format that this version writes. It reads earlier ones as they are.
pub const FORMAT: u32 = 2;

/// The prefix of all keys, without a final slash.
#[derive(Clone, Debug)]
pub struct Layout(pub(super) String);

impl Layout {
    pub fn format(&self) -> String {
        format!("{}/format", self.0)
    }

    pub fn replicas(&self) -> KeyRange {
        KeyRange::under(&format!("{}/replicas", self.0))
    }

    pub fn replica(&self, lease: i64) -> String {
        format!("{}/replicas/{lease:016x}", self.0)
    }

    /// An entry that no replica owns. A version that knows only format 1 takes it for a replica that it cannot run beside.
    pub fn barrier(&self) -> String {
        format!("{}/replicas/format", self.0)
    }

    /// A key that is written only to make etcd commit.
    pub fn pulse(&self) -> String {
        format!("{}/pulse", self.0)
    }

    pub fn notices(&self) -> KeyRange {
        KeyRange::under(&format!("{}/notices", self.0))
    }

    pub fn notice(&self, id: Uuid) -> String {
        format!("{}/notices/{id}", self.0)
    }

    /// The key that is leased to the tenant's owner. The etcd revision at which it was last written is the epoch.
    pub fn owner(&self, tenant: Uuid) -> String {
        format!("{}/owners/{tenant}", self.0)
    }

    pub fn head(&self, tenant: Uuid) -> String {
        format!("{}/heads/{tenant}", self.0)
    }

    pub fn heads(&self) -> KeyRange {
        KeyRange::under(&format!("{}/heads", self.0))
    }

    pub fn note(&self, tenant: Uuid) -> String {
        format!("{}/notes/{tenant}", self.0)
    }

    pub fn notes(&self) -> KeyRange {
        KeyRange::under(&format!("{}/notes", self.0))
    }

    pub fn record(&self, tenant: Uuid, revision: Revision) -> String {
        format!("{}/records/{tenant}/{:016x}", self.0, revision.0)
    }

    /// The keys of the records in a half-open range of revisions, including the tails of long records.
    pub fn records(&self, tenant: Uuid, revisions: std::ops::Range<u64>) -> KeyRange {
        KeyRange::between(self.record(tenant, Revision(revisions.start)), self.record(tenant, Revision(revisions.end)))
    }
}
