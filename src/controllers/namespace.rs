//! Deletes the contents of a terminating namespace, and then removes its finalizer.

mod aggregated;
mod progress;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};

use self::progress::DeletionProgress;
use super::{Controller, Next, WRITES_AT_ONCE, finalizers, system_client};
use crate::api::{Client, DeleteOptions};
use crate::cluster::Cluster;
use crate::kinds::namespace::FINALIZER;
use crate::kinds::{Propagation, conditions};
use crate::status::{Optional, Result, Status};
use crate::store::{Event, Key, Object};

const NAMESPACES: &str = "namespaces";
/// The only system namespace that may be deleted. It is recreated empty.
const NODE_LEASES: &str = "kube-node-lease";
const WHILE_AGGREGATED_REMAIN: Duration = Duration::from_secs(2);

pub struct NamespaceDeletion;

impl Controller for NamespaceDeletion {
    const NAME: &'static str = "namespace";

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let has_same_finalizers = |(old, new): (&Object, &Object)| old.meta().finalizers == new.meta().finalizers;
        if event.key.resource() == NAMESPACES
            || !event.old.as_deref().zip(event.new.as_deref()).is_some_and(has_same_finalizers)
        {
            wake_if_terminating(cluster, namespace_of(&event.key), wake);
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        // This reads only the store, so that loading a tenant does not build its catalog.
        let all: Vec<_> = cluster.store.resources().iter().flat_map(|own| cluster.store.peek_all(own, "")).collect();
        let names: BTreeSet<_> = all.iter().map(|object| namespace_of(object.key())).chain([NODE_LEASES]).collect();
        names.into_iter().for_each(|name| wake_if_terminating(cluster, name, wake));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        // The content is listed before the namespace is read, so that none of it can belong to a later namespace of the
        // same name.
        let found = content(cluster, key.name());
        let namespace = cluster.store.get(key);
        if namespace.as_ref().is_some_and(|namespace| !namespace.meta().is_deleting()) {
            return Ok(Next::Never);
        }
        let client = system_client(cluster);
        let mut failures = delete_all(&client, if namespace.is_some() { next_to_delete(found) } else { found }).await;
        let mut next = Next::Never;
        match namespace {
            Some(namespace) => {
                let mut progress = DeletionProgress::of(&content(cluster, key.name()), &failures);
                if !progress.waits_for_pods && aggregated::empty(cluster, key.name(), &mut progress).await {
                    next = Next::After(WHILE_AGGREGATED_REMAIN);
                }
                report(&client, &namespace, &progress).await.optional()?;
            }
            None if key.name() == NODE_LEASES && cluster.catalog().stored("leases.coordination.k8s.io").is_some() => {
                client.create(NAMESPACES, json!({"metadata": {"name": NODE_LEASES}})).await?;
            }
            None => {}
        }
        failures.pop().map_or(Ok(next), Err)
    }
}

fn namespace_of(key: &Key) -> &str {
    if key.resource() == NAMESPACES { key.name() } else { key.namespace() }
}

/// Also wakes a namespace that is gone: a create may have passed admission before its deletion and committed after it.
fn wake_if_terminating(cluster: &Cluster, name: &str, wake: &mut dyn FnMut(Key)) {
    let key = Key::new(NAMESPACES, "", name);
    if !name.is_empty() && cluster.store.peek(&key).is_none_or(|namespace| namespace.meta().is_deleting()) {
        wake(key);
    }
}

/// All stored objects in a namespace.
fn content(cluster: &Cluster, namespace: &str) -> Vec<Arc<Object>> {
    let catalog = cluster.catalog();
    let namespaced = catalog.all_stored().filter(|resource| resource.info.namespaced);
    let resources: BTreeSet<_> = namespaced.map(|resource| resource.storage.as_str()).collect();
    resources.into_iter().flat_map(|resource| cluster.store.list(resource, namespace)).collect()
}

/// Pods are deleted first, so that none outlives the NetworkPolicies and Secrets that it was started with.
fn next_to_delete(mut objects: Vec<Arc<Object>>) -> Vec<Arc<Object>> {
    let is_pod = |object: &Arc<Object>| object.key().resource() == "pods";
    if objects.iter().any(is_pod) {
        objects.retain(is_pod);
    }
    objects
}

async fn delete_all(client: &Client, mut objects: Vec<Arc<Object>>) -> Vec<Status> {
    objects.retain(|object| !object.meta().is_deleting());
    let delete = |object: Arc<Object>| async move {
        let options = DeleteOptions { propagation: Some(Propagation::Background), ..DeleteOptions::only(&object) };
        client.delete(object.key(), &options).await.optional().err()
    };
    let outcomes = futures::stream::iter(objects).map(delete).buffer_unordered(WRITES_AT_ONCE);
    outcomes.filter_map(std::future::ready).collect().await
}

async fn report(client: &Client, namespace: &Object, progress: &DeletionProgress) -> Result<()> {
    let now = Timestamp::now();
    let set_conditions = |namespace: &mut Value| {
        progress.conditions().into_iter().for_each(|condition| conditions::set(namespace, condition, now));
        Ok(())
    };
    client.update(namespace, "status", set_conditions).await?;
    if progress.is_done() {
        client.update(namespace, "finalize", finalizers::without("spec.finalizers", FINALIZER)).await?;
    }
    Ok(())
}
