//! A StatefulSet's volume claims. The retention policy only chooses their owner; the garbage collector does the rest.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Spec, StatefulSet};
use crate::controllers::workload::pod::{POD, Phase, Pod};
use crate::controllers::workload::{CLAIMS, MAX_WRITES, template};
use crate::kinds::optional::OptionalMap;
use crate::status::{Result, Status};
use crate::store::{Object, Owner};
use crate::unstructured::{self, put, text};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum RetentionPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    when_deleted: RetentionPolicy,
    when_scaled: RetentionPolicy,
}

/// The object that owns a claim, so that the claim is deleted with it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ClaimOwner {
    Set,
    Pod,
}

impl Retention {
    fn claim_owner(&self, is_surplus: bool) -> Option<ClaimOwner> {
        match (self.when_scaled, self.when_deleted) {
            (RetentionPolicy::Delete, _) if is_surplus => Some(ClaimOwner::Pod),
            (_, RetentionPolicy::Delete) => Some(ClaimOwner::Set),
            _ => None,
        }
    }
}

impl Spec {
    /// Each claim template, with the name of the claim that it gives this pod.
    fn claims<'a>(&'a self, pod: &'a str) -> impl Iterator<Item = (&'a Value, String)> {
        self.volume_claim_templates.iter().map(move |claim| (claim, format!("{}-{pod}", text(claim, "metadata.name"))))
    }
}

impl StatefulSet<'_> {
    /// Adds a volume for each claim to the pod. It replaces a volume of the same name.
    pub(super) fn mount_claims(&self, pod: &mut Value, name: &str) {
        let volume = |(template, claim): (&Value, String)| json!({"name": text(template, "metadata.name"), "persistentVolumeClaim": {"claimName": claim}});
        let mut volumes: Vec<_> = self.spec.claims(name).map(volume).collect();
        for own in unstructured::each(pod, "spec.volumes") {
            if volumes.iter().all(|volume| volume["name"] != own["name"]) {
                volumes.push(own.take());
            }
        }
        put(pod, "spec.volumes", volumes);
    }

    pub(super) async fn create_claims(&self, pod: &str) -> Result<()> {
        let work = self.work;
        let claims: Vec<_> = self.spec.claims(pod).collect();
        for (template, name) in claims {
            if let Some(existing) = work.get(CLAIMS, &name) {
                // A claim that an earlier pod of this name owns is about to be garbage-collected.
                let is_doomed = POD.controller_of(&existing).is_some_and(|owner| owner.name() == pod)
                    && work.get(POD.resource, pod).is_none();
                if is_doomed || existing.meta().is_deleting() {
                    return Err(Status::unavailable(format_args!("pvc {name} is being deleted")));
                }
                continue;
            }
            let mut claim = template::instance(template);
            put(&mut claim, "metadata.name", name.as_str());
            unstructured::copy(&mut claim, "metadata.finalizers", template);
            self.spec
                .selector
                .match_labels
                .entries()
                .iter()
                .for_each(|(key, value)| template::label(&mut claim, key, value));
            if self.spec.persistent_volume_claim_retention_policy.claim_owner(false).is_some() {
                unstructured::push(&mut claim, "metadata.ownerReferences", work.reference());
            }
            if let Err(mut refusal) = work.create(CLAIMS, claim).await {
                refusal.message = format!("failed to create PVC {name}: {refusal}");
                return Err(refusal);
            }
            let message = format!("create Claim {name} Pod {pod} in StatefulSet {} success", work.name());
            work.events().normal(&work.object, "SuccessfulCreate", message).await;
        }
        Ok(())
    }

    /// Gives the claims of existing pods the owner that the retention policy asks for, and creates the missing claims
    /// of pending pods.
    pub(super) async fn reconcile_claims(&self) -> Result<()> {
        let (mut transfers, mut lacking) = (Vec::new(), Vec::new());
        for (ordinal, pod) in &self.pods {
            let is_surplus = !self.spec.ordinals().contains(ordinal);
            let claim_owner = self.spec.persistent_volume_claim_retention_policy.claim_owner(is_surplus);
            let claims: Vec<_> = self.spec.claims(pod.name()).map(|(_, name)| self.work.get(CLAIMS, &name)).collect();
            if claims.iter().any(Option::is_none) && pod.phase == Phase::Pending && !pod.is_deleting() && !is_surplus {
                lacking.push(Box::pin(self.create_claims(pod.name())));
            }
            for claim in claims.into_iter().flatten() {
                if let Some(claim_owner) =
                    new_owner(&claim.meta().owner_references, &self.work.object, &pod.object, claim_owner)
                {
                    transfers.push(self.transfer(claim, pod, claim_owner));
                }
            }
        }
        let is_all = transfers.len() <= MAX_WRITES;
        self.work.batch(transfers).await?;
        if !is_all {
            return Err(Status::unavailable("more claims need a new owner"));
        }
        self.work.batch(lacking).await
    }

    async fn transfer(&self, claim: Arc<Object>, pod: &Pod, claim_owner: Option<ClaimOwner>) -> Result<()> {
        let change = |stored: &mut Value| {
            let is_other =
                |owner: &Value| !is_ours(text(owner, "kind"), text(owner, "name"), &self.work.object, &pod.object);
            unstructured::retain(stored, "metadata.ownerReferences", is_other);
            match claim_owner {
                Some(ClaimOwner::Set) => unstructured::push(stored, "metadata.ownerReferences", self.work.reference()),
                Some(ClaimOwner::Pod) => {
                    unstructured::push(stored, "metadata.ownerReferences", POD.reference(&pod.object))
                }
                None => {}
            }
        };
        self.work.update_unchanged(&claim, "", &change).await.map(drop)
    }
}

