//! Empties a namespace in the tenant's aggregated APIs. Their changes produce no events here, so this is polled.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::progress::DeletionProgress;
use crate::api::aggregation::{AggregatedObject, Collection, Collections};
use crate::api::{DeleteOptions, Preconditions};
use crate::cluster::Cluster;
use crate::kinds::Propagation;
use crate::status::Result;

const DELETIONS_AT_ONCE: usize = 8;

/// Deletes the namespace's objects, adds those that remain to `progress`, and returns whether any may remain.
pub async fn empty(cluster: &Arc<Cluster>, namespace: &str, progress: &mut DeletionProgress) -> bool {
    let Collections { available, unavailable } = Collections::of(cluster);
    let mut has_remaining = !unavailable.is_empty();
    progress.note_undiscovered(unavailable);
    for collection in available.iter().filter(|collection| collection.namespaced) {
        let outcome = delete_all(cluster, collection, namespace).await;
        has_remaining |= !outcome.as_ref().is_ok_and(Vec::is_empty);
        match outcome {
            Ok(left) => left.iter().for_each(|object| {
                progress.count(&collection.name(), object.meta.finalizers.iter().map(AsRef::as_ref));
            }),
            Err(failure) => progress.note_failure(collection.name(), &failure),
        }
    }
    has_remaining
}

/// Returns the objects that are still there.
async fn delete_all(cluster: &Arc<Cluster>, collection: &Collection, namespace: &str) -> Result<Vec<AggregatedObject>> {
    let found = collection.list(cluster, namespace).await?;
    if found.iter().all(|object| object.meta.is_deleting()) {
        return Ok(found);
    }
    let undeleted: Vec<_> = found.into_iter().filter(|object| !object.meta.is_deleting()).collect();
    let delete = |object: AggregatedObject| async move {
        let preconditions = Preconditions { uid: Some(object.meta.uid.to_string()), resource_version: None };
        let options = DeleteOptions { propagation: Some(Propagation::Background), preconditions, grace_seconds: None };
        collection.delete(cluster, &object, &options).await
    };
    futures::stream::iter(undeleted).map(delete).buffer_unordered(DELETIONS_AT_ONCE).try_collect::<()>().await?;
    collection.list(cluster, namespace).await
}
