//! A tenant's move from one host to another.
//!
//! One commit sets the records of the old host aside and makes everything due on the new one, so a move needs neither
//! host to be up. The old one is cleared afterwards. Claims stay there, until the tenant returns or is deleted.

use std::sync::Arc;

use super::kind::{Api, Kind};
use super::names::Tenant;
use super::record::{COPIES, Home, Record, Source};
use super::{Host, arrival};
use crate::api::Cluster;
use crate::status::Result;
use crate::store::{Change, Image, Key, Store};

/// Each is the [`Home`] that a tenant had on a host, under that host's name.
pub const DEPARTURES: &str = "hostdepartures.lodger.dev";
/// The records of what it had there. Their namespace is the host's name.
const LEFT: &str = "leftcopies.lodger.dev";

fn departure_key(host: &str) -> Key {
    Key::new(DEPARTURES, "", host)
}

fn left_key(host: &str, source: &Source) -> Key {
    Key::new(LEFT, host, &format!("{}:{}", source.namespace, source.record_key().name()))
}

/// For a host that has been removed. What is left on it is beyond reach.
pub async fn forget_departure(store: &Arc<Store>, host: &str) -> Result<()> {
    let left = store.list(LEFT, host);
    for key in left.iter().map(|record| record.key().clone()).chain([departure_key(host)]) {
        let lock = store.lock(&key).await?;
        if lock.current().is_some() {
            store.commit(vec![Change::delete(&lock)]).await?;
        }
    }
    Ok(())
}

fn depart(image: &mut Image, home: &Home) -> Result<()> {
    let records = image.list(COPIES);
    image.remove(|object| object.key().resource() == COPIES || *object.key() == Home::key());
    image.put_record(&departure_key(&home.host), home)?;
    for stored in records {
        let record: Record = stored.record()?;
        image.put_record(&left_key(&home.host, &record.source), &record)?;
    }
    // A record with no pod on the host is what ends a deletion.
    for pod in image.list(Api::PODS.storage).iter().filter(|pod| pod.meta().is_deleting()) {
        let source = Source::of(Kind::Pod, pod);
        image.put_record(&source.record_key(), &Record::settled(&source))?;
    }
    arrival::make_anew(image, |_| true)
}

/// What is still on a host from an earlier stay is the tenant's again.
fn come_back(image: &mut Image, home: &Home) -> Result<()> {
    let left: Vec<_> = image.list(LEFT).into_iter().filter(|record| record.namespace() == home.host).collect();
    for stored in &left {
        let record: Record = stored.record()?;
        let key = record.source.record_key();
        let due = image.get(&key).map(|new| new.record::<Record>()).transpose()?.is_some_and(|new| new.due);
        image.put_record(&key, &Record { due, ..record })?;
        image.entries.remove(stored.key());
    }
    image.entries.remove(&departure_key(&home.host));
    Ok(image.put_record(&Home::key(), home)?)
}

impl Host {
    /// What a tenant's store must become before this host can serve it, unless it is fit as it is.
    pub fn moved_here(&self, tenant: Tenant, store: &Store) -> Result<Option<Image>> {
        let elsewhere = Home::of(store)?.filter(|home| home.host != self.name);
        let earlier = store.get(&departure_key(&self.name)).map(|home| home.record::<Home>()).transpose()?;
        if elsewhere.is_none() && earlier.is_none() {
            return Ok(None);
        }
        let mut image = store.image();
        elsewhere.iter().try_for_each(|home| depart(&mut image, home))?;
        match earlier {
            Some(home) if home.namespace == self.wanted_home(tenant).namespace => come_back(&mut image, &home)?,
            // The Host has been removed and registered anew, which gave up what was left there.
            _ => image.remove(|object| {
                *object.key() == departure_key(&self.name)
                    || (object.key().resource() == LEFT && object.namespace() == self.name)
            }),
        }
        Ok(Some(image))
    }

    /// Removes what a tenant that has moved away left here, and fails until that is gone.
    pub async fn clear_departed(&self, cluster: &Arc<Cluster>, with_claims: bool) -> Result<()> {
        let lock = cluster.store.lock(&departure_key(&self.name)).await?;
        let Some(home) = lock.current().map(|home| home.record::<Home>()).transpose()? else { return Ok(()) };
        let (kept, records): (Vec<_>, _) = cluster.store.list(LEFT, &self.name).into_iter().partition(|record| {
            !with_claims && record.record::<Record>().is_ok_and(|record| record.source.kind == Kind::Claim)
        });
        self.remove_copies(cluster, &home.namespace, records).await?;
        self.dns_service(cluster).remove(cluster).await?;
        if kept.is_empty() {
            self.remove_home(cluster, &home).await?;
            cluster.store.commit(vec![Change::delete(&lock)]).await?;
        }
        Ok(())
    }
}
