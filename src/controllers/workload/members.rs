//! Finds the objects that a controller owns, and adopts and releases them.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use super::pod::Pod;
use super::{MAX_WRITES, PODS, SyncContext, Unread, View};
use crate::schema::selector::Selector;
use crate::status::{Result, Status};
use crate::store::Object;
use crate::unstructured;

/// An object's `spec.selector`. With none, it selects nothing.
pub struct SpecSelector(Option<Selector>);

impl SpecSelector {
    pub fn of(object: &Object) -> Arc<Self> {
        object.memo(|object| Self(Self::read(object)))
    }

    fn read(object: &Object) -> Option<Selector> {
        #[derive(Default, Deserialize)]
        struct Spec<S> {
            selector: Option<S>,
        }
        if matches!(object.key().resource(), "services" | "replicationcontrollers") {
            let labels = object.view::<View<Spec<BTreeMap<String, String>>, Unread>>().ok()?.spec.selector?;
            (!labels.is_empty()).then(|| Selector::from_labels(&labels))
        } else {
            Selector::from_api(&object.view::<View<Spec<LabelSelector>, Unread>>().ok()?.spec.selector?).ok()
        }
    }

    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.0.as_ref().is_some_and(|selector| selector.matches(&object.meta().labels))
    }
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
    /// The objects that this one controls and selects.
    pub fn members(&self, resource: &str) -> Vec<Arc<Object>> {
        self.having(resource, ClaimAction::Keep)
    }

    /// The objects that this one could adopt.
    pub fn orphans(&self, resource: &str) -> Vec<Arc<Object>> {
        self.having(resource, ClaimAction::Adopt)
    }

    fn having(&self, resource: &str, wanted: ClaimAction) -> Vec<Arc<Object>> {
        let (selection, mut objects) = (SpecSelector::of(&self.object), self.list(resource));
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
        for object in self.list(resource) {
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
