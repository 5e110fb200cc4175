//! The host cluster, where tenants' pods run.
//!
//! Writes go down inside the request ([`through`]). One watch a resource brings back what happens there ([`cache`],
//! [`mirror`]), and one reconciler finishes deletions and repairs drift ([`reconcile`]). Each host object is explained
//! by a [`record`] in its tenant's store.

mod addresses;
mod admission;
mod adoption;
pub mod arrival;
mod cache;
mod client;
mod copies;
mod departure;
mod directory;
mod dns;
mod door;
mod dormancy;
mod export;
mod health;
mod home;
mod hooks;
mod images;
mod imports;
mod ingress_class;
mod inspect;
mod isolation;
mod kind;
mod metrics;
mod mirror;
pub mod names;
mod probe;
mod pulls;
mod reconcile;
mod record;
mod rejection;
mod rights;
mod services;
pub mod settings;
mod storage;
mod streams;
mod through;
mod tokens;
mod translate;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::addresses::PodAddresses;
use self::cache::{Cache, Scope, Sighting};
use self::client::HostClient;
pub use self::departure::{DEPARTURES, forget_departure};
use self::directory::Directory;
use self::dns::service::DnsService;
use self::dns::{NameServer, Sockets};
pub use self::export::Export;
pub use self::health::Health;
use self::imports::{Importer, Survey};
pub use self::inspect::{HostObject, check};
use self::kind::{Api, Kind};
use self::mirror::{Events, Reflections};
use self::names::Tenant;
pub use self::probe::Probe;
use self::reconcile::Reconciler;
pub use self::record::{DEFAULT_HOST, Home};
pub use self::rights::Rights;
use self::settings::HostSettings;
use self::translate::{Context, HostFacts};
use crate::admission::{Attributes, Operation};
use crate::api::base::ServiceAddresses;
use crate::api::doctor::Finding;
use crate::api::reply::Response;
use crate::api::{Authorized, Backend, Cluster, Follower, Staged};
use crate::controllers::Runner;
use crate::kinds::definition::DEFINITIONS;
use crate::replicas::Replicas;
use crate::status::{Result, Status};
use crate::store::{Key, Object};

/// How to reach the default host, and how its pods reach the gateway.
pub struct Connection<'a> {
    pub kubeconfig: &'a Path,
    /// The one namespace for all tenants, if there is one.
    pub namespace: Option<&'a str>,
    pub settings: &'a HostSettings,
    pub installation: Uuid,
    pub gateway: SocketAddr,
    pub replicas: Option<Arc<Replicas>>,
    /// Those of the last start.
    pub known_addresses: Option<ServiceAddresses>,
}

/// What sets a further host apart from the default one.
pub struct Sibling<'a> {
    pub name: &'a str,
    pub credential: anyhow::Result<kube::Config>,
    pub namespace: Option<&'a str>,
    pub known_addresses: Option<ServiceAddresses>,
}

type Sightings = mpsc::UnboundedReceiver<Sighting>;

pub struct Host {
    pub name: String,
    client: HostClient,
    installation: Uuid,
    shared_namespace: Option<String>,
    settings: HostSettings,
    gateway: SocketAddr,
    /// The shared DNS port.
    dns: SocketAddr,
    name_server: NameServer,
    replicas: Option<Arc<Replicas>>,
    /// The cluster IPs by which pods reach the gateway, or why they have none yet.
    addresses: watch::Sender<Result<ServiceAddresses, String>>,
    health: watch::Sender<Health>,
    /// Lodger's own objects, by resource, and the host's events.
    caches: Vec<Arc<Cache>>,
    /// What the operator shows to tenants.
    shown: Vec<mirror::Shown>,
    survey: watch::Sender<Survey>,
    directory: Directory,
    pods: PodAddresses,
    storage: storage::State,
    isolation: isolation::State,
    reconciler: OnceLock<Weak<Runner<Reconciler>>>,
    reflections: OnceLock<Weak<Runner<Reflections>>>,
}

/// A host, with the controllers that serve it.
pub struct Started {
    pub host: Arc<Host>,
    pub backend: Arc<dyn Backend>,
}

