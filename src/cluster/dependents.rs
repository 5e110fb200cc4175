//! The garbage collector's index from owners to their dependents, which is kept up from a tenant's events.

use std::collections::{HashMap, HashSet};

use compact_str::CompactString;

use crate::schema::catalog::split_api_version;
use crate::store::{Key, Meta, Owner};

pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";

/// The finalizer that a deletion waits for the garbage collector to remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeletionFinalizer {
    Orphan,
    Foreground,
}

impl DeletionFinalizer {
    pub fn of(meta: &Meta) -> Option<Self> {
        meta.is_deleting().then(|| Self::planned(meta)).flatten()
    }

    pub fn planned(meta: &Meta) -> Option<Self> {
        let has = |finalizer: &str| meta.finalizers.iter().any(|own| own == finalizer);
        has(ORPHAN).then_some(Self::Orphan).or_else(|| has(FOREGROUND).then_some(Self::Foreground))
    }
}

/// The dependents of each owner, by the owner's UID.
#[derive(Default)]
pub struct Index(HashMap<CompactString, OwnerNode>);

#[derive(Default)]
struct OwnerNode {
    /// The owner's API group, as a dependent gave it.
    group: CompactString,
    owner: OwnerState,
    dependents: HashSet<Key>,
}

#[derive(Default)]
enum OwnerState {
    #[default]
    Nothing,
    Deleting(Key),
    Removed(Key),
}

fn owners(meta: Option<&Meta>) -> &[Owner] {
    meta.map_or(&[], |meta| &meta.owner_references)
}

/// Whether an object in that namespace can have this owner.
fn reaches(owner: &Key, namespace: &str) -> bool {
    owner.namespace().is_empty() || owner.namespace() == namespace
}

impl Index {
    /// Whether a change matters to an empty index. Once the index has entries, every removal matters too.
    pub fn is_changed_by(old: Option<&Meta>, new: Option<&Meta>) -> bool {
        owners(old) != owners(new) || old.and_then(DeletionFinalizer::of) != new.and_then(DeletionFinalizer::of)
    }

    pub fn note(&mut self, key: &Key, old: Option<&Meta>, new: Option<&Meta>, wake: &mut dyn FnMut(Key)) {
        if owners(old) != owners(new) {
            self.relink(key, owners(old), owners(new), wake);
        }
        let Some(uid) = new.or(old).map(|meta| &meta.uid) else { return };
        let finalizer = new.and_then(DeletionFinalizer::of);
        if finalizer.is_some() {
            self.0.entry(uid.clone()).or_default();
            wake(key.clone());
        }
        if let Some(node) = self.0.get_mut(uid) {
            node.owner = match (new, finalizer) {
                (None, _) => OwnerState::Removed(key.clone()),
                (_, Some(_)) => OwnerState::Deleting(key.clone()),
                (_, None) => OwnerState::Nothing,
            };
            if new.is_none() || finalizer == Some(DeletionFinalizer::Foreground) {
                node.dependents.iter().cloned().for_each(wake);
            }
        }
        self.prune(uid);
    }

    fn relink(&mut self, key: &Key, before: &[Owner], after: &[Owner], wake: &mut dyn FnMut(Key)) {
        for owner in before {
            self.0.entry(owner.uid.clone()).or_default().dependents.remove(key);
        }
        for owner in after {
            let node = self.0.entry(owner.uid.clone()).or_default();
            node.group = split_api_version(&owner.api_version).0.into();
            node.dependents.insert(key.clone());
        }
        for owner in before.iter().chain(after) {
            if let Some(OwnerNode { owner: OwnerState::Deleting(owner), .. }) = self.0.get(&owner.uid) {
                wake(owner.clone());
            }
            self.prune(&owner.uid);
        }
        if !after.is_empty() {
            wake(key.clone());
        }
    }

