//! A tenant's move from one host to another.
//!
//! One commit sets the records of the old host aside and marks everything as a pending create on the new one, so a move needs neither
//! host to be up. The old one is cleared afterwards. Claims stay there, until the tenant returns or is deleted.

use std::sync::Arc;

use super::config::HostConfig;
use super::kind::{Api, Kind};
use super::names::Tenant;
use super::record::{COPIES, HostNamespace, Source, SyncRecord};
use super::rehoming;
use crate::status::Result;
use crate::store::{Change, Dump, Key, Store};

/// Each is the [`HostNamespace`] that a tenant had on a host, under that host's name.
pub const DEPARTURES: &str = "hostdepartures.lodger.dev";
/// The records of what it had there. Their namespace is the host's name.
pub const LEFT_BEHIND: &str = "leftcopies.lodger.dev";

pub fn departure_key(host: &str) -> Key {
    Key::new(DEPARTURES, "", host)
}

fn left_key(host: &str, source: &Source) -> Key {
    Key::new(LEFT_BEHIND, host, &format!("{}:{}", source.namespace, source.record_key().name()))
}

/// For a host that has been removed. What is left on it is beyond reach.
pub async fn forget_departure(store: &Arc<Store>, host: &str) -> Result<()> {
    let left = store.list(LEFT_BEHIND, host);
    for key in left.iter().map(|record| record.key().clone()).chain([departure_key(host)]) {
        let lock = store.lock(&key).await?;
        if lock.current().is_some() {
            store.commit(vec![Change::delete(&lock)]).await?;
        }
    }
    Ok(())
}

fn depart(image: &mut Dump, host_namespace: &HostNamespace) -> Result<()> {
    let records = image.list(COPIES);
    image.remove(|object| object.key().resource() == COPIES || *object.key() == HostNamespace::key());
    image.put_record(&departure_key(&host_namespace.host), host_namespace)?;
    for stored in records {
        let record: SyncRecord = stored.record()?;
        image.put_record(&left_key(&host_namespace.host, &record.source), &record)?;
    }
    // A record with no pod on the host is what ends a deletion.
    for pod in image.list(Api::PODS.storage).iter().filter(|pod| pod.meta().is_deleting()) {
        let source = Source::of(Kind::Pod, pod);
        image.put_record(&source.record_key(), &SyncRecord::settled(&source))?;
    }
    rehoming::reset_unrecorded(image, |_| true)
}

/// What is still on a host from an earlier stay is the tenant's again.
fn come_back(image: &mut Dump, host_namespace: &HostNamespace) -> Result<()> {
    let left: Vec<_> =
        image.list(LEFT_BEHIND).into_iter().filter(|record| record.namespace() == host_namespace.host).collect();
    for stored in &left {
        let record: SyncRecord = stored.record()?;
        let key = record.source.record_key();
        let pending_create =
            image.get(&key).map(|new| new.record::<SyncRecord>()).transpose()?.is_some_and(|new| new.pending_create);
        image.put_record(&key, &SyncRecord { pending_create, ..record })?;
        image.entries.remove(stored.key());
    }
    image.entries.remove(&departure_key(&host_namespace.host));
    Ok(image.put_record(&HostNamespace::key(), host_namespace)?)
}

/// What a tenant's store must become before this host can serve it, unless it is fit as it is.
pub fn moved_here(config: &HostConfig, tenant: Tenant, store: &Store) -> Result<Option<Dump>> {
    let elsewhere = HostNamespace::of(store)?.filter(|host_namespace| host_namespace.host != config.name);
    let earlier = store
        .get(&departure_key(&config.name))
        .map(|host_namespace| host_namespace.record::<HostNamespace>())
        .transpose()?;
    if elsewhere.is_none() && earlier.is_none() {
        return Ok(None);
    }
    let mut image = store.dump();
    elsewhere.iter().try_for_each(|host_namespace| depart(&mut image, host_namespace))?;
    match earlier {
        Some(host_namespace) if host_namespace.namespace == config.namespace_for(tenant).namespace => {
            come_back(&mut image, &host_namespace)?
        }
        // The Host has been removed and registered anew, which gave up what was left there.
        _ => image.remove(|object| {
            *object.key() == departure_key(&config.name)
                || (object.key().resource() == LEFT_BEHIND && object.namespace() == config.name)
        }),
    }
    Ok(Some(image))
}
