//! Puts the parts together and runs them: the same server for `lodger serve` and for programs that embed it.

mod files;
mod listeners;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::files::{ADMIN_KUBECONFIG, DEFAULT_KUBECONFIG};
use self::listeners::Listeners;
use crate::api::{Catalog, Client, Cluster, Installation, Origin, Standalone, metrics};
use crate::config::Config;
use crate::gateway::{self, Gateway};
use crate::host::{Connection, Host, Started};
use crate::limits::Shares;
use crate::outbound::Dialer;
use crate::store::Key;
use crate::store::log::{DataFolder, Log};
use crate::tenant::{ADMIN, Certificates, Foundation, InstallationStore, Issue, Registry, TENANTS};
use crate::{controllers, kubeconfig};

const DEFAULT_TENANT: &str = "default";
/// How long requests in flight get to finish when the server stops.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Why the server could not do something. Its text is one line that names the cause.
#[derive(Debug)]
pub struct Error(anyhow::Error);

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}

/// A running Lodger. Dropping it stops it too, but only [`Server::stop`] waits until the data folder is free.
pub struct Server {
    registry: Arc<Registry>,
    gateway: Arc<Gateway>,
    log: Arc<dyn Log>,
    stop: DropGuard,
    folder: Arc<DataFolder>,
    temporary: Option<TempDir>,
}

impl Server {
    /// Starts on the current Tokio runtime, and returns when every tenant answers.
    pub async fn start(config: Config) -> Result<Self, Error> {
        Ok(Self::assemble(config).await?)
    }

    /// A server for a test: on a free loopback port, with no host, and a data folder that goes when it does.
    pub async fn temporary() -> Result<Self, Error> {
        let folder = tempfile::Builder::new().prefix("lodger-").tempdir().context("cannot make a temporary folder")?;
        let listen = SocketAddr::new(Config::default().listen.ip(), 0);
        let server = Self::start(Config { data_dir: folder.path().to_owned(), listen, ..Config::default() }).await?;
        Ok(Self { temporary: Some(folder), ..server })
    }

    async fn assemble(config: Config) -> anyhow::Result<Self> {
        config.check()?;
        let (addresses, supplied) = (config.addresses()?, config.tls.files().read()?);
        let sealed = config.encryption.prepare()?;
        let auditor = config.audit.start()?;
        let data_dir = config.data_dir.clone();
        let (folder, log) = tokio::task::spawn_blocking(move || DataFolder::open(&data_dir)).await??;
        let log: Arc<dyn Log> = Arc::new(sealed(Arc::new(log)));
        let listeners = Listeners::bind(&config).await?;
        let unreadable = || format!("cannot load the data folder {}", config.data_dir.display());
        let mut installation = InstallationStore::open(log.clone()).await.with_context(unreadable)?;
        let stopping = CancellationToken::new();
        let stop = stopping.clone().drop_guard();
        let (host, backend, host_followers, catalog) =
            match start_host(&config, &mut installation, listeners.for_pods, &stopping).await? {
                None => (None, Arc::new(Standalone) as _, Vec::new(), Catalog::builtin().clone()),
                Some(Started { host, backend, followers }) => {
                    let resources = Catalog::builtin().resources().iter().cloned().chain(metrics::resources());
                    (Some(host), backend, followers, Arc::new(Catalog::new(resources.collect())))
                }
            };
        let (names, serving_host) = ([listeners.names(&config.tls), addresses.names()].concat(), host.clone());
        let service = move || Some(serving_host.as_ref()?.addresses()?.api.to_string());
        let names = Box::new(move || names.iter().cloned().chain(service()).collect());
        let certificates = Arc::new(Certificates::new(installation.clone(), config.tls.files(), supplied, names)?);
        let foundation = Foundation {
            log: log.clone(),
            installation: Arc::new(Installation {
                ca_bundle: ArcSwap::from_pointee(certificates.authorities()?.bundle(Timestamp::now())),
                address: listeners.for_pods,
                dialer: Dialer::new(config.guard()),
                shares: Shares::new(&config.limits),
            }),
            url: format!("https://{}", listeners.for_clients),
            addresses,
            certificates: certificates.clone(),
            backend,
            catalog: catalog.clone(),
            host,
            controllers: controllers::start(&stopping),
            host_followers,
            stopping: stopping.clone(),
        };
        let tls = gateway::server_config(certificates.serving.clone())?;
        let registry = Registry::start(foundation, &installation.record.management).await.with_context(unreadable)?;
        log.scrub().await.context("cannot erase what was stored under an earlier key")?;
        let gateway = Gateway::new(tls, registry.clone(), auditor, stopping);
        let server = Self { registry, gateway, log, stop, folder: Arc::new(folder), temporary: None };
        if !installation.record.made_default_tenant {
            if server.tenant(DEFAULT_TENANT).await?.is_none() {
                server.add_tenant(DEFAULT_TENANT).await?;
            }
            installation.record.made_default_tenant = true;
            installation.save().await?;
        }
        files::write(&server.folder, &server.registry)?;
        certificates.listen(Box::new(files::rewriter(&server.folder)));
        listeners.sockets.into_iter().for_each(|listener| server.gateway.listen(listener));
        std::thread::Builder::new().name("lodger-openapi".into()).spawn(move || catalog.prebuild())?;
        Ok(server)
    }

