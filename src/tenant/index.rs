//! The little that is always in memory of every tenant, and the index from its keys to it.

use std::collections::HashMap;

use compact_str::CompactString;
use uuid::Uuid;

use super::summary::Summary;
use crate::auth::keys::KeyId;
use crate::store::Revision;

/// The start of a key's ID, which is a hash. It only picks the tenant whose keys then check the credential.
type ShortKeyId = [u8; 16];

fn shorten(key: &KeyId) -> Option<ShortKeyId> {
    key.as_str().as_bytes().first_chunk().copied()
}

#[derive(Default)]
pub struct Entry {
    pub name: CompactString,
    keys: Box<[ShortKeyId]>,
    /// The revision of the record that the name and the keys are from.
    pub record: Revision,
    /// That of its Tenant, or 0 once that is deleted.
    pub generation: i64,
    /// Whether it has been loaded or scheduled since it was last placed on this replica.
    pub is_tended: bool,
    /// As it was when it was last unloaded.
    pub summary: Option<Box<Summary>>,
}

#[derive(Default)]
pub struct TenantIndex {
    pub entries: HashMap<Uuid, Box<Entry>>,
    by_key: HashMap<ShortKeyId, Uuid>,
}

impl TenantIndex {
    pub fn by_key(&self, key: &KeyId) -> Option<Uuid> {
        self.by_key.get(&shorten(key)?).copied()
    }

    /// Replaces a tenant's keys, and makes its entry if it has none.
    pub fn set_keys<'a>(&mut self, uid: Uuid, keys: impl Iterator<Item = &'a KeyId>) -> &mut Entry {
        let entry = self.entries.entry(uid).or_default();
        for old in std::mem::replace(&mut entry.keys, keys.filter_map(shorten).collect()) {
            self.by_key.remove(&old);
        }
        self.by_key.extend(entry.keys.iter().map(|key| (*key, uid)));
        entry
    }

    pub fn remove(&mut self, uid: Uuid) {
        for key in self.entries.remove(&uid).iter().flat_map(|entry| &entry.keys) {
            self.by_key.remove(key);
        }
    }

    pub fn shrink(&mut self) {
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to_fit();
            self.by_key.shrink_to_fit();
        }
    }
}
