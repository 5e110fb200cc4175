//! The tenants that a server serves, from their creation to their removal.
//!
//! From the bottom up: the [`Registry`] is the set of tenants, the [`Loader`] fills it, [`Ownership`] moves tenants
//! among replicas, the [`Lifecycle`] reconciles them with their Tenant objects, and the [`EventDispatcher`] sends their
//! changes to the controllers. A lower part asks for a reconcile through the [`LifecycleQueue`].

mod addresses;
mod certificates;
mod dispatcher;
mod factory;
pub mod hosts;
mod installation;
mod lifecycle;
mod loader;
mod management_sync;
mod manifests;
mod metrics;
mod object;
mod ownership;
mod preparation;
mod queue;
pub mod readiness;
mod record;
mod registry;
mod restore;
mod rpc;
mod seed;
pub mod snapshot;
mod spec;
mod stores;
mod usage;

use std::sync::Arc;

use dashmap::DashSet;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use self::addresses::Addresses;
pub use self::certificates::{Certificates, Expiries, Expiry};
use self::dispatcher::EventDispatcher;
pub use self::factory::{ClusterFactory, ManagementTemplate};
use self::hosts::MigrationCleanup;
pub use self::hosts::{ConnectedHost, HostConnector, Hosts};
pub use self::installation::InstallationStore;
use self::lifecycle::Lifecycle;
pub use self::lifecycle::RemovalHook;
pub use self::loader::Loader;
use self::management_sync::ManagementSync;
pub use self::manifests::objects_in;
pub use self::metrics::LocalMetrics;
pub use self::object::{
    ADMIN, API_VERSION, FINALIZER, GROUP, HOST_FIELD, HOSTS, HostView, MetadataView, OWNER_FIELD, SECRET_KEY,
    SECRET_NAMESPACE, TENANTS, TenantView, host_named_in, is_on,
};
pub use self::ownership::{OwnerRoute, Ownership, ROUTING_TIME};
use self::queue::{LifecycleQueue, LifecycleWork};
pub use self::record::{RECORDS, TenantRecord};
use self::registry::Notification;
pub use self::registry::Registry;
pub use self::rpc::PeerRpc;
pub use self::seed::seed;
pub use self::spec::TenantSpec;
pub use self::stores::{LoadMode, Stores, log_error};
pub use self::usage::{TenantUsage, local_usage};
use crate::cluster::EventHandler;
use crate::controllers::Runner;
use crate::replicas::Replicas;
use crate::sleep::SleepController;
use crate::status::Result;
use crate::store::log::Log;

/// What the server gives to [`Tenants::open`], which hands each part its share.
pub struct ServerContext {
    pub log: Arc<dyn Log>,
    pub factory: ClusterFactory,
    pub certificates: Arc<Certificates>,
    pub hosts: Arc<Hosts>,
    pub replicas: Option<Arc<Replicas>>,
}

/// The parts of this module, wired together. Only start-up code sees them all: each user keeps the ones it needs.
pub struct Tenants {
    pub registry: Arc<Registry>,
    pub stores: Arc<Stores>,
    pub connector: Arc<HostConnector>,
    pub loader: Arc<Loader>,
    pub ownership: Arc<Ownership>,
    pub rpc: Arc<PeerRpc>,
    pub metrics: Arc<LocalMetrics>,
}

/// The background work of [`Tenants`], which has not started yet.
pub struct Startup {
    certificates: Arc<Certificates>,
    management_sync: Arc<ManagementSync>,
    queue: LifecycleQueue,
    work: mpsc::UnboundedReceiver<LifecycleWork>,
    notifications: mpsc::UnboundedReceiver<Notification>,
    stopping: CancellationToken,
}

