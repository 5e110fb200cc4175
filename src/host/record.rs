//! The record that explains a host object. It is committed before the object is created and removed after the object is
//! gone, and Lodger deletes nothing on the host that has none.

pub mod images;
pub mod keys;

use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::images::Rewrites;
use super::kind::Kind;
use super::names::{HostName, Tenant};
use crate::status::{Status, Subject};
use crate::store::{Key, KeyLock, Object, Store};

pub const COPIES: &str = "hostcopies.lodger.dev";
/// The name of the host that the server is started with.
pub const DEFAULT_HOST: &str = "default";
/// In place of a UID, it sets the name of a Secret that an operator makes apart from that of any copy.
const MADE: &str = "made";

/// Which of a tenant's objects a host object stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    /// Empty unless the kind is copied per UID, or made by an operator.
    pub uid: String,
}

impl Source {
    pub fn new(kind: Kind, namespace: &str, name: &str, uid: &str) -> Self {
        let uid = match kind {
            Kind::MadeSecret => MADE,
            _ if kind.is_per_uid() => uid,
            _ => "",
        };
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned(), uid: uid.to_owned() }
    }

    pub fn of(kind: Kind, object: &Object) -> Self {
        Self::new(kind, object.namespace(), object.name(), object.uid())
    }

    /// The key of its record, whose lock every change to the host object is made under.
    pub fn record_key(&self) -> Key {
        let name = match self.kind {
            Kind::Imported(api) => format!("{}:{}:", api.storage, self.name),
            kind => format!("{kind:?}:{}:{}", self.name, self.uid),
        };
        Key::new(COPIES, &self.namespace, &name)
    }

    pub fn key(&self) -> Key {
        Key::new(self.kind.source(), &self.namespace, &self.name)
    }

    pub fn host_name(&self, tenant: Tenant) -> HostName {
        tenant.object(&self.namespace, &self.name, &self.uid)
    }

    pub fn forbidden(&self, why: impl std::fmt::Display) -> Status {
        let api = self.kind.api();
        Status::forbidden(Subject { group: api.group(), kind: api.plural(), name: &self.name }, why)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncRecord {
    #[serde(flatten)]
    pub source: Source,
    /// When a create was sent whose outcome has not been recorded: the intent. The host may yet carry it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsettled_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Rewrites::is_empty")]
    pub images: Rewrites,
    /// The object is to be created on the host, which lacks it after a sleep, a clone or a restore. Even a pod is then made again.
    #[serde(default, rename = "due", skip_serializing_if = "Not::not")]
    pub pending_create: bool,
    /// It has been restored, and has not been compared with the host's object since.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub restored: bool,
    /// It has been restored with `--take-over`, so a host object that another installation made is to be taken over.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub adopts: bool,
    /// A clone's object that has its source's host names. It stays off the host until the tenant writes it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub kept_off: bool,
}

impl SyncRecord {
    pub fn intent(source: &Source) -> Self {
        Self { unsettled_since: Some(Timestamp::now()), ..Self::settled(source) }
    }

    pub fn settled(source: &Source) -> Self {
        Self {
            source: source.clone(),
            unsettled_since: None,
            images: Rewrites::default(),
            pending_create: false,
            restored: false,
            adopts: false,
            kept_off: false,
        }
    }

    pub fn pending(source: &Source) -> Self {
        Self { pending_create: true, ..Self::settled(source) }
    }

    pub fn under(lock: &KeyLock) -> serde_json::Result<Option<Self>> {
        lock.current().map(|record| record.record()).transpose()
    }

    /// As the successor of the record that is there.
    pub fn after(self, lock: &KeyLock) -> serde_json::Result<Self> {
        let old = Self::under(lock)?.unwrap_or_else(|| Self::settled(&self.source));
        Ok(Self { pending_create: old.pending_create, restored: old.restored, adopts: old.adopts, ..self })
    }
}

/// The host and the namespace that a tenant's records are about, which are noted on first use.
#[derive(Serialize, Deserialize)]
pub struct HostNamespace {
    #[serde(default = "default_host")]
    pub host: String,
    pub namespace: String,
    /// Whether Lodger makes it for the tenant, and so removes it.
    pub own: bool,
    /// As [`SyncRecord::adopts`].
    #[serde(default, skip_serializing_if = "Not::not")]
    pub adopts: bool,
}

fn default_host() -> String {
    DEFAULT_HOST.to_owned()
}

impl HostNamespace {
    pub fn of(store: &Store) -> serde_json::Result<Option<Self>> {
        store.get(&Self::key()).map(|host_namespace| host_namespace.record()).transpose()
    }

    pub fn key() -> Key {
        Key::new("hosthomes.lodger.dev", "", "home")
    }
}
