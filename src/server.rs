//! Puts the parts together and runs them: the same server for `lodger serve` and for programs that embed it.

mod files;
mod gitignore;
mod listeners;
mod scrapers;
mod storage;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use jiff::Timestamp;
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::files::{ADMIN_KUBECONFIG, DEFAULT_KUBECONFIG};
use self::listeners::Listeners;
use self::storage::Storage;
use crate::api::rest::metrics;
use crate::cluster::hooks::Hooks;
use crate::cluster::{Catalog, Clusters, Installation, TenantProfile};
use crate::config::Config;
use crate::error::Error;
use crate::gateway::{self, Gateway, RequestObserver};
use crate::host::{Connection, Host, Started};
use crate::limits::{Shares, Size};
use crate::management::{KubeconfigRequest, Management};
use crate::memory::MemoryBudget;
use crate::outbound::Dialer;
use crate::replicas::{PeerRequest, Replicas};
use crate::status::Status;
use crate::store::Key;
use crate::store::log::{DataFolder, Log};
use crate::telemetry::{MeteredLog, Meters, Tracer};
use crate::tenant::{
    self, Certificates, ClusterFactory, Hosts, InstallationStore, ServerContext, Slot, TENANTS, Tenants,
};
use crate::{controllers, kubeconfig};

const DEFAULT_TENANT: &str = "default";
/// How long requests in flight get to finish when the server stops.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const SHUTDOWN_DELAY_SECONDS: u16 = 3;

/// A running Lodger. Dropping it stops it too, but only [`Server::stop`] waits until the data folder is free.
pub struct Server {
    tenants: Tenants,
    management: Management,
    gateway: Arc<Gateway>,
    log: Arc<dyn Log>,
    stop: DropGuard,
    shutdown_delay: Duration,
    metrics_address: Option<SocketAddr>,
    folder: Arc<DataFolder>,
    temporary: Option<TempDir>,
}

impl Server {
    /// Starts on the current Tokio runtime, and returns when every tenant answers.
    pub async fn start(config: Config) -> Result<Self, Error> {
        Ok(Self::assemble(config).await?)
    }

    /// Starts a server for a test: on a free loopback port, with no host, and with a data folder that is deleted with
    /// it.
    pub async fn temporary() -> Result<Self, Error> {
        let folder = tempfile::Builder::new().prefix("lodger-").tempdir().context("cannot make a temporary folder")?;
        let listen = SocketAddr::new(Config::default().listen.ip(), 0);
        let server = Self::start(Config { data_dir: folder.path().to_owned(), listen, ..Config::default() }).await?;
        Ok(Self { temporary: Some(folder), ..server })
    }