impl Tenants {
    /// Loads the management API's store. No tenant is loaded until [`Startup::run`].
    pub async fn open(context: ServerContext, template: ManagementTemplate) -> anyhow::Result<(Self, Startup)> {
        let ServerContext { log, factory, certificates, hosts, replicas } = context;
        let (stopping, installation) = (factory.stopping.clone(), factory.installation.clone());
        let addresses = hosts.default_host().and_then(|host| host.gateway_services.addresses());
        let stores = Arc::new(Stores::new(log.clone(), &factory.installation, addresses, &template)?);
        let mode = if replicas.is_some() { LoadMode::ReadOnly } else { LoadMode::Owned };
        let record = certificates.installation.current().management.clone();
        let store = stores.open_management(&record, mode).await?;
        let (registry, notifications) = Registry::new(factory.management(&template, record, store));
        let (queue, work) = LifecycleQueue::new();
        let connector = Arc::new(HostConnector::new(hosts.clone(), registry.clone(), replicas.clone(), &stopping));
        let first_mode = if replicas.is_some() { LoadMode::KeysOnly } else { LoadMode::Owned };
        let loader =
            Arc::new(Loader::new(registry.clone(), stores.clone(), factory, template, connector.clone(), first_mode));
        let management_sync = Arc::new(ManagementSync::new(
            registry.clone(),
            loader.clone(),
            certificates.clone(),
            replicas.clone(),
            queue.clone(),
        ));
        let ownership = Arc::new(Ownership::new(
            registry.clone(),
            loader.clone(),
            management_sync.clone(),
            replicas.clone(),
            log,
            queue.clone(),
        ));
        let metrics = Arc::new(LocalMetrics { registry: registry.clone(), installation, hosts, replicas });
        let rpc = Arc::new(PeerRpc {
            registry: registry.clone(),
            stores: stores.clone(),
            connector: connector.clone(),
            loader: loader.clone(),
            ownership: ownership.clone(),
            metrics: metrics.clone(),
        });
        let startup = Startup { certificates, management_sync, queue, work, notifications, stopping };
        Ok((Self { registry, stores, connector, loader, ownership, rpc, metrics }, startup))
    }
}

impl Startup {
    /// Loads every tenant, and starts the tasks that run until the server stops.
    pub async fn run(
        self,
        tenants: &Tenants,
        common: Vec<Arc<dyn EventHandler>>,
        for_management: Vec<Arc<dyn EventHandler>>,
        removal_hook: Arc<dyn RemovalHook>,
    ) -> Result<()> {
        let Self { certificates, management_sync, queue, work, notifications, stopping } = self;
        let Tenants { registry, connector, loader, ownership, rpc, .. } = tenants;
        let for_tenants = vec![
            SleepController::start(rpc.clone(), &stopping),
            Runner::start(MigrationCleanup(connector.clone()), &stopping),
        ];
        registry.serve(&registry.management());
        connector.connect_all().await?;
        for uid in loader.load_all().await? {
            if registry.by_uid(uid).is_some_and(|cluster| !registry.is_wanted(&cluster)) {
                queue.reconcile(uid);
            }
        }
        management_sync.resume_work();
        let lifecycle = Arc::new(Lifecycle {
            registry: registry.clone(),
            loader: loader.clone(),
            ownership: ownership.clone(),
            connector: connector.clone(),
            removal_hook,
            queue: queue.clone(),
            removing: DashSet::new(),
        });
        let dispatcher = EventDispatcher { registry: registry.clone(), queue, common, for_management, for_tenants };
        tokio::spawn(stopping.clone().run_until_cancelled_owned(lifecycle.run(work, stopping.clone())));
        tokio::spawn(stopping.clone().run_until_cancelled_owned(dispatcher.run(notifications)));
        tokio::spawn(stopping.clone().run_until_cancelled_owned(certificates.run(registry.clone())));
        if let Some(replicas) = ownership.replicas() {
            tokio::spawn(stopping.run_until_cancelled_owned(ownership.clone().run(replicas.clone())));
        }
        Ok(())
    }
}