fn is_ours(kind: &str, name: &str, set: &Object, pod: &Object) -> bool {
    (kind, name) == ("StatefulSet", set.name()) || (kind, name) == (POD.name, pod.name())
}

/// The owner that a claim should be given, unless its owners are right already. A claim that something else controls
/// is outside the policy.
fn new_owner(owners: &[Owner], set: &Object, pod: &Object, wanted: Option<ClaimOwner>) -> Option<Option<ClaimOwner>> {
    let (ours, others): (Vec<_>, Vec<_>) = owners.iter().partition(|owner| is_ours(&owner.kind, &owner.name, set, pod));
    let claim_owner = wanted.filter(|_| others.iter().all(|owner| !owner.controller));
    let uid = claim_owner.map(|claim_owner| if claim_owner == ClaimOwner::Set { set.uid() } else { pod.uid() });
    (!ours.iter().map(|owner| owner.uid.as_str()).eq(uid)).then_some(claim_owner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_policy_chooses_the_owner() {
        let object = |name| Object::sample("", &json!({"metadata": {"name": name, "uid": name}}));
        let owner = |kind: &str, name: &str| Owner {
            kind: kind.into(),
            name: name.into(),
            uid: name.into(),
            controller: true,
            ..Owner::default()
        };
        let (set, pod, other) = ([owner("StatefulSet", "web")], [owner("Pod", "web-0")], [owner("Backup", "web")]);
        let (keep, delete) = (RetentionPolicy::Retain, RetentionPolicy::Delete);
        for (when_deleted, when_scaled, is_surplus, owners, expected) in [
            (keep, keep, true, &[][..], None),
            (keep, keep, false, &set, Some(None)),
            (delete, keep, true, &[], Some(Some(ClaimOwner::Set))),
            (delete, keep, false, &set, None),
            (keep, delete, false, &[], None),
            (keep, delete, false, &pod, Some(None)),
            (delete, delete, true, &set, Some(Some(ClaimOwner::Pod))),
            (delete, delete, true, &other, None),
        ] {
            let wanted = Retention { when_deleted, when_scaled }.claim_owner(is_surplus);
            assert_eq!(new_owner(owners, &object("web"), &object("web-0"), wanted), expected, "{owners:?}");
        }
    }
}