impl Host {
    /// Only a first start needs the host to be up.
    pub async fn start(connection: Connection<'_>, stopping: &CancellationToken) -> anyhow::Result<Started> {
        let client = HostClient::open(connection.kubeconfig).await?;
        let (kubeconfig, sockets) =
            (connection.kubeconfig, Sockets::bind(connection.gateway, connection.settings.dns_port)?);
        let (host, seen) = Self::new(DEFAULT_HOST, client, sockets.address, connection, stopping);
        host.open_door_at_start(kubeconfig).await?;
        Ok(host.run(sockets, seen, stopping))
    }

    /// Starts a further host, with this one's settings. It need not be up.
    pub async fn start_sibling(&self, sibling: Sibling<'_>, stopping: &CancellationToken) -> anyhow::Result<Started> {
        let Sibling { name, credential, namespace, known_addresses } = sibling;
        let (installation, gateway, replicas) = (self.installation, self.gateway, self.replicas.clone());
        let (kubeconfig, settings) = (Path::new(""), &self.settings);
        let connection =
            Connection { kubeconfig, namespace, settings, installation, gateway, replicas, known_addresses };
        // Pods' addresses mean something only on their own host, so each host's queries come to a port of their own.
        let sockets = Sockets::bind_after(self.dns)?;
        let (host, seen) = Self::new(name, self.client.sibling(credential), sockets.address, connection, stopping);
        Ok(host.run(sockets, seen, stopping))
    }

    fn new(
        name: &str,
        client: HostClient,
        dns: SocketAddr,
        connection: Connection,
        stopping: &CancellationToken,
    ) -> (Arc<Self>, Sightings) {
        let Connection { namespace, settings, installation, gateway, replicas, known_addresses, .. } = connection;
        let (sightings, seen) = mpsc::unbounded_channel();
        let cache = |api, selectors| {
            Cache::new(Scope { api, namespace: namespace.unwrap_or_default().to_owned(), selectors }, sightings.clone())
        };
        let ours = vec![("labelSelector", format!("{}={installation}", names::INSTALLATION_LABEL))];
        let imported = settings.imports.all().iter();
        let imported =
            imported.map(|import| cache(*import.api, if import.routes() { Vec::new() } else { ours.clone() }));
        let host = Arc::new_cyclic(|host| Self {
            name: name.to_owned(),
            client,
            installation,
            shared_namespace: namespace.map(String::from),
            settings: settings.clone(),
            gateway,
            dns,
            name_server: NameServer::new(host.clone(), settings, stopping),
            replicas,
            addresses: watch::Sender::new(known_addresses.ok_or_else(String::new)),
            caches: Api::made(namespace.is_none())
                // Any Ingress holds its host names, whoever made it.
                .map(|api| cache(api, if api == Api::INGRESSES { Vec::new() } else { ours.clone() }))
                .chain([cache(Api::EVENTS, Vec::new())])
                .chain(imported)
                .chain(storage::watch_volumes(namespace, &sightings))
                .chain(imports::watch_made(&settings.imports, namespace, &sightings))
                .collect(),
            shown: mirror::Shown::all(settings, &sightings),
            health: watch::Sender::default(),
            survey: watch::Sender::default(),
            directory: Directory::default(),
            pods: PodAddresses::default(),
            storage: storage::State::default(),
            isolation: isolation::State::default(),
            reconciler: OnceLock::new(),
            reflections: OnceLock::new(),
        });
        (host, seen)
    }

    fn run(self: Arc<Self>, sockets: Sockets, seen: Sightings, stopping: &CancellationToken) -> Started {
        let host = self;
        let runners = Runners {
            reconciler: Runner::start(Reconciler(host.clone()), stopping),
            reflections: Runner::start(Reflections(host.clone()), stopping),
            events: Runner::start(Events(host.clone()), stopping),
        };
        let _ = host.reconciler.set(Arc::downgrade(&runners.reconciler));
        let _ = host.reflections.set(Arc::downgrade(&runners.reflections));
        let importer = Runner::start(Importer(host.clone()), stopping);
        let followers: Vec<Arc<dyn Follower>> =
            vec![host.clone(), runners.reconciler.clone(), runners.reflections.clone(), importer.clone()];
        let caches = host.caches.iter().chain(host.shown.iter().map(|shown| &shown.cache));
        let watches = caches.map(|cache| cache.clone().follow(host.client.clone()).boxed());
        let others = [
            host.clone().keep_door_open().boxed(),
            host.clone().keep_pulse().boxed(),
            host.clone().keep_checking().boxed(),
            host.clone().keep_surveying(importer).boxed(),
            host.clone().follow_api_servers().boxed(),
            NameServer::serve_shared_port(host.clone(), sockets).boxed(),
            runners.dispatch(host.clone(), seen).boxed(),
        ];
        for task in watches.chain(others) {
            tokio::spawn(stopping.clone().run_until_cancelled_owned(task));
        }
        Started { backend: Arc::new(WriteThrough(host.clone(), followers)), host }
    }

