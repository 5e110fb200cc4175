//! The hosts that tenants' pods run on: the default one, from the server's flags, and one for each further Host in the
//! management API. Every replica connects to all of them.

mod choice;
pub mod kind;
mod moving;
mod status;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use anyhow::Context;
use arc_swap::ArcSwap;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use self::choice::LEAVE_CLAIMS;
use self::kind::{HOSTS, HostObject, SECRET_KEY, SECRET_NAMESPACE};
pub use self::moving::Departures;
use super::registry::Registry;
use super::{host_condition, import_condition};
use crate::api::{Backend, Cluster, Standalone};
use crate::host::{DEFAULT_HOST, Host, Sibling, Started};
use crate::kubeconfig;
use crate::status::{Result, Status};
use crate::store::{Key, Object, Store};

pub const HOST: &str = "spec.host";

pub fn host_named_in(tenant: &Value) -> &str {
    tenant["spec"]["host"].as_str().unwrap_or(DEFAULT_HOST)
}

/// Whether a stored Tenant names this host.
pub fn is_on(tenant: &Object, host: &str) -> bool {
    *name_in(tenant).0 == *host
}

struct Named(Box<str>);

fn name_in(tenant: &Object) -> Arc<Named> {
    tenant.memo(|tenant| Named(host_named_in(&tenant.view().unwrap_or_default()).into()))
}

/// Whether a change in the management API is one for [`Registry::follow_hosts`].
pub fn bears_on_hosts(key: &Key) -> bool {
    key.resource() == HOSTS || (key.resource() == "secrets" && key.namespace() == SECRET_NAMESPACE)
}

pub struct Site {
    pub host: Arc<Host>,
    pub backend: Arc<dyn Backend>,
    /// That of its Host. Empty for the default one.
    uid: String,
    stop: CancellationToken,
    kubeconfig: Mutex<Option<Result<String, String>>>,
    /// The management API in which its conditions are being kept.
    reports_to: Mutex<Weak<Cluster>>,
}

impl Site {
    fn new(Started { host, backend }: Started, uid: &str, stop: CancellationToken) -> Arc<Self> {
        let (kubeconfig, reports_to) = Default::default();
        Arc::new(Self { host, backend, uid: uid.to_owned(), stop, kubeconfig, reports_to })
    }

    fn report_to(&self, management: &Arc<Cluster>) {
        if std::ptr::eq(
            std::mem::replace(&mut *self.reports_to.lock(), Arc::downgrade(management)).as_ptr(),
            &**management,
        ) {
            return;
        }
        let reports = futures::future::join3(
            status::follow(management.clone(), self.host.clone()),
            host_condition::follow(management.clone(), self.host.clone()),
            import_condition::follow(management.clone(), self.host.clone()),
        );
        let reports = management.closed.clone().run_until_cancelled_owned(reports);
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(reports));
    }
}

pub struct Hosts {
    /// Without it there are no others.
    default: Option<Arc<Site>>,
    further: ArcSwap<BTreeMap<String, Arc<Site>>>,
    following: tokio::sync::Mutex<()>,
}

impl Hosts {
    pub fn new(default: Option<Started>, stopping: &CancellationToken) -> Self {
        let default = default.map(|started| Site::new(started, "", stopping.clone()));
        Self { default, further: ArcSwap::default(), following: Default::default() }
    }

    pub fn default_host(&self) -> Option<&Arc<Host>> {
        self.default.as_ref().map(|site| &site.host)
    }

    pub fn all(&self) -> Vec<Arc<Site>> {
        self.default.iter().chain(self.further.load().values()).cloned().collect()
    }

    pub fn named(&self, name: &str) -> Option<Arc<Site>> {
        if name == DEFAULT_HOST { self.default.clone() } else { self.further.load().get(name).cloned() }
    }

    pub fn of(&self, cluster: &Cluster) -> Option<Arc<Host>> {
        Some(self.named(cluster.backend.host()?)?.host.clone())
    }
}

pub fn backend_of(site: Option<Arc<Site>>) -> Arc<dyn Backend> {
    site.map_or_else(|| Arc::new(Standalone) as _, |site| site.backend.clone())
}

