//! Builds the [`Cluster`] of a tenant or of the management API around an open store.

use std::sync::Arc;

use arc_swap::ArcSwap;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::addresses::Addresses;
use super::record::TenantRecord;
use crate::auth::keyring::Keyring;
use crate::cluster::hooks::Hooks;
use crate::cluster::{Backend, Catalog, Cluster, Installation, ManagementApi};
use crate::limits::Bounds;
use crate::store::Store;

/// The parts in which the management API's cluster differs from a tenant's.
pub struct ManagementTemplate {
    pub catalog: Arc<Catalog>,
    /// Its default objects, beside those of every cluster.
    pub default_objects: Vec<Value>,
    pub backend: Arc<dyn Backend>,
    pub api: Arc<dyn ManagementApi>,
}

/// Holds the parts that all clusters share.
pub struct ClusterFactory {
    pub installation: Arc<Installation>,
    /// Where the gateway listens.
    pub url: String,
    pub addresses: Addresses,
    pub hooks: Arc<Hooks>,
    /// The resources that every tenant serves.
    pub catalog: Arc<Catalog>,
    pub stopping: CancellationToken,
}

impl ClusterFactory {
    pub fn tenant(&self, record: TenantRecord, store: Arc<Store>, backend: Arc<dyn Backend>) -> Cluster {
        Cluster {
            state: Default::default(),
            own_url: self.addresses.of_tenant(&record.name, &self.url),
            name: record.name,
            uid: record.uid,
            store,
            keys: Keyring::new(record.keys),
            settings: ArcSwap::default(),
            account: self.installation.shares.account(),
            installation: self.installation.clone(),
            base_catalog: self.catalog.clone(),
            backend,
            management: None,
            hooks: self.hooks.clone(),
            closed: self.stopping.child_token(),
        }
    }

    pub fn management(&self, template: &ManagementTemplate, record: TenantRecord, store: Arc<Store>) -> Arc<Cluster> {
        let cluster = self.tenant(record, store, template.backend.clone());
        // The config's limits and hooks are for tenants.
        cluster.set_bounds(Bounds::default());
        Arc::new(Cluster {
            base_catalog: template.catalog.clone(),
            hooks: Arc::default(),
            management: Some(template.api.clone()),
            own_url: None,
            ..cluster
        })
    }
}
