//! A tenant's DNS Service on the host, and the port of Lodger's that it leads to.
//!
//! It is made with the tenant's first pod, and goes some time after the last. It is named after its port, so the host
//! sees to it that no two tenants have the same, and every replica learns there whose a port is.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;
use uuid::Uuid;

use super::Sockets;
use crate::api::Cluster;
use crate::controllers::Next;
use crate::host::client::{Answer, MERGE_PATCH};
use crate::host::copies::require_held;
use crate::host::isolation::barriers;
use crate::host::kind::{Api, Kind};
use crate::host::record::{Record, Source};
use crate::host::translate::DnsPorts;
use crate::host::{Host, door, mirror};
use crate::kinds::defaults;
use crate::status::{Result, Status};
use crate::store::{Change, Key, KeyLock, Object, Store};

const RECORDS: &str = "hostdns.lodger.dev";
/// Holds the tenant's UID.
const TENANT_LABEL: &str = "lodger.dev/dns-of";
/// How long the Service outlasts the last pod, so that a tenant that runs a Job now and then keeps it.
const LINGER_TIME: Duration = Duration::from_secs(300);
/// Other replicas have seen the Service of a new port by then, or it will never be made.
const NOTICE_TIME: Duration = Duration::from_secs(65);
const ATTEMPTS: usize = 8;

/// What a tenant's store holds about its DNS on one host. Part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DnsRecord {
    /// The record of a tenant that was restored from another installation says nothing about this one.
    installation: Uuid,
    /// Committed before the Service is made, and cleared after it has gone.
    port: Option<u16>,
    /// The Service's cluster IP, which is asked for again when it is made anew.
    address: Option<IpAddr>,
    /// The UIDs of the pods that were there before the record, and so ask at the shared port.
    at_shared_port: Vec<String>,
}

/// Kept beside a revision of the record.
struct Parsed {
    record: DnsRecord,
    unused_since: Mutex<Option<Instant>>,
}

#[derive(Serialize, Deserialize, PartialEq)]
struct PortNotice {
    dns_port: u16,
}

#[derive(Clone, Copy)]
pub struct DnsService<'a> {
    pub host: &'a Host,
    pub store: &'a Store,
}

pub fn is_record(key: &Key) -> bool {
    key.resource() == RECORDS
}

/// Names the tenant's records, which are the keys under which its Service is reconciled.
pub fn wake(store: &Store, wake: &mut dyn FnMut(Key)) {
    store.peek_all(RECORDS, "").iter().for_each(|record| wake(record.key().clone()));
}

/// The tenant that a Service or a slice of the host's serves DNS to.
pub fn tenant_served_by(object: &Value) -> Option<Uuid> {
    object["metadata"]["labels"][TENANT_LABEL].as_str()?.parse().ok()
}

fn name(host: &Host, port: u16) -> String {
    format!("{}-{port}", door::name(door::DNS, host.installation))
}

/// Follows a change to a Service or a slice on the host, if that is a tenant's for DNS.
pub fn follow(host: &Host, name: &str) {
    let prefix = door::name(door::DNS, host.installation);
    let Some(port) = name.strip_prefix(&prefix).and_then(|rest| rest.strip_prefix('-')?.parse().ok()) else { return };
    let service = host.cache(Api::SERVICES).ok().and_then(|cache| cache.get(host.porch().namespace(), name));
    let served = service.as_ref().and_then(tenant_served_by);
    let earlier = host.name_server.tenant_at(port);
    for cluster in earlier.into_iter().chain(served).filter_map(|tenant| host.directory.tenant(tenant)) {
        wake(&cluster.store, &mut |key| host.wake(&cluster, key));
    }
    match (served, earlier) {
        (Some(tenant), _) => host.name_server.reassign(port, tenant),
        // A tenant's owner goes on listening, and makes the Service again.
        (None, Some(tenant)) if !host.directory.knows(tenant) => host.name_server.close(port, tenant),
        (None, _) => {}
    }
}

