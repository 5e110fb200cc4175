//! The one record that is about the whole installation: its identity, its CA, and the management API's keys.

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use uuid::Uuid;

use super::record::TenantRecord;
use crate::auth::pki::{Authority, PkiError};
use crate::auth::rotation::Rotating;
use crate::bootstrap::ServiceAddresses;
use crate::status::{Result, Status};
use crate::store::log::{Log, LogError};
use crate::store::{Base, Change, CommitError, HistoryLimit, Key, Revision, Store};

const AUTHORITY_NAME: &str = "lodger-ca";
/// How long to wait for another replica that is changing the record, or has died doing so.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstallationRecord {
    /// Signs serving certificates, unless the operator brings a CA.
    pub authority: Rotating<Authority>,
    /// Its UID is the installation's.
    pub management: TenantRecord,
    /// Whether the tenant `default` has been created. That happens once, so it stays deleted if someone deletes it.
    #[serde(rename = "madeDefaultTenant")]
    pub created_default_tenant: bool,
    /// The cluster IPs of the gateway's Services on the host, so that a start does not need the host to be up.
    pub host_addresses: Option<ServiceAddresses>,
    /// The checksum of the snapshot that it was started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_from: Option<String>,
}

impl InstallationRecord {
    fn generate() -> Result<Self, PkiError> {
        Ok(Self {
            authority: Rotating::new(Authority::generate(AUTHORITY_NAME)?),
            management: TenantRecord::generate("admin", Uuid::new_v4())?,
            created_default_tenant: false,
            host_addresses: None,
            restored_from: None,
        })
    }

    pub fn rotate_authority(&mut self, overlap: Duration, now: Timestamp) -> Result<(), PkiError> {
        self.authority.rotate(Authority::generate(AUTHORITY_NAME)?, overlap, now)
    }
}

/// Stores the installation's record in the log, under the nil UUID. A replica owns it only during one change.
#[derive(Clone)]
pub struct InstallationStore {
    log: Arc<dyn Log>,
    current: Arc<ArcSwap<InstallationRecord>>,
    /// The revision of `current`. It is locked while that is read or changed.
    revision: Arc<Mutex<Revision>>,
}

fn key() -> Key {
    Key::new("installations.lodger.dev", "", "this")
}

fn base() -> Base {
    Base::new(Uuid::nil(), Timestamp::UNIX_EPOCH, Vec::new())
}

impl InstallationStore {
    /// Reads the record, or creates it on the first start.
    pub async fn open(log: Arc<dyn Log>) -> Result<Self> {
        let first = |stored: Option<_>| {
            ready(stored.is_none().then(InstallationRecord::generate).transpose().map_err(Status::internal))
        };
        let (record, revision) = edit(&log, first).await?;
        Ok(Self { log, current: Arc::new(ArcSwap::from_pointee(record)), revision: Arc::new(Mutex::new(revision)) })
    }

    pub fn current(&self) -> Arc<InstallationRecord> {
        self.current.load_full()
    }

    pub async fn change(&self, change: impl FnOnce(&mut InstallationRecord) -> Result<()>) -> Result<()> {
        let mut revision = self.revision.lock().await;
        let changed = |mut stored: Option<_>| ready(stored.as_mut().map(change).transpose().map(|_| stored));
        let record;
        (record, *revision) = edit(&self.log, changed).await?;
        self.current.store(Arc::new(record));
        Ok(())
    }

    /// Reads the record again, and returns whether another replica has changed it.
    pub(super) async fn refresh(&self) -> Result<bool> {
        let mut revision = self.revision.lock().await;
        let copy = Store::read_only(self.log.clone(), base(), HistoryLimit::default().into())
            .await
            .map_err(CommitError::from)?;
        let Some(newer) = copy.get(&key()).filter(|stored| stored.revision() > *revision) else { return Ok(false) };
        self.current.store(Arc::new(newer.record()?));
        *revision = newer.revision();
        Ok(true)
    }
}

/// Stores the record that `change` returns, if any, and returns the stored record.
pub(super) async fn edit<F: Future<Output = Result<Option<InstallationRecord>>>>(
    log: &Arc<dyn Log>,
    change: impl FnOnce(Option<InstallationRecord>) -> F,
) -> Result<(InstallationRecord, Revision)> {
    let edited = async {
        let store = acquire(log).await.map_err(CommitError::from)?;
        let lock = store.lock(&key()).await?;
        if let Some(record) = change(lock.current().map(|stored| stored.record()).transpose()?).await? {
            store.commit(vec![Change::put_record(&lock, &record)?]).await?;
        }
        let stored = lock.current().ok_or_else(|| Status::internal("the installation has no record"))?;
        Ok((stored.record()?, stored.revision()))
    };
    let edited = edited.await;
    let until = Instant::now() + ACQUIRE_TIMEOUT;
    while matches!(log.release(Uuid::nil(), None).await, Err(LogError::Unavailable(_))) && Instant::now() < until {
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    edited
}

async fn acquire(log: &Arc<dyn Log>) -> Result<Arc<Store>, LogError> {
    let until = Instant::now() + ACQUIRE_TIMEOUT;
    loop {
        match Store::open(log.clone(), base(), HistoryLimit { events: 0, bytes: 0 }).await {
            Err(LogError::NotOwner) if Instant::now() < until => tokio::time::sleep(RETRY_INTERVAL).await,
            other => return other,
        }
    }
}
