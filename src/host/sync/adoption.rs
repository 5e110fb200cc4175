//! Takes over the host objects of a tenant that is restored in another installation with `--take-over`. The
//! installation label says which of the two may touch an object, so deleting the tenant that was left behind deletes
//! nothing that has moved.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use crate::cluster::Cluster;
use crate::host::client::MERGE_PATCH;
use crate::host::kind::Kind;
use crate::host::names;
use crate::host::namespaces::adoption_patch;
use crate::host::object::HostObjects;
use crate::host::record::{HostNamespace, SYNC_RECORDS, SyncRecord};
use crate::host::view::meta;
use crate::status::Result;
use crate::store::Key;

const ADOPTIONS_AT_ONCE: usize = 16;

/// Adopts a restored tenant's host objects. After this, the installation that the tenant came from cannot delete any
/// that the tenant still needs.
pub async fn adopt_all(objects: &HostObjects, cluster: &Arc<Cluster>) -> Result<()> {
    let records = cluster.store.list(SYNC_RECORDS, "");
    let restored = records
        .iter()
        .filter(|record| record.record::<SyncRecord>().is_ok_and(|record| record.adopts || record.restored));
    let keys: Vec<_> = restored.map(|record| record.key().clone()).chain([HostNamespace::key()]).collect();
    let adoptions = futures::stream::iter(keys).map(|key| async move { adopt(objects, cluster, &key).await.map(drop) });
    adoptions.buffer_unordered(ADOPTIONS_AT_ONCE).try_collect().await
}

/// Takes over the object of a record that asks for that. Returns false while it waits for the host.
pub async fn adopt(objects: &HostObjects, cluster: &Arc<Cluster>, key: &Key) -> Result<bool> {
    let lock = cluster.store.lock(key).await?;
    if *key == HostNamespace::key() {
        return objects.namespaces.adopt(cluster, &lock).await.map(|()| true);
    }
    let Some(record) = SyncRecord::under(&lock)?.filter(|record| record.adopts || record.restored) else {
        return Ok(true);
    };
    let host_namespace = objects.config.namespace_of(cluster)?;
    let host_object = objects.get(cluster, &host_namespace, &record.source);
    if let Some(found) = host_object.find().await?.filter(|found| record.adopts || !objects.config.is_foreign(found)) {
        let (kind, is_foreign) = (record.source.kind, objects.config.is_foreign(&found));
        // A pod has the other gateway's addresses in its spec, so it is recreated.
        if kind == Kind::Pod && is_foreign {
            return host_object.delete(&found, None).await.map(|()| false);
        }
        // A claim that was recreated since the snapshot keeps its volume.
        let own = cluster.store.get(&record.source.key()).filter(|_| kind == Kind::Claim);
        let own = own.filter(|own| meta(&found).annotation(names::UID_ANNOTATION) != Some(own.uid()));
        let mut patch = adoption_patch(&objects.config, &found);
        own.iter().for_each(|own| patch["metadata"]["annotations"][names::UID_ANNOTATION] = own.uid().into());
        if is_foreign || own.is_some() {
            host_object.patch("", MERGE_PATCH, &patch, false).await?;
        }
    }
    host_object.amend(&lock, &SyncRecord { restored: false, adopts: false, ..record.clone() }).await.map(|()| true)
}
