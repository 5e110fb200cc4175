//! Removes the protection finalizer from a deleted claim, volume or volume attributes class once nothing uses it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, Volume};
use serde_json::Value;

use super::{Controller, Next, finalizers, system_client};
use crate::admission::plugins::storage::{ATTRIBUTES_CLASSES, CLAIMS, VOLUMES, protect, protection};
use crate::cluster::Cluster;
use crate::kinds::claim;
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::pod::Pod;
use crate::status::{Optional, Result};
use crate::store::{Event, Key, Meta, Object, Store};

pub struct StorageProtection;

impl Controller for StorageProtection {
    const NAME: &'static str = "storage-protection";

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let resource = event.key.resource();
        if protection(resource).is_some() {
            wake(event.key.clone());
        }
        let (used, namespace) = match resource {
            "pods" if event.new.as_ref().is_none_or(|pod| pod.meta().is_deleting()) => (CLAIMS, event.key.namespace()),
            CLAIMS | VOLUMES => (ATTRIBUTES_CLASSES, ""),
            _ => return,
        };
        let deleted = cluster.store.peek_all(used, namespace).into_iter().filter(|used| used.meta().is_deleting());
        deleted.for_each(|used| wake(used.key().clone()));
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        let all = [CLAIMS, VOLUMES, ATTRIBUTES_CLASSES].map(|resource| cluster.store.peek_all(resource, ""));
        all.iter().flatten().for_each(|object| wake(object.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let Some((object, finalizer)) = cluster.store.get(key).zip(protection(key.resource())) else {
            return Ok(Next::Never);
        };
        // With a host, cluster-scoped storage objects are synced from the host, which decides when they are created and
        // deleted.
        let is_ours = key.resource() == CLAIMS || cluster.backend.host().is_none();
        match (object.meta().is_deleting(), finalizers::has(object.meta(), finalizer)) {
            (true, true) if !is_in_use(&cluster.store, &object)? => {
                finalizers::remove(&system_client(cluster), &object, finalizer).await?;
            }
            (false, false) if is_ours => {
                let restore = |object: &mut Value| {
                    protect(object, finalizer);
                    Ok(())
                };
                system_client(cluster).update(&object, "", restore).await.optional()?;
            }
            _ => {}
        }
        Ok(Next::Never)
    }
}

fn is_in_use(store: &Store, object: &Object) -> Result<bool> {
    let name = object.name();
    Ok(match object.key().resource() {
        CLAIMS => any(store, "pods", object.namespace(), |pod| uses(&pod, name, object.meta()))?,
        VOLUMES => object.view::<PersistentVolume>()?.status.is_some_and(|status| status.phase.text() == "Bound"),
        _ => {
            let names_it = |volume: PersistentVolume| {
                volume.spec.is_some_and(|spec| spec.volume_attributes_class_name.text() == name)
            };
            any(store, VOLUMES, "", names_it)?
                || any(store, CLAIMS, "", |claim| claim::attributes_classes(&claim).any(|class| class == name))?
        }
    })
}

fn any<T: serde::de::DeserializeOwned>(
    store: &Store,
    resource: &str,
    namespace: &str,
    test: impl Fn(T) -> bool,
) -> Result<bool> {
    for object in store.peek_all(resource, namespace) {
        if test(object.view()?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A pod with no node does not count: it cannot start on a claim that is being deleted.
fn uses(Pod { metadata, spec, .. }: &Pod, name: &str, claim: &Meta) -> bool {
    // A pod that has stopped may be waiting for its own ephemeral claims to be deleted.
    let holds_its_own = metadata.deletion_grace_period_seconds != Some(0)
        && claim.controller().is_some_and(|owner| owner.uid == metadata.uid.text());
    let is_claim = |volume: &Volume| {
        volume.persistent_volume_claim.as_ref().is_some_and(|source| source.claim_name == name)
            || (holds_its_own
                && volume.ephemeral.is_some()
                && format!("{}-{}", metadata.name.text(), volume.name) == name)
    };
    spec.node_name.given().is_some() && spec.volumes.items().iter().any(is_claim)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_is_used_by_placed_pods_that_mount_it() {
        let claim = serde_json::from_value(json!({"ownerReferences": [{"uid": "owner", "controller": true}]})).unwrap();
        let named = |name| json!({"name": "v", "persistentVolumeClaim": {"claimName": name}});
        let own = json!({"name": "v", "ephemeral": {}});
        for (volume, node, uid, grace, used) in [
            (named("p-v"), "n", "any", Some(0), true),
            (named("p-v"), "", "any", None, false),
            (named("other"), "n", "any", None, false),
            (own.clone(), "n", "owner", Some(30), true),
            (own.clone(), "n", "owner", Some(0), false),
            (own, "n", "any", None, false),
        ] {
            let metadata = json!({"name": "p", "uid": uid, "deletionGracePeriodSeconds": grace});
            let pod = json!({"metadata": metadata, "spec": {"nodeName": node, "volumes": [volume]}});
            assert_eq!(uses(&serde_json::from_value(pod.clone()).unwrap(), "p-v", &claim), used, "{pod}");
        }
    }
}