fn kubeconfig_of(management: &Store, host: &HostObject) -> Result<String, String> {
    let (name, key) = (host.secret(), Key::new("secrets", SECRET_NAMESPACE, host.secret()));
    let bytes = management.get(&key).and_then(|secret| secret.view::<Secret>().ok()?.data?.remove(SECRET_KEY));
    let missing = || format!("the management API has no Secret {SECRET_NAMESPACE}/{name} with the key {SECRET_KEY}");
    Ok(String::from_utf8_lossy(&bytes.ok_or_else(missing)?.0).into_owned())
}

async fn credential(kubeconfig: &Result<String, String>) -> anyhow::Result<kube::Config> {
    let text = kubeconfig.as_ref().map_err(|why| anyhow::anyhow!("{why}"))?;
    kubeconfig::parse_contained(text).await.context("its kubeconfig cannot be used")
}

impl Registry {
    /// The host of that name, which may have been registered just now. Nothing if there is none.
    pub(super) async fn site(&self, name: &str) -> Result<Option<Arc<Site>>> {
        let (hosts, registered) = (&self.foundation.hosts, || self.management().store.peek(&Key::new(HOSTS, "", name)));
        let is_current =
            |site: Option<Arc<Site>>| site.map(|site| site.uid.clone()) == registered().map(|own| own.uid().into());
        if name != DEFAULT_HOST && !is_current(hosts.named(name)) {
            self.connect_hosts().await?;
        }
        Ok(hosts.named(name))
    }

    /// Acts, in the background, on whatever has become of the Hosts and their Secrets.
    pub(super) fn follow_hosts(self: &Arc<Self>) {
        let registry = self.clone();
        self.persevere(self.management().uid, move || {
            let registry = registry.clone();
            async move { registry.connect_hosts().await.and(registry.tell_doors().await) }
        });
    }

    pub async fn tell_doors(&self) -> Result<()> {
        let Some(replicas) = self.replicas() else { return Ok(()) };
        let hosts = &self.foundation.hosts;
        let _no_change = hosts.following.lock().await;
        replicas.set_doors(hosts.all().iter().map(|site| (site.host.name.clone(), site.host.door())).collect()).await
    }

    pub(super) async fn connect_hosts(&self) -> Result<()> {
        let hosts = &self.foundation.hosts;
        let Some(first) = hosts.default_host() else { return Ok(()) };
        let _one_at_a_time = hosts.following.lock().await;
        let (management, mut sites) = (self.management(), (**hosts.further.load()).clone());
        let registered = management.store.list(HOSTS, "");
        for (_, gone) in sites.extract_if(.., |_, site| registered.iter().all(|host| host.uid() != site.uid)) {
            gone.stop.cancel();
            if management.store.is_held() {
                tokio::spawn(async move {
                    if let Err(status) = gone.host.shut_door().await {
                        tracing::warn!(
                            host = gone.host.name,
                            "Lodger's Services stay on a host that was removed: {status}"
                        );
                    }
                });
            }
        }
        hosts.further.store(Arc::new(sites.clone()));
        for stored in registered.iter().filter(|host| host.name() != DEFAULT_HOST) {
            let (name, object) = (stored.name(), stored.view::<HostObject>()?);
            let kubeconfig = kubeconfig_of(&management.store, &object);
            if let Some(site) = sites.get(name) {
                if site.kubeconfig.lock().as_ref() != Some(&kubeconfig) {
                    site.host.set_credential(credential(&kubeconfig).await);
                    *site.kubeconfig.lock() = Some(kubeconfig);
                }
                continue;
            }
            let (credential, stop) = (credential(&kubeconfig).await, self.foundation.stopping.child_token());
            let sibling =
                Sibling { name, credential, namespace: object.namespace(), known_addresses: object.addresses() };
            let started = first.start_sibling(sibling, &stop).await;
            let site =
                Site::new(started.map_err(|error| Status::unavailable(format_args!("{error:#}")))?, stored.uid(), stop);
            *site.kubeconfig.lock() = Some(kubeconfig);
            sites.insert(name.to_owned(), site);
            hosts.further.store(Arc::new(sites.clone()));
        }
        if management.store.is_taken() {
            hosts.all().iter().for_each(|site| site.report_to(&management));
        }
        Ok(())
    }
}