    pub fn addresses(&self) -> Option<ServiceAddresses> {
        self.addresses.borrow().as_ref().ok().copied()
    }

    /// Whether a share or an account mapping names this tenant.
    pub fn has_grants_for(&self, tenant: &str) -> bool {
        self.settings.service_accounts.iter().any(|mapping| mapping.tenant == tenant)
            || self.settings.shares.iter().any(|share| share.tenants.iter().any(|name| name == tenant))
    }

    /// Every resource in which tenants may have objects.
    fn apis(&self) -> impl Iterator<Item = Api> {
        Api::made(true).chain(self.settings.imports.apis())
    }

    fn cache(&self, api: Api) -> Result<&Arc<Cache>> {
        let cache = self.caches.iter().find(|cache| cache.scope.api == api);
        cache.ok_or_else(|| Status::internal(format_args!("the host's {} are not watched", api.plural())))
    }

    fn context<'a>(&'a self, cluster: &'a Cluster, home: &'a str, namespace: &'a str) -> Result<Context<'a>> {
        let shared = self.addresses.borrow().clone().map_err(|why| self.door_is_shut(why))?;
        let own = self.dns_service(cluster);
        let services = ServiceAddresses { dns: own.address().unwrap_or(shared.dns), ..shared };
        let (installation, store, settings, dns) = (self.installation, &*cluster.store, &self.settings, self.dns);
        Ok(Context {
            installation,
            tenant: tenant_of(cluster),
            store,
            namespace,
            home,
            settings,
            isolation: self.isolation_of(cluster),
            services,
            dns,
            dns_ports: own.ports(),
            host: self,
        })
    }

    fn dns_service<'a>(&'a self, cluster: &'a Cluster) -> DnsService<'a> {
        DnsService { host: self, store: &cluster.store }
    }

    fn wake_reflection(&self, cluster: &Arc<Cluster>, key: Key) {
        if let Some(reflections) = self.reflections.get().and_then(Weak::upgrade) {
            reflections.wake(cluster, key);
        }
    }
}

fn tenant_of(cluster: &Cluster) -> Tenant<'_> {
    Tenant { name: &cluster.name, uid: cluster.uid }
}

impl HostFacts for Host {
    fn shows(&self, resource: &str, name: &str) -> bool {
        self.shown.iter().any(|shown| shown.cache.scope.api.storage == resource && shown.cache.get("", name).is_some())
    }

    fn runtime_class_of(&self, handler: &str) -> Option<String> {
        let cache = &self.shown.iter().find(|shown| shown.cache.scope.api == Api::RUNTIME_CLASSES)?.cache;
        let names = cache.places().into_iter().map(|(_, name)| name);
        names.filter(|name| cache.get("", name).is_some_and(|class| class["handler"] == handler)).min()
    }

    fn has_pod_at(&self, tenant: Uuid, address: IpAddr) -> bool {
        let owner = self.pods.holder(address).and_then(|pod| self.directory.owner(Api::PODS, &pod.name));
        owner.is_some_and(|(cluster, _)| cluster.uid == tenant)
    }

    fn checks_cached_images(&self) -> bool {
        pulls::are_checked_by(&self.health.borrow().version)
    }

    fn surroundings(&self, tenant: &str) -> isolation::network::Surroundings {
        self.surroundings_of(tenant)
    }
}

struct Runners {
    reconciler: Arc<Runner<Reconciler>>,
    reflections: Arc<Runner<Reflections>>,
    events: Arc<Runner<Events>>,
}

