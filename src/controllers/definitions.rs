//! The CustomResourceDefinition controller: passes the names that one CRD frees on to others, and deletes the objects
//! of a deleted CRD.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde_json::Value;

use super::{Controller, Next};
use crate::api::crd::{establish, group_of, is_settled};
use crate::api::{Client, DeleteOptions, Origin};
use crate::cluster::Cluster;
use crate::cluster::catalog::crd::definition_key;
use crate::kinds::definition::DEFINITIONS;
use crate::kinds::definition::status::{self, CLEANUP_FINALIZER};
use crate::status::{Optional, Result};
use crate::store::{Change, Event, Key, Object};

/// How many deletions run concurrently, so that they share the log's syncs.
const DELETIONS_AT_ONCE: usize = 32;

pub struct CrdController;

impl Controller for CrdController {
    const NAME: &'static str = "definitions";

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let resource = event.key.resource();
        if resource == DEFINITIONS {
            let neighbours = cluster.store.peek_all(DEFINITIONS, "").into_iter();
            let neighbours = neighbours.filter(|other| group_of(other.name()) == group_of(event.key.name()));
            neighbours.for_each(|other| wake(other.key().clone()));
            if event.new.is_none() {
                wake(event.key.clone());
            }
        } else if (event.old.is_none() || event.new.is_none()) && cluster.is_custom(resource) {
            let key = definition_key(resource);
            if cluster.store.peek(&key).is_none_or(|definition| definition.meta().is_deleting()) {
                wake(key);
            }
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        cluster.store.peek_all(DEFINITIONS, "").iter().for_each(|definition| wake(definition.key().clone()));
        let stored = cluster.store.resources();
        stored
            .iter()
            .filter(|resource| cluster.is_custom(resource))
            .for_each(|resource| wake(definition_key(resource)));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        match cluster.store.get(key) {
            None => remove_strays(cluster, key).await?,
            Some(definition) if definition.meta().is_deleting() => clean_up(cluster, &definition).await?,
            Some(definition) if !is_settled(&definition) => establish(cluster, key.name()).await?,
            Some(_) => {}
        }
        Ok(Next::Never)
    }
}

async fn clean_up(cluster: &Arc<Cluster>, definition: &Object) -> Result<()> {
    if !definition.meta().finalizers.iter().any(|finalizer| finalizer == CLEANUP_FINALIZER) {
        return Ok(());
    }
    let is_served = cluster.catalog().stored(definition.name()).is_some_and(|resource| resource.defined.is_some());
    let objects = || if is_served { cluster.store.peek_all(definition.name(), "") } else { Vec::new() };
    let report = async |step: fn(&mut Value, Timestamp)| {
        let change = |definition: &mut Value| {
            step(definition, Timestamp::now());
            Ok(())
        };
        Client::new(cluster, "kube-apiserver", Origin::Host).update(definition, "status", change).await.optional()
    };
    let mut undeleted = objects();
    undeleted.retain(|object| !object.meta().is_deleting());
    if !undeleted.is_empty() {
        report(status::note_deletion_in_progress).await?;
    }
    let client = &Client::new(cluster, "kube-apiserver", Origin::Tenant);
    let deletions = futures::stream::iter(undeleted).map(|object| async move {
        client.delete(object.key(), &DeleteOptions::only(&object)).await.optional().map(drop)
    });
    deletions.buffer_unordered(DELETIONS_AT_ONCE).try_collect::<()>().await?;
    if objects().is_empty() {
        report(status::finish_deletion).await?;
    }
    Ok(())
}

/// Removes custom objects that outlived their CRD, because someone removed its finalizer or a create raced with its
/// deletion. A later CRD of the same name, which may have another scope or kind, must not find them.
async fn remove_strays(cluster: &Arc<Cluster>, key: &Key) -> Result<()> {
    let definition = cluster.store.lock(key).await?;
    if definition.current().is_none() && cluster.is_custom(key.name()) {
        for object in cluster.store.peek_all(key.name(), "") {
            let lock = cluster.store.lock(object.key()).await?;
            if lock.current().is_some() {
                cluster.store.commit(vec![Change::delete(&lock)]).await?;
            }
        }
    }
    Ok(())
}
