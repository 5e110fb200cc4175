//! The one record that is about the whole installation: its identity, its CA, and the management API's keys.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::record::TenantRecord;
use crate::api::base::ServiceAddresses;
use crate::auth::pki::{Authority, PkiError};
use crate::auth::rotation::Rotating;
use crate::status::{Result, Status};
use crate::store::log::Log;
use crate::store::{Base, Change, HistoryLimit, Key, Store};

const AUTHORITY_NAME: &str = "lodger-ca";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstallationRecord {
    /// Signs serving certificates, unless the operator brings a CA.
    pub authority: Rotating<Authority>,
    /// Its UID is the installation's.
    pub management: TenantRecord,
    /// The tenant `default` is made once, and stays deleted if someone deletes it.
    pub made_default_tenant: bool,
    /// The cluster IPs of the gateway's Services on the host, so that a start does not need the host to be up.
    pub host_addresses: Option<ServiceAddresses>,
}

impl InstallationRecord {
    pub(super) fn rotate_authority(&mut self, overlap: Duration, now: Timestamp) -> Result<(), PkiError> {
        self.authority.rotate(Authority::generate(AUTHORITY_NAME)?, overlap, now)
    }
}

/// Lies in the log under the nil UUID.
#[derive(Clone)]
pub struct InstallationStore {
    store: Arc<Store>,
    /// As it was at the start, which alone may [`Self::save`] it.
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
            authority: Rotating::new(Authority::generate(AUTHORITY_NAME)?),
            management: TenantRecord::generate("admin", Uuid::new_v4())?,
            made_default_tenant: false,
            host_addresses: None,
        };
        let installation = Self { store, record };
        installation.save().await?;
        Ok(installation)
    }

    pub(super) fn current(&self) -> Result<InstallationRecord> {
        Ok(self.store.get(&key()).ok_or_else(|| Status::internal("the installation has no record"))?.record()?)
    }

    pub(super) async fn change(&self, change: impl FnOnce(&mut InstallationRecord) -> Result<()>) -> Result<()> {
        let lock = self.store.lock(&key()).await?;
        let mut record = self.current()?;
        change(&mut record)?;
        self.store.commit(vec![Change::put_record(&lock, &record)?]).await?;
        Ok(())
    }

    pub async fn save(&self) -> anyhow::Result<()> {
        let lock = self.store.lock(&key()).await?;
        self.store.commit(vec![Change::put_record(&lock, &self.record)?]).await?;
        Ok(())
    }
}
