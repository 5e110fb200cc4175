//! The record of a tenant's DNS Service.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::host::config::HostConfig;
use crate::host::context::DnsPorts;
use crate::host::record::keys::DNS_RECORDS;
use crate::store::{Key, Store};

/// What a tenant's store holds about its DNS on one host. Part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DnsRecord {
    /// The record of a tenant that was restored from another installation says nothing about this one.
    pub installation: Uuid,
    /// Committed before the Service is created, and cleared after it has gone.
    pub port: Option<u16>,
    /// The Service's cluster IP, which is asked for again when it is created anew.
    pub address: Option<IpAddr>,
    /// The UIDs of the pods that were there before the record, and so ask at the shared port.
    pub at_shared_port: Vec<String>,
}

impl DnsRecord {
    pub fn key(config: &HostConfig) -> Key {
        Key::new(DNS_RECORDS, "", &config.name)
    }

    /// The tenant's record for this host and this installation.
    pub fn of(config: &HostConfig, store: &Store) -> Option<Arc<Self>> {
        let record = store.peek(&Self::key(config))?.memo(|stored| stored.record::<Self>().unwrap_or_default());
        Some(record).filter(|own| own.installation == config.installation)
    }

    pub fn ports(&self) -> DnsPorts {
        DnsPorts { own: self.port, shared: !self.at_shared_port.is_empty() }
    }
}
