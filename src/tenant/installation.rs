//! The one record that is about the whole installation: its identity, its CA, and the management API's keys.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::record::TenantRecord;
use crate::api::base::ServiceAddresses;
use crate::auth::pki::Authority;
use crate::store::log::Log;
use crate::store::{Base, Change, HistoryLimit, Key, Store};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstallationRecord {
    /// Signs serving certificates, unless the operator brings a CA.
    pub authority: Authority,
    /// Its UID is the installation's.
    pub management: TenantRecord,
    /// The tenant `default` is made once, and stays deleted if someone deletes it.
    pub made_default_tenant: bool,
    /// The cluster IPs of the gateway's Services on the host, so that a start does not need the host to be up.
    pub host_addresses: Option<ServiceAddresses>,
}

/// Lies in the log under the nil UUID.
pub struct InstallationStore {
    store: Arc<Store>,
    pub record: InstallationRecord,
}

fn key() -> Key {
    Key::new("installations.lodger.dev", "", "this")
}

impl InstallationStore {
    /// Reads the record, or on the first start makes it.
    pub async fn open(log: Arc<dyn Log>) -> anyhow::Result<Self> {
        let base = Base::new(Uuid::nil(), Timestamp::UNIX_EPOCH, Vec::new());
        let store = Store::open(log, base, HistoryLimit { events: 0, bytes: 0 }).await?;
        if let Some(stored) = store.get(&key()) {
            return Ok(Self { record: stored.record()?, store });
        }
        let record = InstallationRecord {
            authority: Authority::generate("lodger-ca")?,
            management: TenantRecord::generate("admin", Uuid::new_v4())?,
            made_default_tenant: false,
            host_addresses: None,
        };
        let installation = Self { store, record };
        installation.save().await?;
        Ok(installation)
    }

    pub async fn save(&self) -> anyhow::Result<()> {
        let lock = self.store.lock(&key()).await?;
        self.store.commit(vec![Change::put_record(&lock, &self.record)?]).await?;
        Ok(())
    }
}
