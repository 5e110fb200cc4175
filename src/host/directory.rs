//! Whose a host object is. It is built from tenants' records, never from labels.

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use serde_json::Value;
use uuid::Uuid;

use super::kind::Api;
use super::record::{COPIES, Record, Source};
use super::{Host, names, tenant_of};
use crate::api::{Cluster, Follower};
use crate::status::Status;
use crate::store::{Event, Key};

#[derive(Default)]
pub struct Directory {
    tenants: DashMap<Uuid, Weak<Cluster>>,
    owners: DashMap<(Api, String), (Weak<Cluster>, Source)>,
    /// How many writes in flight rely on each copy, by tenant and record.
    pub pins: DashMap<(Uuid, Key), usize>,
}

impl Directory {
    pub fn tenants(&self) -> Vec<Arc<Cluster>> {
        self.tenants.iter().filter_map(|cluster| cluster.upgrade()).collect()
    }

    /// The tenant, if this process has it and all of its records are here.
    pub fn tenant(&self, uid: Uuid) -> Option<Arc<Cluster>> {
        self.tenants.get(&uid)?.upgrade().filter(|cluster| cluster.store.is_held())
    }

    pub fn knows(&self, tenant: Uuid) -> bool {
        self.tenant(tenant).is_some()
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
    }

    fn left(&self, cluster: &Arc<Cluster>) {
        self.name_server.forget(cluster.uid);
        self.storage.forget(cluster);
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
