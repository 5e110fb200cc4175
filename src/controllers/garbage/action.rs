//! Decides from the state of an object's owners whether to keep it, delete it, or remove some owner references.

pub use crate::cluster::dependents::{DeletionFinalizer, FOREGROUND, ORPHAN};
use crate::kinds::Propagation;
use crate::store::Meta;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnerState {
    Present,
    /// Being deleted in the foreground.
    Waiting,
    Absent,
    /// It cannot be looked up.
    Unknown,
}

impl OwnerState {
    /// The state of an owner that exists.
    pub fn of(owner: &Meta) -> Self {
        if DeletionFinalizer::of(owner) == Some(DeletionFinalizer::Foreground) { Self::Waiting } else { Self::Present }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum GcAction<'a> {
    Keep,
    /// Keep the object, but remove its owner references to these UIDs.
    RemoveOwners(Vec<&'a str>),
    Delete(Propagation),
}

impl<'a> GcAction<'a> {
    /// `owners` has the UID and the state of each owner.
    pub fn of(meta: &Meta, owners: &[(&'a str, OwnerState)], has_dependents: bool) -> Self {
        let is_lost = |owner_state: &OwnerState| matches!(owner_state, OwnerState::Waiting | OwnerState::Absent);
        let lost: Vec<_> = owners.iter().filter(|(_, owner_state)| is_lost(owner_state)).map(|(uid, _)| *uid).collect();
        let is_awaited = owners.iter().any(|(_, owner_state)| *owner_state == OwnerState::Waiting);
        match DeletionFinalizer::planned(meta) {
            _ if lost.is_empty() => Self::Keep,
            _ if lost.len() < owners.len() => Self::RemoveOwners(lost),
            _ if is_awaited && has_dependents => Self::Delete(Propagation::Foreground),
            Some(DeletionFinalizer::Orphan) => Self::Delete(Propagation::Orphan),
            Some(DeletionFinalizer::Foreground) => Self::Delete(Propagation::Foreground),
            None => Self::Delete(Propagation::Background),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::OwnerState::{Absent, Present, Unknown, Waiting};
    use super::*;

    #[test]
    fn an_object_goes_only_when_every_owner_is_known_to_be_going() {
        for (owners, finalizer, has_dependents, action) in [
            (&[][..], None, false, GcAction::Keep),
            (&[("a", Present)], None, false, GcAction::Keep),
            (&[("a", Unknown)], None, false, GcAction::Keep),
            (&[("a", Present), ("b", Absent), ("c", Waiting)], None, false, GcAction::RemoveOwners(vec!["b", "c"])),
            (&[("a", Unknown), ("b", Absent)], None, false, GcAction::RemoveOwners(vec!["b"])),
            (&[("a", Absent)], None, true, GcAction::Delete(Propagation::Background)),
            (&[("a", Absent)], Some(ORPHAN), true, GcAction::Delete(Propagation::Orphan)),
            (&[("a", Absent)], Some(FOREGROUND), true, GcAction::Delete(Propagation::Foreground)),
            (&[("a", Waiting)], None, false, GcAction::Delete(Propagation::Background)),
            (&[("a", Absent), ("b", Waiting)], None, true, GcAction::Delete(Propagation::Foreground)),
        ] {
            let meta = Meta { finalizers: finalizer.into_iter().map(Into::into).collect(), ..Meta::default() };
            assert_eq!(GcAction::of(&meta, owners, has_dependents), action, "{owners:?} {finalizer:?}");
        }
    }
}