impl Runners {
    /// Wakes whatever a change on the host bears on.
    async fn dispatch(self, host: Arc<Host>, mut seen: Sightings) {
        let mut addresses = host.addresses.subscribe();
        loop {
            let Sighting { cache, place: (namespace, name) } = tokio::select! {
                Some(sighting) = seen.recv() => sighting,
                Ok(()) = addresses.changed() => {
                    host.directory.tenants().iter().for_each(|cluster| self.reflections.opened(cluster));
                    continue;
                }
                else => return,
            };
            let api = cache.scope.api;
            if let Some(shown) = host.shown.iter().find(|shown| Arc::ptr_eq(&shown.cache, &cache)) {
                for cluster in host.directory.tenants().iter().filter(|cluster| shown.is_for(cluster)) {
                    self.reflections.wake(cluster, shown.key_of(&name));
                    if api == Api::SERVICES {
                        isolation::barriers::wake(&cluster.store, &mut |key| self.reconciler.wake(cluster, key));
                    }
                }
            } else if api == Api::EVENTS {
                if let Some((cluster, _)) = cache.get(&namespace, &name).and_then(|event| host.subject_of(&event)) {
                    self.events.wake(&cluster, Key::new(api.storage, &namespace, &name));
                }
            } else if api == Api::VOLUMES {
                if let Some(cluster) = host.storage.tenant_with_volume(&name) {
                    self.reflections.wake(&cluster, Key::new(api.storage, "", &name));
                }
            } else {
                if api == Api::PODS {
                    let tenants = host.pods.note(&name, cache.get(&namespace, &name).as_ref());
                    for cluster in tenants.into_iter().filter_map(|tenant| host.directory.tenant(tenant)) {
                        reconcile::wake_slices(&cluster.store, &mut |key| self.reconciler.wake(&cluster, key));
                    }
                } else if [Api::SERVICES, Api::SLICES].contains(&api) {
                    dns::service::follow(&host, &name);
                }
                if let Some((cluster, source)) = host.directory.owner(api, &name) {
                    self.reconciler.wake(&cluster, source.record_key());
                }
            }
        }
    }
}

struct WriteThrough(Arc<Host>, Vec<Arc<dyn Follower>>);

impl Backend for WriteThrough {
    fn handles(&self, resource: &str) -> bool {
        ["endpoints", DEFINITIONS].contains(&resource)
            || mirror::is_reflected(resource)
            || Kind::of(resource).is_some()
            || self.0.settings.imports.find(resource).is_some()
    }

    fn provide_imports<'a>(&'a self, cluster: &'a Arc<Cluster>) -> BoxFuture<'a, ()> {
        self.0.provide_imports(cluster).boxed()
    }

    fn authorize_write(&self, write: &Attributes, _: Option<&Value>) -> Result<()> {
        if write.operation == Operation::Create { self.0.require_declared(write.store, write.key) } else { Ok(()) }
    }

    fn complete_pod(&self, cluster: &Cluster, pod: &mut Value) -> bool {
        isolation::limits::set_defaults(&self.0.isolation_of(cluster), pod)
    }

    fn write<'a>(&'a self, cluster: &'a Arc<Cluster>, staged: &'a mut Staged) -> BoxFuture<'a, Result<()>> {
        self.0.write_through(cluster, staged).boxed()
    }

    fn connect(&self, request: Authorized, object: Arc<Object>) -> BoxFuture<'_, Result<Response>> {
        self.0.stream(request, object).boxed()
    }

    fn clear<'a>(&'a self, cluster: &'a Arc<Cluster>) -> BoxFuture<'a, Result<()>> {
        self.0.clear(cluster).boxed()
    }

    fn pod_metrics<'a>(&'a self, cluster: &'a Arc<Cluster>, namespace: &'a str) -> BoxFuture<'a, Result<Vec<Value>>> {
        self.0.pod_metrics(cluster, namespace).boxed()
    }

    fn node_metrics<'a>(&'a self, cluster: &'a Arc<Cluster>) -> BoxFuture<'a, Result<Vec<Value>>> {
        self.0.node_metrics(cluster).boxed()
    }

    fn may_be_running(&self, cluster: &Cluster, pod: &Object) -> bool {
        cluster.store.peek(&record::Source::of(Kind::Pod, pod).record_key()).is_some()
    }

    fn service_address<'a>(
        &'a self,
        cluster: &'a Arc<Cluster>,
        service: &'a Object,
        port: u16,
    ) -> BoxFuture<'a, Result<Option<SocketAddr>>> {
        self.0.service_address(cluster, service, port).boxed()
    }

    fn diagnose(&self, cluster: &Cluster) -> Vec<Finding> {
        pulls::diagnose(&self.0, cluster)
    }

    fn host(&self) -> Option<&str> {
        Some(&self.0.name)
    }

    fn followers(&self) -> &[Arc<dyn Follower>] {
        &self.1
    }
}
