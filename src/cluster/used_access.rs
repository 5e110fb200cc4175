//! Records which permissions each of a tenant's users has used, in bounded memory.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use compact_str::CompactString;
use jiff::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::auth::rbac::Access;
use crate::memory::{MemoryAccount, MemoryCharge, MemoryUse};
use crate::store::Term;

const MAX_ENTRIES: usize = 4096;
/// A permission that is used in more namespaces counts as used in all.
pub const MAX_NAMESPACES: usize = 16;
const MAX_ENTRY_BYTES: usize = 1024;
const ENTRY_OVERHEAD: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UsedPermission {
    pub verb: CompactString,
    pub group: CompactString,
    /// With its subresource, as in `pods/status`.
    pub resource: CompactString,
    /// Empty if it was used at the cluster's scope.
    pub namespaces: BTreeSet<CompactString>,
}

/// What one user has done.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccessReport {
    pub permissions: Vec<UsedPermission>,
    /// When the record began.
    pub since: Option<Timestamp>,
    /// Whether something was left out for lack of room.
    pub is_incomplete: bool,
}

struct Entries {
    entries: HashMap<Term, (CompactString, UsedPermission)>,
    since: Timestamp,
    last_added: Timestamp,
    is_incomplete: bool,
    charge: MemoryCharge,
}

#[derive(Default)]
pub struct UsedAccess(RwLock<Option<Box<Entries>>>);

impl UsedAccess {
    /// Notes an access that was allowed. One that is known already costs a lookup.
    pub fn note(&self, account: &Arc<MemoryAccount>, user: &str, access: &Access) {
        let Access { verb, group, resource, subresource, namespace, path: None, .. } = *access else { return };
        let term = Term::of((user, verb, group, resource, subresource));
        let covers = |used: &UsedPermission| used.namespaces.is_empty() || used.namespaces.contains(namespace);
        if self.0.read().as_ref().and_then(|own| own.entries.get(&term)).is_some_and(|(_, used)| covers(used)) {
            return;
        }
        let (mut guard, now) = (self.0.write(), Timestamp::now());
        let own = guard.get_or_insert_with(|| {
            let (entries, charge) = (HashMap::new(), account.charge(MemoryUse::State, 0));
            Box::new(Entries { entries, since: now, last_added: now, is_incomplete: false, charge })
        });
        let bytes = [user, group, resource, subresource, namespace].map(str::len).iter().sum::<usize>();
        if bytes > MAX_ENTRY_BYTES || (own.entries.len() >= MAX_ENTRIES && !own.entries.contains_key(&term)) {
            own.is_incomplete = true;
            return;
        }
        let (_, used) = own.entries.entry(term).or_insert_with(|| {
            let resource =
                if subresource.is_empty() { resource.into() } else { [resource, subresource].join("/").into() };
            let namespaces = BTreeSet::from([namespace.into()]);
            (user.into(), UsedPermission { verb: verb.into(), group: group.into(), resource, namespaces })
        });
        if !covers(used) {
            used.namespaces.insert(namespace.into());
        }
        if namespace.is_empty() || used.namespaces.len() > MAX_NAMESPACES {
            used.namespaces = BTreeSet::new();
        }
        own.last_added = now;
        own.charge.resize(own.charge.bytes() + (bytes + ENTRY_OVERHEAD) as u64);
    }

    pub fn of(&self, user: &str) -> AccessReport {
        let Some(own) = &*self.0.read() else { return AccessReport::default() };
        let permissions = own.entries.values().filter(|(name, _)| name == user).map(|(_, used)| used.clone());
        AccessReport { permissions: permissions.collect(), since: Some(own.since), is_incomplete: own.is_incomplete }
    }

    pub(super) fn last_added(&self) -> Option<Timestamp> {
        self.0.read().as_ref().map(|own| own.last_added)
    }
}