    async fn assemble(config: Config) -> anyhow::Result<Self> {
        config.check()?;
        let (addresses, supplied) = (config.addresses()?, config.tls.files().read()?);
        let hooks = Arc::new(Hooks::new(&config.hooks)?);
        let auditor = config.audit.start()?;
        let meters = Meters::new(&config.metrics);
        let tracer = Tracer::start(&config.traces, &meters)?;
        let Storage { folder, log, replicas, description } = Storage::open(&config).await?;
        if let Err(error) = gitignore::write(folder.path()) {
            tracing::warn!("cannot write .gitignore in {}, so keep it out of Git: {error}", folder.path().display());
        }
        let log: Arc<dyn Log> = Arc::new(MeteredLog(log, meters.clone()));
        let (replicas, peer_listener) = replicas.unzip();
        let listeners = Listeners::bind(&config).await?;
        let unreadable = || format!("cannot load {description}");
        if let Some(file) = &config.restore {
            let seeded = tenant::seed(&log, file, config.host_kubeconfig.is_some()).await;
            seeded.with_context(|| format!("cannot restore {}", file.display()))?;
        }
        let installation = InstallationStore::open(log.clone()).await.with_context(unreadable)?;
        let stopping = CancellationToken::new();
        let stop = stopping.clone().drop_guard();
        let clusters = Clusters::default();
        let started =
            start_host(&config, &installation, listeners.for_pods, replicas.clone(), &clusters, &stopping).await?;
        let catalog = match started {
            None => Catalog::builtin().clone(),
            Some(_) => Arc::new(Catalog::new(
                Catalog::builtin().resources().iter().cloned().chain(metrics::resources()).collect(),
            )),
        };
        let hosts = Arc::new(Hosts::new(started, &stopping));
        let (names, serving_hosts) = ([listeners.names(&config.tls), addresses.names()].concat(), hosts.clone());
        let services = move || {
            serving_hosts
                .all()
                .into_iter()
                .filter_map(|connected| Some(connected.host.gateway_services.addresses()?.api.to_string()))
        };
        let names = Box::new(move || names.iter().cloned().chain(services()).collect());
        let certificates = Arc::new(Certificates::new(installation.clone(), config.tls.files(), supplied, names)?);
        let factory = ClusterFactory {
            installation: Arc::new(Installation {
                ca_bundle: ArcSwap::from_pointee(certificates.authorities()?.bundle(Timestamp::now())),
                address: listeners.for_pods,
                dialer: Dialer::new(config.guard()),
                shares: Shares::new(&config.limits, meters.clone(), MemoryBudget::new(config.memory.map(Size::get))?),
            }),
            url: format!("https://{}", listeners.for_clients),
            addresses,
            hooks,
            catalog: catalog.clone(),
            stopping: stopping.clone(),
        };
        let context = ServerContext {
            log: log.clone(),
            factory,
            certificates: certificates.clone(),
            hosts,
            replicas: replicas.clone(),
            clusters,
            unload_after: Duration::from_secs(config.unload_after_seconds.into()),
        };
        let controllers = controllers::start(&stopping);
        let tls = gateway::server_config(certificates.serving.clone())?;
        let (management, tenants) =
            Management::start(context, controllers, config.max_tenants_per_account).await.with_context(unreadable)?;
        // The encryption key has changed. The operator may remove the old one as soon as this start is over, so every
        // tenant is loaded first, which encrypts it again.
        if log.needs_scrub().await.with_context(unreadable)? {
            tenants.waker.until_all_were_loaded().await;
            log.scrub().await.context("cannot erase what was stored under an earlier key")?;
        }
        let metrics_address = listeners.for_scrapers.as_ref().map(|listener| listener.local_addr()).transpose()?;
        if let Some(listener) = listeners.for_scrapers {
            tokio::spawn(
                stopping.clone().run_until_cancelled_owned(scrapers::serve(listener, tenants.metrics.clone())),
            );
        }
        let observer = RequestObserver { proxies: config.proxies.clone(), meters, tracer };
        let gateway = Gateway::new(tls, &tenants, management.endpoints.addresses.clone(), auditor, observer, stopping);
        let delay = replicas.as_ref().map_or(0, |_| config.shutdown_delay_seconds.unwrap_or(SHUTDOWN_DELAY_SECONDS));
        let (folder, shutdown_delay) = (Arc::new(folder), Duration::from_secs(delay.into()));
        let server =
            Self { tenants, management, gateway, log, stop, shutdown_delay, metrics_address, folder, temporary: None };
        if let Some((replicas, listener)) = replicas.zip(peer_listener) {
            gateway::listen_to_replicas(&server.gateway, &replicas, listener)?;
            server.tenants.connector.publish_endpoints().await?;
            replicas.join().await?;
        }
        if !installation.current().created_default_tenant {
            server.add_default_tenant(&installation).await?;
        }
        files::write(&server.folder, &server.tenants.registry, server.url())?;
        certificates.listen(Box::new(files::rewriter(&server.folder, server.url().to_owned())));
        listeners.sockets.into_iter().for_each(|listener| server.gateway.listen(listener));
        std::thread::Builder::new().name("lodger-openapi".into()).spawn(move || catalog.prebuild())?;
        Ok(server)
    }

    /// Where clients reach it, such as `https://127.0.0.1:8443`.
    pub fn url(&self) -> &str {
        &self.management.endpoints.url
    }

    /// The address at which it serves `/metrics` in plain HTTP, if one is configured.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// Creates a tenant, and returns a client config for its administrator.
    pub async fn create_tenant(&self, name: &str) -> Result<kube::Config, Error> {
        Ok(self.client_config(&self.add_slot(name).await?.profile).await?)
    }

    /// Returns a client config for the management API, where tenants are objects of the kind `Tenant`.
    pub async fn admin(&self) -> Result<kube::Config, Error> {
        Ok(self.client_config(&self.tenants.registry.management()).await?)
    }