impl DnsService<'_> {
    fn key(self) -> Key {
        Key::new(RECORDS, "", &self.host.name)
    }

    fn parsed(self) -> Option<Arc<Parsed>> {
        let parse =
            |stored: &Object| Parsed { record: stored.record().unwrap_or_default(), unused_since: Mutex::default() };
        Some(self.store.peek(&self.key())?.memo(parse)).filter(|own| own.record.installation == self.host.installation)
    }

    /// The tenant's own DNS address, once it has had one.
    pub fn address(self) -> Option<IpAddr> {
        self.parsed()?.record.address
    }

    pub fn ports(self) -> DnsPorts {
        self.parsed().map_or(DnsPorts::SHARED, |own| DnsPorts {
            own: own.record.port,
            shared: !own.record.at_shared_port.is_empty(),
        })
    }

    fn pods_on_host(self) -> impl Iterator<Item = Arc<Object>> {
        self.store.peek_all(Api::PODS.storage, "").into_iter().filter(move |pod| {
            let record = self.store.peek(&Source::of(Kind::Pod, pod).record_key());
            record.is_some_and(|record| record.record::<Record>().is_ok_and(|record| !record.due))
        })
    }

    /// Comes before each pod is made on the host.
    pub async fn provide(self, cluster: &Arc<Cluster>) -> Result<()> {
        let lock = cluster.store.lock(&self.key()).await?;
        let record = match self.parsed() {
            Some(parsed) => {
                *parsed.unused_since.lock() = None;
                parsed.record.clone()
            }
            None => DnsRecord {
                installation: self.host.installation,
                at_shared_port: self.pods_on_host().map(|pod| pod.uid().to_owned()).collect(),
                ..DnsRecord::default()
            },
        };
        self.ensure(cluster, &lock, record).await.map_err(|status| {
            Status::unavailable(format_args!("the tenant's DNS Service is not in place: {status}")).retry_after(1)
        })
    }

    pub async fn reconcile(self, cluster: &Arc<Cluster>) -> Result<Next> {
        let lock = cluster.store.lock(&self.key()).await?;
        let Some(parsed) = self.parsed().filter(|parsed| parsed.record.port.is_some()) else { return Ok(Next::Never) };
        let mut record = parsed.record.clone();
        if !record.at_shared_port.is_empty() {
            let present: BTreeSet<_> = self.pods_on_host().map(|pod| pod.uid().to_owned()).collect();
            record.at_shared_port.retain(|uid| present.contains(uid));
        }
        let unused_since = match self.pods_on_host().next() {
            Some(_) => None,
            None => parsed.unused_since.lock().or(Some(Instant::now())),
        };
        *parsed.unused_since.lock() = unused_since;
        match unused_since.map(|since| LINGER_TIME.checked_sub(since.elapsed())) {
            Some(None) => {
                self.withdraw(cluster, &mut record).await?;
                self.save(cluster, &lock, &record).await.map(|()| Next::Never)
            }
            left => self.ensure(cluster, &lock, record).await.map(|()| left.flatten().map_or(Next::Never, Next::After)),
        }
    }

    /// For a tenant that has no pods left on this host, and is not to have any.
    pub async fn remove(self, cluster: &Arc<Cluster>) -> Result<()> {
        let lock = cluster.store.lock(&self.key()).await?;
        if let Some(parsed) = self.parsed() {
            self.withdraw(cluster, &mut parsed.record.clone()).await?;
            cluster.store.commit(vec![Change::delete(&lock)]).await?;
        }
        Ok(())
    }

    async fn ensure(self, cluster: &Arc<Cluster>, lock: &KeyLock, mut record: DnsRecord) -> Result<()> {
        // Removing a tenant closes it and then takes this lock.
        if cluster.closed.is_cancelled() {
            return Err(Status::unavailable("the tenant is closed"));
        }
        for _ in 0..ATTEMPTS {
            let Some(port) = record.port.filter(|port| self.host.name_server.listen(*port, cluster.uid)) else {
                self.withdraw(cluster, &mut record).await?;
                record.port = self.free_port().await?;
                self.save(cluster, lock, &record).await?;
                continue;
            };
            require_held(cluster)?;
            match self.expose(cluster.uid, port, record.address).await? {
                Some(address) => {
                    return self.save(cluster, lock, &DnsRecord { address: Some(address), ..record }).await;
                }
                None => {
                    record.port = None;
                    follow(self.host, &name(self.host, port));
                }
            }
        }
        Err(Status::unavailable(format_args!(
            "no port in {} is free; widen host.dnsPorts",
            self.host.settings.dns_ports
        )))
    }

    /// Stores the record if it has changed, and wakes all that follows from it.
    async fn save(self, cluster: &Arc<Cluster>, lock: &KeyLock, record: &DnsRecord) -> Result<()> {
        if self.parsed().is_none_or(|parsed| parsed.record != *record) {
            cluster.store.commit(vec![Change::put_record(lock, record)?]).await?;
            barriers::wake(self.store, &mut |key| self.host.wake(cluster, key));
            self.host.wake_reflection(cluster, mirror::dns_service_key());
        }
        Ok(())
    }

    /// One that nothing on this machine listens on, and that no other replica is taking. It is drawn at random, so that a
    /// port that has been given up is not soon another tenant's.
    async fn free_port(self) -> Result<Option<u16>> {
        let (range, host) = (self.host.settings.dns_ports, self.host);
        let start = rand::random_range(range.first..=range.last);
        let mut ports =
            (start..=range.last).chain(range.first..start).filter(|port| host.name_server.tenant_at(*port).is_none());
        let port = ports.find(|port| Sockets::at((host.gateway.ip(), *port).into(), false).is_ok());
        let (Some(dns_port), Some(replicas)) = (port, &host.replicas) else { return Ok(port) };
        let (mut notice, earlier) = replicas.post(&PortNotice { dns_port }).await?;
        notice.lingers = NOTICE_TIME;
        Ok(port.filter(|_| !earlier.contains(&PortNotice { dns_port })))
    }

    /// The host's Service or slice for a port.
    async fn find(self, api: Api, port: u16) -> Result<Option<Value>> {
        let (cache, namespace, name) = (self.host.cache(api)?, self.host.porch().namespace(), name(self.host, port));
        match cache.is_current().await.then(|| cache.get(namespace, &name)).flatten() {
            Some(cached) => Ok(Some(cached)),
            None => Ok(self.host.client.get(&api.path(namespace, &name)).await?.inspect(|found| cache.note(found))),
        }
    }

    /// Makes the Service lead to the port of each replica, and returns its address. Nothing if it is another tenant's.
    async fn expose(self, tenant: Uuid, port: u16, known: Option<IpAddr>) -> Result<Option<IpAddr>> {
        let (host, live) = (self.host, self.find(Api::SERVICES, port).await?);
        if live.as_ref().and_then(tenant_served_by).is_some_and(|served| served != tenant) {
            return Ok(None);
        }
        let mut metadata = host.door_metadata("tenant-dns", &name(host, port));
        metadata["labels"][TENANT_LABEL] = json!(tenant);
        // The slice comes first, as a node rejects what is sent to a Service that has no endpoints.
        let mut targets: BTreeSet<_> = host.doors(false).iter().map(|door| door.dns.ip()).collect();
        targets.extend(targets.is_empty().then_some(host.gateway.ip()));
        let slice = door::slice(&name(host, port), &metadata, &targets, port, &door::DNS_PORTS);
        let live_slice = self.find(Api::SLICES, port).await?;
        self.put(Api::SLICES, live_slice, &slice, None).await?;
        let service = door::service(&metadata, host.gateway.is_ipv4(), &door::DNS_PORTS);
        let live = match self.put(Api::SERVICES, live.clone(), &service, known).await {
            Err(error) if error.code() == Some(422) => self.put(Api::SERVICES, live, &service, None).await,
            other => other,
        }?;
        defaults::text(&live, "spec.clusterIP").parse().map(Some).map_err(Status::internal)
    }

    async fn put(self, api: Api, live: Option<Value>, wanted: &Value, address: Option<IpAddr>) -> Answer {
        let (porch, mut sent) = (self.host.porch(), wanted.clone());
        let written = match live {
            Some(live) if is_within(wanted, &live) => return Ok(live),
            Some(live) => {
                defaults::copy(&mut sent, "metadata.uid", &live);
                let path = api.path(porch.namespace(), defaults::text(wanted, "metadata.name"));
                porch.client.patch(&path, MERGE_PATCH, &sent, false).await?
            }
            None => {
                address.iter().for_each(|address| defaults::put(&mut sent, "spec.clusterIP", json!(address)));
                porch.create(api, &sent).await?
            }
        };
        self.host.cache(api).into_iter().for_each(|cache| cache.note(&written));
        Ok(written)
    }

    /// Removes the Service and its slice, and gives the port up.
    async fn withdraw(self, cluster: &Cluster, record: &mut DnsRecord) -> Result<()> {
        let Some(port) = record.port else { return Ok(()) };
        for api in [Api::SERVICES, Api::SLICES] {
            let path = api.path(self.host.porch().namespace(), &name(self.host, port));
            let live = self.host.client.get(&path).await?;
            if let Some(live) = live.filter(|live| tenant_served_by(live).is_none_or(|served| served == cluster.uid)) {
                require_held(cluster)?;
                self.host.client.delete(&path, defaults::text(&live, "metadata.uid"), None).await?;
            }
        }
        self.host.name_server.close(port, cluster.uid);
        record.port = None;
        Ok(())
    }
}

/// Whether the host's object has all that is wanted, beside the defaults that it has filled in.
fn is_within(wanted: &Value, live: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(wanted), _) => {
            let is_type = |field: &str| matches!(field, "apiVersion" | "kind");
            wanted.iter().all(|(field, own)| is_type(field) || is_within(own, &live[field]))
        }
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len() && wanted.iter().zip(live).all(|(wanted, live)| is_within(wanted, live))
        }
        _ => wanted == live,
    }
}
