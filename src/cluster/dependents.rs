//! The garbage collector's index from owners to their dependents, which is kept up from a tenant's events.

use std::collections::{HashMap, HashSet};

use compact_str::CompactString;

use crate::schema::catalog::split_api_version;
use crate::store::{Key, Meta, Owner};

pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";

/// What a deletion waits for the garbage collector to do.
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

/// By the owner's UID.
#[derive(Default)]
pub struct Index(HashMap<CompactString, OwnerNode>);

#[derive(Default)]
struct OwnerNode {
    /// The owner's API group, as a dependent gave it.
    group: CompactString,
    owner: Seen,
    dependents: HashSet<Key>,
}

#[derive(Default)]
enum Seen {
    #[default]
    Nothing,
    Departing(Key),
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
    /// Whether a change is of interest even where nothing is indexed yet. Any removal is, once something is.
    pub fn is_changed_by(old: Option<&Meta>, new: Option<&Meta>) -> bool {
        owners(old) != owners(new) || old.and_then(DeletionFinalizer::of) != new.and_then(DeletionFinalizer::of)
    }

    pub fn note(&mut self, key: &Key, old: Option<&Meta>, new: Option<&Meta>, wake: &mut dyn FnMut(Key)) {
        if owners(old) != owners(new) {
            self.relink(key, owners(old), owners(new), wake);
        }
        let Some(uid) = new.or(old).map(|meta| &meta.uid) else { return };
        let departure = new.and_then(DeletionFinalizer::of);
        if departure.is_some() {
            self.0.entry(uid.clone()).or_default();
            wake(key.clone());
        }
        if let Some(family) = self.0.get_mut(uid) {
            family.owner = match (new, departure) {
                (None, _) => Seen::Removed(key.clone()),
                (_, Some(_)) => Seen::Departing(key.clone()),
                (_, None) => Seen::Nothing,
            };
            if new.is_none() || departure == Some(DeletionFinalizer::Foreground) {
                family.dependents.iter().cloned().for_each(wake);
            }
        }
        self.prune(uid);
    }

    fn relink(&mut self, key: &Key, before: &[Owner], after: &[Owner], wake: &mut dyn FnMut(Key)) {
        for owner in before {
            self.0.entry(owner.uid.clone()).or_default().dependents.remove(key);
        }
        for owner in after {
            let family = self.0.entry(owner.uid.clone()).or_default();
            family.group = split_api_version(&owner.api_version).0.into();
            family.dependents.insert(key.clone());
        }
        for owner in before.iter().chain(after) {
            if let Some(OwnerNode { owner: Seen::Departing(owner), .. }) = self.0.get(&owner.uid) {
                wake(owner.clone());
            }
            self.prune(&owner.uid);
        }
        if !after.is_empty() {
            wake(key.clone());
        }
    }

    fn prune(&mut self, uid: &str) {
        let is_spent = |family: &OwnerNode| family.dependents.is_empty() && !matches!(family.owner, Seen::Departing(_));
        if self.0.get(uid).is_some_and(is_spent) {
            self.0.remove(uid);
        }
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }

    /// Names the dependents of owners in an API group, whose kinds may have just become known.
    pub fn wake_group(&self, group: &str, wake: &mut dyn FnMut(Key)) {
        let families = self.0.values().filter(|family| family.group == group);
        families.flat_map(|family| &family.dependents).cloned().for_each(wake);
    }

    pub fn has_dependents(&self, uid: &str) -> bool {
        self.0.get(uid).is_some_and(|family| !family.dependents.is_empty())
    }

    /// Whether an owner within reach of a namespace was seen to go.
    pub fn saw_removal(&self, uid: &str, namespace: &str) -> bool {
        matches!(self.0.get(uid), Some(OwnerNode { owner: Seen::Removed(key), .. }) if reaches(key, namespace))
    }

    /// `None` until the owner's deletion has been noted: the index trails the store, and only from then on is it sure
    /// to hold every dependent that was made before.
    pub fn dependents_of_departing(&self, uid: &str) -> Option<Vec<Key>> {
        let OwnerNode { owner: Seen::Departing(owner), dependents, .. } = self.0.get(uid)? else { return None };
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
        assert_eq!(index.dependents_of_departing("owner"), None);
        assert_eq!(note(&mut index, Some(&owner), Some(&going)), ["owner", "child"]);
        assert_eq!(note(&mut index, Some(&child), None), ["owner"]);
        assert_eq!(index.dependents_of_departing("owner"), Some(vec![]));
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