    /// A kubeconfig for a tenant's administrator, to give to kubectl or Helm.
    pub async fn kubeconfig(&self, tenant: &str) -> Result<String, Error> {
        let slot = self.tenant(tenant).await?.with_context(|| format!("there is no tenant {tenant:?}"))?;
        Ok(KubeconfigRequest::default()
            .public_kubeconfig(&slot.profile, &self.management.endpoints)
            .map_err(anyhow::Error::from)?)
    }

    /// Ends watches, lets other requests finish, and closes the data folder. A replica first hands its tenants over.
    pub async fn stop(self) {
        let delay = tokio::time::sleep(self.shutdown_delay);
        if let Err(status) = self.tenants.ownership.hand_over().await {
            tracing::warn!("cannot hand the tenants over, so they move when the lease has run out: {status}");
        }
        delay.await;
        drop(self.stop);
        let _ = tokio::time::timeout(DRAIN_TIME, self.gateway.drained()).await;
        self.gateway.flush().await;
        self.log.close().await;
        drop((self.folder, self.temporary));
    }

    #[cfg(test)]
    pub(crate) fn gateway(&self) -> &Arc<Gateway> {
        &self.gateway
    }

    async fn client_config(&self, tenant: &TenantProfile) -> anyhow::Result<kube::Config> {
        kubeconfig::parse(&KubeconfigRequest::default().kubeconfig(tenant, self.url())?).await
    }

    async fn tenant(&self, name: &str) -> anyhow::Result<Option<Arc<Slot>>> {
        self.tenants.ownership.catch_up().await?;
        match self.tenants.registry.management().store.get(&Key::new(TENANTS, "", name)) {
            Some(tenant) if !tenant.meta().is_deleting() => Ok(Some(self.tenants.loader.slot_of(&tenant)?)),
            _ => Ok(None),
        }
    }

    #[cfg(test)]
    pub(crate) async fn add_tenant(&self, name: &str) -> anyhow::Result<Arc<crate::cluster::Cluster>> {
        Ok(self.tenants.loader.get(&self.add_slot(name).await?).await?)
    }

    async fn add_slot(&self, name: &str) -> anyhow::Result<Arc<Slot>> {
        self.create_tenant_object(name).await?;
        self.tenant(name).await?.with_context(|| format!("the tenant {name:?} was deleted at once"))
    }

    async fn add_default_tenant(&self, installation: &InstallationStore) -> anyhow::Result<()> {
        match self.create_tenant_object(DEFAULT_TENANT).await {
            Err(status) if status.reason != "AlreadyExists" => return Err(status.into()),
            _ => self.tenant(DEFAULT_TENANT).await?,
        };
        let recorded = installation.change(|record| {
            record.created_default_tenant = true;
            Ok(())
        });
        Ok(recorded.await?)
    }

    async fn create_tenant_object(&self, name: &str) -> Result<(), Status> {
        let request = PeerRequest::CreateTenant { name: name.to_owned() };
        self.tenants.rpc.call_owner(self.tenants.registry.management().uid, request).await.map(drop)
    }
}

async fn start_host(
    config: &Config,
    installation: &InstallationStore,
    gateway: SocketAddr,
    replicas: Option<Arc<Replicas>>,
    clusters: &Clusters,
    stopping: &CancellationToken,
) -> anyhow::Result<Option<Started>> {
    let Some(kubeconfig) = &config.host_kubeconfig else { return Ok(None) };
    let record = installation.current();
    let mut settings = config.host.clone();
    settings.endpoint_ranges.clone_from(&config.endpoint_ranges);
    settings.isolation.clone_from(&config.isolation);
    let connection = Connection {
        kubeconfig,
        namespace: config.host_namespace.as_deref(),
        settings: &settings,
        installation: record.management.uid,
        gateway,
        replicas,
        clusters: clusters.clone(),
        known_addresses: record.host_addresses,
    };
    let started = Host::start(connection, stopping).await?;
    let addresses = started.host.gateway_services.addresses();
    if record.host_addresses != addresses {
        let recorded = installation.change(|record| {
            record.host_addresses = addresses;
            Ok(())
        });
        recorded.await?;
    }
    Ok(Some(started))
}

#[cfg(test)]
mod panics;
#[cfg(test)]
mod tests;
