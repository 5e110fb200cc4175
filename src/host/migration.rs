//! Migrates a tenant from one host to another.
//!
//! One commit moves the old host's records to [`LEFT_BEHIND`] and marks every object as a pending create on the new
//! host, so a migration needs neither host to be up. The old host is cleared afterwards. Claims stay there until the
//! tenant returns or is deleted.

use std::sync::Arc;

use super::config::HostConfig;
use super::kind::{Api, Kind};
use super::names::Tenant;
use super::record::{HostNamespace, SYNC_RECORDS, Source, SyncRecord};
use super::rehoming;
use crate::status::Result;
use crate::store::{Change, Dump, Key, Store};

/// The resource that holds the [`HostNamespace`] that a tenant had on each previous host, under that host's name.
pub const PREVIOUS_HOSTS: &str = "hostdepartures.lodger.dev";
/// The resource that holds the records of a tenant's objects on previous hosts. Their namespace is the host's name.
pub const LEFT_BEHIND: &str = "leftcopies.lodger.dev";

pub fn previous_host_key(host: &str) -> Key {
    Key::new(PREVIOUS_HOSTS, "", host)
}

/// Drops a tenant's records of a previous host that has been removed. The objects left there cannot be reached.
pub async fn forget_previous_host(store: &Arc<Store>, host: &str) -> Result<()> {
    let left = store.list(LEFT_BEHIND, host);
    for key in left.iter().map(|record| record.key().clone()).chain([previous_host_key(host)]) {
        let lock = store.lock(&key).await?;
        if lock.current().is_some() {
            store.commit(vec![Change::delete(&lock)]).await?;
        }
    }
    Ok(())
}

/// The dump that must replace a tenant's store before this host can serve it, or `None` if no change is needed.
pub fn moved_here(config: &HostConfig, tenant: Tenant, store: &Store) -> Result<Option<Dump>> {
    let elsewhere = HostNamespace::of(store)?.filter(|host_namespace| host_namespace.host != config.name);
    let earlier =
        store.get(&previous_host_key(&config.name)).map(|stored| stored.record::<HostNamespace>()).transpose()?;
    if elsewhere.is_none() && earlier.is_none() {
        return Ok(None);
    }
    let mut dump = store.dump();
    elsewhere.iter().try_for_each(|host_namespace| leave_host(&mut dump, host_namespace))?;
    match earlier {
        Some(host_namespace) if host_namespace.namespace == config.namespace_for(tenant).namespace => {
            return_to_host(&mut dump, &host_namespace)?
        }
        // The Host has been removed and registered anew, which gave up what was left there.
        _ => dump.remove(|object| {
            *object.key() == previous_host_key(&config.name)
                || (object.key().resource() == LEFT_BEHIND && object.namespace() == config.name)
        }),
    }
    Ok(Some(dump))
}

fn left_behind_key(host: &str, source: &Source) -> Key {
    Key::new(LEFT_BEHIND, host, &format!("{}:{}", source.namespace, source.record_key().name()))
}

fn leave_host(dump: &mut Dump, host_namespace: &HostNamespace) -> Result<()> {
    let records = dump.list(SYNC_RECORDS);
    dump.remove(|object| object.key().resource() == SYNC_RECORDS || *object.key() == HostNamespace::key());
    dump.put_record(&previous_host_key(&host_namespace.host), host_namespace)?;
    for stored in records {
        let record: SyncRecord = stored.record()?;
        dump.put_record(&left_behind_key(&host_namespace.host, &record.source), &record)?;
    }
    // A record with no pod on the host is what ends a deletion.
    for pod in dump.list(Api::PODS.storage).iter().filter(|pod| pod.meta().is_deleting()) {
        let source = Source::of(Kind::Pod, pod);
        dump.put_record(&source.record_key(), &SyncRecord::settled(&source))?;
    }
    rehoming::reset_unrecorded(dump, |_| true)
}

/// Restores the records of the objects that are still on a host from the tenant's earlier time there.
fn return_to_host(dump: &mut Dump, host_namespace: &HostNamespace) -> Result<()> {
    let left: Vec<_> =
        dump.list(LEFT_BEHIND).into_iter().filter(|record| record.namespace() == host_namespace.host).collect();
    for stored in &left {
        let record: SyncRecord = stored.record()?;
        let key = record.source.record_key();
        let pending_create =
            dump.get(&key).map(|new| new.record::<SyncRecord>()).transpose()?.is_some_and(|new| new.pending_create);
        dump.put_record(&key, &SyncRecord { pending_create, ..record })?;
        dump.entries.remove(stored.key());
    }
    dump.entries.remove(&previous_host_key(&host_namespace.host));
    Ok(dump.put_record(&HostNamespace::key(), host_namespace)?)
}
