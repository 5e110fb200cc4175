//! Finds the objects that a controller owns, and adopts and releases them.

use std::sync::Arc;

use serde_json::Value;

use super::pod::Pod;
use super::{MAX_WRITES, PODS, SyncContext};
use crate::cluster::selectors::{ByLabel, SpecSelector, narrowest_terms};
use crate::status::{Result, Status};
use crate::store::{Index, Object, Term};
use crate::unstructured;

/// Indexes objects by their controller, and those that have none by their labels.
struct ByController;

impl Index for ByController {
    fn terms(object: &Object) -> Vec<Term> {
        match object.meta().controller() {
            Some(owner) => vec![controller_term(object.namespace(), &owner.uid)],
            None => ByLabel::terms(object),
        }
    }
}

fn controller_term(namespace: &str, uid: &str) -> Term {
    Term::of((namespace, uid))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ClaimAction {
    Keep,
    Adopt,
    Release,
    Ignore,
}

fn claim(owner: &Object, selection: &SpecSelector, object: &Object) -> ClaimAction {
    let is_leaving = owner.meta().is_deleting();
    match object.meta().controller() {
        Some(other) if other.uid != owner.uid() => ClaimAction::Ignore,
        Some(_) if selection.matches(object) => ClaimAction::Keep,
        Some(_) if !is_leaving => ClaimAction::Release,
        None if !is_leaving && !object.meta().is_deleting() && selection.matches(object) => ClaimAction::Adopt,
        _ => ClaimAction::Ignore,
    }
}

impl SyncContext {
    /// The objects in the same namespace whose controller has this UID.
    pub fn controlled_by(&self, resource: &str, uid: &str) -> Vec<Arc<Object>> {
        self.cluster.store.index::<ByController>(resource).get(&[controller_term(self.object.namespace(), uid)])
    }

    /// The objects that this one controls.
    pub fn controlled(&self, resource: &str) -> Vec<Arc<Object>> {
        self.sizing_batches(self.controlled_by(resource, self.object.uid()))
    }

    /// The objects that this one controls, and the orphans that its selector may match.
    fn claimable(&self, resource: &str, selection: &SpecSelector) -> Vec<Arc<Object>> {
        let (index, namespace) = (self.cluster.store.index::<ByController>(resource), self.object.namespace());
        let mut terms = selection.get().map(|own| narrowest_terms(&index, namespace, own)).unwrap_or_default();
        terms.push(controller_term(namespace, self.object.uid()));
        self.sizing_batches(index.get(&terms))
    }

    /// The objects that this one controls and selects.
    pub fn members(&self, resource: &str) -> Vec<Arc<Object>> {
        self.having(resource, ClaimAction::Keep)
    }

    /// The objects that this one could adopt.
    pub fn orphans(&self, resource: &str) -> Vec<Arc<Object>> {
        self.having(resource, ClaimAction::Adopt)
    }

    fn having(&self, resource: &str, wanted: ClaimAction) -> Vec<Arc<Object>> {
        let selection = SpecSelector::of(&self.object);
        let mut objects = self.claimable(resource, &selection);
        objects.retain(|object| claim(&self.object, &selection, object) == wanted);
        objects
    }

    /// Adopts the `eligible` orphans that the selector matches, releases the objects that it no longer matches, and
    /// returns the [`Self::members`].
    pub async fn claim(
        &self,
        resource: &str,
        eligible: &(dyn Fn(&Arc<Object>) -> bool + Sync),
    ) -> Result<Vec<Arc<Object>>> {
        let selection = SpecSelector::of(&self.object);
        let (mut kept, mut transfers) = (Vec::new(), Vec::new());
        for object in self.claimable(resource, &selection) {
            match claim(&self.object, &selection, &object) {
                ClaimAction::Keep => kept.push(object),
                ClaimAction::Adopt if eligible(&object) => transfers.push(self.transfer(object, ClaimAction::Adopt)),
                ClaimAction::Release => transfers.push(self.transfer(object, ClaimAction::Release)),
                ClaimAction::Adopt | ClaimAction::Ignore => {}
            }
        }
        if transfers.is_empty() {
            return Ok(kept);
        }
        let is_all = transfers.len() <= MAX_WRITES;
        self.batch(transfers).await?;
        // Continuing with some orphans not adopted would create duplicates of them.
        match is_all && !self.is_stale() {
            true => Ok(self.members(resource)),
            false => Err(Status::unavailable("there is more to adopt or release")),
        }
    }

    pub async fn claim_pods(&self, eligible: &(dyn Fn(&Pod) -> bool + Sync)) -> Result<Vec<Pod>> {
        let pods = self.claim(PODS, &|pod| eligible(&Pod::new(pod.clone()))).await?;
        Ok(pods.into_iter().map(Pod::new).collect())
    }

    async fn transfer(&self, object: Arc<Object>, claim: ClaimAction) -> Result<()> {
        // An owner that is being deleted must not take back what the garbage collector has just orphaned.
        if self.is_stale() {
            return Ok(());
        }
        let change = |member: &mut Value| {
            unstructured::retain(member, "metadata.ownerReferences", |owner| owner["uid"] != self.object.uid());
            if claim == ClaimAction::Adopt {
                unstructured::push(member, "metadata.ownerReferences", self.reference());
            }
        };
        self.update_unchanged(&object, "", &change).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn members_are_kept_adopted_and_released() {
        let object = |resource, app, owner: &str, deleting: bool| {
            let owners: &[Value] = if owner.is_empty() { &[] } else { &[json!({"uid": owner, "controller": true})] };
            let deleted = deleting.then_some("2025-01-01T00:00:00Z");
            let metadata =
                json!({"uid": "me", "labels": {"app": app}, "ownerReferences": owners, "deletionTimestamp": deleted});
            Object::sample(resource, &json!({"metadata": metadata, "spec": {"selector": {"app": "web"}}}))
        };
        for (owner_is_deleting, app, controller, is_deleting, expected) in [
            (false, "web", "me", false, ClaimAction::Keep),
            (true, "web", "me", true, ClaimAction::Keep),
            (false, "db", "me", false, ClaimAction::Release),
            (true, "db", "me", false, ClaimAction::Ignore),
            (false, "web", "", false, ClaimAction::Adopt),
            (true, "web", "", false, ClaimAction::Ignore),
            (false, "web", "", true, ClaimAction::Ignore),
            (false, "db", "", false, ClaimAction::Ignore),
            (false, "web", "other", false, ClaimAction::Ignore),
        ] {
            let owner = object("replicationcontrollers", "", "", owner_is_deleting);
            let found = claim(&owner, &SpecSelector::of(&owner), &object(PODS, app, controller, is_deleting));
            assert_eq!(found, expected, "{owner_is_deleting} {app} {controller} {is_deleting}");
        }
    }
}
