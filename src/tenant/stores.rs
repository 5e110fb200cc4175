//! Opens a cluster's store from the log, on top of the default objects.

use std::sync::Arc;

use super::factory::ManagementTemplate;
use super::record::TenantRecord;
use crate::bootstrap::{self, ServiceAddresses};
use crate::cluster::{Catalog, Installation};
use crate::status::{Result, Status};
use crate::store::log::{Log, LogError};
use crate::store::{Base, CommitError, HistoryLimit, Layer, Store};

pub const MAX_CONCURRENT_LOADS: usize = 64;

/// How much of a store this process loads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoadMode {
    /// All objects, with the right to write them.
    Owned,
    /// A copy of the objects, which another replica may own.
    ReadOnly,
    /// No objects. The cluster can only tell whether a credential is its own.
    KeysOnly,
}

pub struct Stores {
    pub log: Arc<dyn Log>,
    tenant_defaults: Arc<Layer>,
    management_defaults: Vec<Arc<Layer>>,
}

impl Stores {
    pub fn new(
        log: Arc<dyn Log>,
        installation: &Installation,
        addresses: Option<ServiceAddresses>,
        management: &ManagementTemplate,
    ) -> anyhow::Result<Self> {
        let shared = |catalog: &Catalog| bootstrap::shared(catalog, installation, addresses).map(Arc::new);
        let roles = Arc::new(bootstrap::layer(&management.catalog, management.default_objects.clone())?);
        Ok(Self {
            log,
            tenant_defaults: shared(Catalog::builtin())?,
            management_defaults: vec![shared(&management.catalog)?, roles],
        })
    }

    pub fn defaults_of(&self, record: &TenantRecord) -> Result<Base> {
        record.base(vec![self.tenant_defaults.clone(), Arc::new(bootstrap::own(&record.keys)?)])
    }

    /// Opens a new store for a tenant, whether or not a cluster has one already.
    pub async fn open(&self, record: &TenantRecord, mode: LoadMode) -> Result<Arc<Store>> {
        self.open_on(self.defaults_of(record)?, mode).await
    }

    pub async fn open_management(&self, record: &TenantRecord, mode: LoadMode) -> Result<Arc<Store>> {
        self.open_on(record.base(self.management_defaults.clone())?, mode).await
    }

    async fn open_on(&self, base: Base, mode: LoadMode) -> Result<Arc<Store>> {
        let log = self.log.clone();
        let store = match mode {
            // The history is unlimited until the tenant's limits are set, so that all that the log has kept is loaded.
            LoadMode::Owned => Store::open(log, base, HistoryLimit::UNLIMITED).await,
            LoadMode::ReadOnly => Store::read_only(log, base, HistoryLimit::UNLIMITED.into()).await,
            LoadMode::KeysOnly => {
                let selection =
                    crate::store::log::Selection { includes: |_| false, ..crate::store::log::Selection::ALL };
                Store::read_only(log, base, crate::store::Opening { selection, ..HistoryLimit::UNLIMITED.into() }).await
            }
        };
        Ok(store.map_err(CommitError::from)?)
    }
}

pub fn log_error(error: LogError) -> Status {
    CommitError::from(error).into()
}
