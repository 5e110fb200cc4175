//! Whose a host object or a pod's address is. It is built from tenants' records, never from labels.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use uuid::Uuid;

use super::kind::Api;
use super::record::{COPIES, Record, Source};
use super::translate::values_at;
use super::{Host, names, tenant_of};
use crate::api::{Cluster, Follower};
use crate::kinds::defaults;
use crate::kinds::pod::has_ended;
use crate::status::Status;
use crate::store::{Event, Key};

#[derive(Default)]
pub struct Directory {
    tenants: DashMap<Uuid, Weak<Cluster>>,
    owners: DashMap<(Api, String), (Weak<Cluster>, Source)>,
    addresses: Mutex<Addresses>,
    /// Fires when a pod's address becomes known.
    pub arrival: Notify,
    /// How many writes in flight rely on each copy, by tenant and record.
    pub pins: DashMap<(Uuid, Key), usize>,
}

#[derive(Default)]
struct Addresses {
    pod_at: HashMap<IpAddr, String>,
    of_pod: HashMap<String, Vec<IpAddr>>,
    labelled: HashMap<String, Uuid>,
    nodes: HashSet<IpAddr>,
}

impl Directory {
    pub fn tenants(&self) -> Vec<Arc<Cluster>> {
        self.tenants.iter().filter_map(|cluster| cluster.upgrade()).collect()
    }

    /// Whether this process has the tenant, and all of its records are here.
    pub fn knows(&self, tenant: Uuid) -> bool {
        self.tenants.get(&tenant).and_then(|cluster| cluster.upgrade()).is_some_and(|cluster| cluster.store.is_held())
    }

    pub fn forget_tenant(&self, cluster: &Cluster) {
        self.tenants.remove(&cluster.uid);
    }

    pub fn add(&self, cluster: &Arc<Cluster>, source: &Source) {
        let name = source.host_name(tenant_of(cluster)).to_string();
        self.owners.insert((source.kind.api(), name), (Arc::downgrade(cluster), source.clone()));
    }

    pub fn remove(&self, cluster: &Cluster, source: &Source) {
        self.owners.remove(&(source.kind.api(), source.host_name(tenant_of(cluster)).to_string()));
    }

    pub fn owner(&self, api: Api, host_name: &str) -> Option<(Arc<Cluster>, Source)> {
        let owner = self.owners.get(&(api, host_name.to_owned()))?;
        Some((owner.0.upgrade()?, owner.1.clone()))
    }

    /// The live pod to which the host has given an address.
    pub fn resident(&self, address: IpAddr) -> Option<(Arc<Cluster>, Source)> {
        let name = self.addresses.lock().pod_at.get(&address)?.clone();
        self.owner(Api::PODS, &name)
    }

    /// Whose the pod at an address is, by its label. That is only good for finding the replica that knows.
    pub fn labelled(&self, address: IpAddr) -> Option<Uuid> {
        let addresses = self.addresses.lock();
        addresses.labelled.get(addresses.pod_at.get(&address)?).copied()
    }

    pub fn is_node(&self, address: IpAddr) -> bool {
        self.addresses.lock().nodes.contains(&address)
    }

    /// Returns whether the pod has let go of an address.
    pub fn note_pod(&self, host_name: &str, pod: Option<&Value>) -> bool {
        let has_own_address = |pod: &&Value| pod["spec"]["hostNetwork"] != true && !has_ended(pod);
        let listed = pod.filter(has_own_address).into_iter().flat_map(|pod| values_at(pod, "status.podIPs.ip"));
        let now: Vec<IpAddr> = listed.filter_map(|address| address.as_str()?.parse().ok()).collect();
        let mut addresses = self.addresses.lock();
        addresses.nodes.extend(pod.and_then(|pod| defaults::text(pod, "status.hostIP").parse::<IpAddr>().ok()));
        let before = addresses.of_pod.remove(host_name).unwrap_or_default();
        addresses.labelled.remove(host_name);
        for released in before.iter().filter(|address| !now.contains(address)) {
            if addresses.pod_at.get(released).is_some_and(|holder| holder == host_name) {
                addresses.pod_at.remove(released);
            }
        }
        // Only a new address is taken: a late report on a stopped pod must not take back one that has been given on.
        for given in now.iter().filter(|address| !before.contains(address)) {
            addresses.pod_at.insert(*given, host_name.to_owned());
            self.arrival.notify_waiters();
        }
        let has_released = before.iter().any(|address| !now.contains(address));
        if !now.is_empty() {
            addresses.of_pod.insert(host_name.to_owned(), now);
            let tenant = pod.and_then(|pod| pod["metadata"]["labels"][names::TENANT_UID_LABEL].as_str()?.parse().ok());
            addresses.labelled.extend(tenant.map(|tenant| (host_name.to_owned(), tenant)));
        }
        has_released
    }
}

impl Follower for Host {
    fn created(&self, cluster: &Arc<Cluster>) {
        self.directory.tenants.insert(cluster.uid, Arc::downgrade(cluster));
    }

    fn opened(&self, cluster: &Arc<Cluster>) {
        for record in cluster.store.list(COPIES, "").iter().filter_map(|record| record.record::<Record>().ok()) {
            self.directory.add(cluster, &record.source);
        }
        self.created(cluster);
        self.directory.arrival.notify_waiters();
    }

    fn left(&self, cluster: &Arc<Cluster>) {
        let is_own = |known: &Weak<Cluster>| std::ptr::eq(known.as_ptr(), &**cluster);
        self.directory.tenants.remove_if(&cluster.uid, |_, known| is_own(known));
        for record in cluster.store.list(COPIES, "").iter().filter_map(|record| record.record::<Record>().ok()) {
            let name = record.source.host_name(tenant_of(cluster)).to_string();
            self.directory.owners.remove_if(&(record.source.kind.api(), name), |_, (owner, _)| is_own(owner));
        }
    }

    fn changed(&self, _: &Arc<Cluster>, _: &Arc<Event>) {}
}

/// Puts what the host says into a tenant's names.
pub struct Interpreter<'a> {
    pub host: &'a Host,
    pub cluster: &'a Cluster,
    pub home: &'a str,
    /// What the message is about, which may have no record.
    pub source: &'a Source,
}

impl Interpreter<'_> {
    pub fn text(&self, message: &str) -> String {
        let own_name = self.source.host_name(tenant_of(self.cluster));
        names::rewrite(message, |word| {
            if word == own_name.as_str() {
                return Some(self.source.name.clone());
            }
            if word == self.home {
                return Some(self.source.namespace.clone());
            }
            let owner =
                word.contains('-').then(|| self.host.apis().find_map(|api| self.host.directory.owner(api, word)))??;
            (owner.0.uid == self.cluster.uid).then_some(owner.1.name)
        })
    }

    pub fn status(&self, mut status: Status) -> Status {
        status.message = self.text(&status.message);
        if let Some(details) = &mut status.details {
            details.name = self.text(&details.name);
            details.causes.iter_mut().for_each(|cause| cause.message = self.text(&cause.message));
        }
        status
    }

    /// Rewrites every `message` within a value.
    pub fn messages(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.messages(item)),
            Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| match field {
                Value::String(message) if name == "message" => *message = self.text(message),
                _ => self.messages(field),
            }),
            _ => {}
        }
    }
}