    fn prune(&mut self, uid: &str) {
        let is_spent = |node: &OwnerNode| node.dependents.is_empty() && !matches!(node.owner, OwnerState::Deleting(_));
        if self.0.get(uid).is_some_and(is_spent) {
            self.0.remove(uid);
        }
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }

    /// Queues the dependents of owners in an API group, whose kinds may have just become known.
    pub fn wake_group(&self, group: &str, wake: &mut dyn FnMut(Key)) {
        let nodes = self.0.values().filter(|node| node.group == group);
        nodes.flat_map(|node| &node.dependents).cloned().for_each(wake);
    }

    pub fn has_dependents(&self, uid: &str) -> bool {
        self.0.get(uid).is_some_and(|node| !node.dependents.is_empty())
    }

    /// Whether the index has seen the removal of this owner, and an object in this namespace could refer to it.
    pub fn saw_removal(&self, uid: &str, namespace: &str) -> bool {
        matches!(self.0.get(uid), Some(OwnerNode { owner: OwnerState::Removed(key), .. }) if reaches(key, namespace))
    }

    /// Returns `None` until the owner's deletion has been indexed. The index lags behind the store, and only from then
    /// on is it sure to hold every dependent that was created before.
    pub fn dependents_of_deleting(&self, uid: &str) -> Option<Vec<Key>> {
        let OwnerNode { owner: OwnerState::Deleting(owner), dependents, .. } = self.0.get(uid)? else { return None };
        Some(dependents.iter().filter(|key| reaches(owner, key.namespace())).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meta(uid: &str, owners: &[&str]) -> Meta {
        let owner = |uid: &&str| Owner { uid: (*uid).into(), api_version: "a.io/v1".into(), ..Owner::default() };
        Meta { uid: uid.into(), owner_references: owners.iter().map(owner).collect(), ..Meta::default() }
    }

    fn note(index: &mut Index, old: Option<&Meta>, new: Option<&Meta>) -> Vec<String> {
        let (mut woken, key) = (Vec::new(), Key::new("things", "here", &new.or(old).unwrap().uid));
        index.note(&key, old, new, &mut |key| woken.push(key.name().to_owned()));
        woken
    }

    #[test]
    fn a_foreground_deletion_wakes_the_dependents_whose_going_wakes_the_owner_and_nothing_is_kept() {
        let (mut index, owner, child) = (Index::default(), meta("owner", &[]), meta("child", &["owner"]));
        let deletion_timestamp = Some(jiff::Timestamp::UNIX_EPOCH);
        let going = Meta { deletion_timestamp, finalizers: [FOREGROUND.into()].into(), ..owner.clone() };
        assert_eq!(note(&mut index, None, Some(&child)), ["child"]);
        assert_eq!(index.dependents_of_deleting("owner"), None);
        assert_eq!(note(&mut index, Some(&owner), Some(&going)), ["owner", "child"]);
        assert_eq!(note(&mut index, Some(&child), None), ["owner"]);
        assert_eq!(index.dependents_of_deleting("owner"), Some(vec![]));
        assert!(note(&mut index, Some(&going), None).is_empty() && index.0.is_empty());
    }

    #[test]
    fn a_removal_is_remembered_while_dependents_are_left() {
        let (mut index, owner, child) = (Index::default(), meta("owner", &[]), meta("child", &["owner"]));
        note(&mut index, None, Some(&child));
        assert_eq!(note(&mut index, Some(&owner), None), ["child"]);
        assert_eq!(["here", "there", ""].map(|namespace| index.saw_removal("owner", namespace)), [true, false, false]);
        note(&mut index, Some(&child), None);
        assert!(index.0.is_empty());
    }

    #[test]
    fn writes_that_leave_ownership_alone_are_of_no_interest() {
        let (plain, child) = (meta("plain", &[]), meta("child", &["owner"]));
        assert!(!Index::is_changed_by(None, Some(&plain)) && !Index::is_changed_by(Some(&child), Some(&child)));
        assert!(Index::is_changed_by(None, Some(&child)));
    }
}