    /// Where clients reach it, such as `https://127.0.0.1:8443`.
    pub fn url(&self) -> &str {
        self.registry.url()
    }

    /// Makes a tenant, and returns how its administrator connects.
    pub async fn create_tenant(&self, name: &str) -> Result<kube::Config, Error> {
        Ok(self.client_config(&*self.add_tenant(name).await?).await?)
    }

    /// How to connect to the management API, where tenants are objects of the kind `Tenant`.
    pub async fn admin(&self) -> Result<kube::Config, Error> {
        Ok(self.client_config(self.registry.management()).await?)
    }

    /// A kubeconfig for a tenant's administrator, to give to kubectl or Helm.
    pub async fn kubeconfig(&self, tenant: &str) -> Result<String, Error> {
        let cluster = self.tenant(tenant).await?.with_context(|| format!("there is no tenant {tenant:?}"))?;
        Ok(Issue::default().public_kubeconfig(&cluster, &self.registry).map_err(anyhow::Error::from)?)
    }

    /// Ends watches, lets other requests finish, and closes the data folder.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(DRAIN_TIME, self.gateway.drained()).await;
        self.gateway.flush_audit().await;
        self.log.close().await;
        drop((self.folder, self.temporary));
    }

    #[cfg(test)]
    pub(crate) fn gateway(&self) -> &Arc<Gateway> {
        &self.gateway
    }

    async fn client_config(&self, cluster: &Cluster) -> anyhow::Result<kube::Config> {
        kubeconfig::parse(&Issue::default().kubeconfig(cluster, self.url())?).await
    }

    async fn tenant(&self, name: &str) -> anyhow::Result<Option<Arc<Cluster>>> {
        match self.registry.management().store.get(&Key::new(TENANTS, "", name)) {
            Some(tenant) if !tenant.meta().is_deleting() => Ok(Some(self.registry.cluster_of(&tenant).await?)),
            _ => Ok(None),
        }
    }

    async fn add_tenant(&self, name: &str) -> anyhow::Result<Arc<Cluster>> {
        let client = Client::new(self.registry.management(), "lodger", Origin::Tenant);
        let tenant = client.create(TENANTS, json!({"metadata": {"name": name}, "spec": {"owner": ADMIN}})).await?;
        Ok(self.registry.cluster_of(&tenant).await?)
    }
}

async fn start_host(
    config: &Config,
    installation: &mut InstallationStore,
    gateway: SocketAddr,
    stopping: &CancellationToken,
) -> anyhow::Result<Option<Started>> {
    let Some(kubeconfig) = &config.host_kubeconfig else { return Ok(None) };
    let record = &mut installation.record;
    let mut settings = config.host.clone();
    settings.endpoint_ranges.clone_from(&config.endpoint_ranges);
    settings.isolation.clone_from(&config.isolation);
    let connection = Connection {
        kubeconfig,
        namespace: config.host_namespace.as_deref(),
        settings: &settings,
        installation: record.management.uid,
        gateway,
        known_addresses: record.host_addresses,
    };
    let started = Host::start(connection, stopping).await?;
    let addresses = started.host.addresses();
    if std::mem::replace(&mut record.host_addresses, addresses) != addresses {
        installation.save().await?;
    }
    Ok(Some(started))
}

#[cfg(test)]
mod panics;
#[cfg(test)]
mod tests;
