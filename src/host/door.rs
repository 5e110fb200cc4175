//! The two Services on the host by which all tenants' pods reach the gateway: one for the API, one for the shared DNS port.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::future::OptionFuture;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::client::{Answer, HostClient, HostError, MERGE_PATCH};
use super::kind::Api;
use super::{Host, names};
use crate::api::base::ServiceAddresses;
use crate::kinds::defaults;
use crate::kinds::networking::{MANAGED_BY_LABEL, SERVICE_NAME_LABEL};
use crate::replicas::{Door, Place};
use crate::status::Status;

/// Where they are when each tenant has a namespace of its own.
const SYSTEM_NAMESPACE: &str = "lodger-system";
const HOST_LABEL: &str = "lodger.dev/host";
const SHUT: &str = "pods cannot reach Lodger, as its Services on the host cannot be made";
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// How long a start waits for a host whose addresses are known already.
const PATIENCE_AT_START: Duration = Duration::from_secs(3);

/// A port's name, its protocol, and its number on the Service.
pub type Port = (&'static str, &'static str, u16);

const API_PORTS: [Port; 1] = [("https", "TCP", 443)];
pub const DNS_PORTS: [Port; 2] = [("dns", "UDP", 53), ("dns-tcp", "TCP", 53)];

pub const DNS: &str = "dns";
pub const PURPOSES: [&str; 2] = ["api", DNS];

pub fn name(purpose: &str, installation: uuid::Uuid) -> String {
    format!("lodger-{purpose}-{}", &installation.simple().to_string()[..8])
}

/// Whether a name is that of one of an installation's Services, a tenant's for DNS included, or of a slice of one.
pub fn is_part(object: &str, installation: uuid::Uuid) -> bool {
    let service = object.rsplit_once('-').map_or(object, |(service, _)| service);
    PURPOSES.iter().any(|purpose| [object, service].contains(&name(purpose, installation).as_str()))
}

/// A Service with no selector.
pub fn service(metadata: &Value, is_ipv4: bool, ports: &[Port]) -> Value {
    let port = |(name, protocol, port): &Port| json!({"name": name, "protocol": protocol, "port": port});
    let spec = json!({"ipFamilies": [family(is_ipv4)], "ports": ports.iter().map(port).collect::<Value>()});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}

/// A slice that leads all ports of the Service with this `metadata` to one port at some addresses.
pub fn slice(name: &str, service: &Value, addresses: &BTreeSet<IpAddr>, target: u16, ports: &[Port]) -> Value {
    let port = |(name, protocol, _): &Port| json!({"name": name, "protocol": protocol, "port": target});
    let endpoint = |address| json!({"addresses": [address], "conditions": {"ready": true}});
    let mut slice = json!({
        "apiVersion": Api::SLICES.api_version(), "kind": Api::SLICES.kind, "metadata": service,
        "addressType": family(addresses.iter().all(IpAddr::is_ipv4)),
        "endpoints": addresses.iter().map(endpoint).collect::<Value>(),
        "ports": ports.iter().map(port).collect::<Value>(),
    });
    defaults::put(&mut slice, "metadata.name", name);
    let labels = [(SERVICE_NAME_LABEL, service["name"].clone()), (MANAGED_BY_LABEL, json!(names::SLICE_MANAGER))];
    defaults::merge(&mut slice, "metadata.labels", labels.map(|(key, value)| (key.to_owned(), value)));
    slice
}

impl Host {
    pub(super) fn door_metadata(&self, purpose: &str, name: &str) -> Value {
        let labels =
            json!({names::INSTALLATION_LABEL: self.installation, "lodger.dev/gateway": purpose, HOST_LABEL: self.name});
        json!({"name": name, "labels": labels})
    }

    pub(super) fn porch(&self) -> Porch<'_> {
        Porch { client: &self.client, shared_namespace: self.shared_namespace.as_deref() }
    }

    /// A host that has never been reached is a mistake to be told of at once. A missing right is not: it can be
    /// granted while Lodger runs.
    pub(super) async fn open_door_at_start(&self, kubeconfig: &Path) -> anyhow::Result<()> {
        if self.addresses.borrow().is_ok() {
            let _ = tokio::time::timeout(PATIENCE_AT_START, self.open_door()).await;
            return Ok(());
        }
        match self.open_door().await {
            Err(error) if error.code() == Some(404) => Err(anyhow!(
                "the host has no namespace {:?}; create it, or choose another --host-namespace",
                self.porch().namespace()
            )),
            Err(error) if error.code().is_none() => {
                Err(anyhow!("{error}; check that `kubectl --kubeconfig {} get --raw /api` works", kubeconfig.display()))
            }
            Err(error) => {
                tracing::warn!("{SHUT}: {error}");
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }

    pub(super) async fn keep_door_open(self: Arc<Self>) {
        let mut replicas = self.replicas.as_ref().map(|replicas| replicas.all());
        loop {
            let is_open = self.open_door().await.is_ok();
            tokio::select! {
                () = tokio::time::sleep(if is_open { CHECK_INTERVAL } else { RETRY_INTERVAL }) => {}
                Some(Ok(())) = OptionFuture::from(replicas.as_mut().map(watch::Receiver::changed)) => self.review_fences(),
            }
        }
    }

    /// Where pods reach this process.
    pub fn door(&self) -> Door {
        Door { api: self.gateway, dns: self.dns }
    }

    /// Where pods reach the replicas: all of them, or those that are not stopping.
    pub(super) fn doors(&self, with_draining: bool) -> BTreeSet<Door> {
        let all = self.replicas.as_ref().map(|replicas| replicas.all().borrow().clone()).unwrap_or_default();
        let listed = all.iter().filter(|replica| with_draining || !replica.member.draining);
        listed.filter_map(|replica| replica.member.endpoints.get(&self.name).copied()).collect()
    }

    /// Where the Services are to lead. Among replicas, only the owner of the management API says.
    fn doors_to_list(&self) -> BTreeSet<Door> {
        match &self.replicas {
            None => [self.door()].into(),
            Some(replicas) if replicas.is_ready() && matches!(replicas.place(self.installation), Place::Here) => {
                self.doors(false)
            }
            Some(_) => BTreeSet::new(),
        }
    }

    fn door_path(&self, purpose: &str) -> String {
        Api::SERVICES.path(self.porch().namespace(), &name(purpose, self.installation))
    }

    /// Two Hosts for one place would take turns at the Services, and a move between them would delete what it had made.
    async fn require_no_alias(&self) -> Answer<()> {
        let service = self.client.get(&self.door_path(PURPOSES[0])).await?.unwrap_or_default();
        match service["metadata"]["labels"][HOST_LABEL].as_str() {
            Some(other) if other != self.name => Err(HostError::Refused(Status::bad_request(format_args!(
                "this cluster and namespace are those of the Host {other}; if that is gone, delete the Service {}/{}",
                self.porch().namespace(),
                defaults::text(&service, "metadata.name"),
            )))),
            _ => Ok(()),
        }
    }

    /// Removes the Services from a host that is no longer used. Its garbage collector does not know their slices.
    pub async fn shut_door(&self) -> Result<(), Status> {
        let (namespace, own) = (self.porch().namespace(), names::INSTALLATION_LABEL);
        let selector = format!("labelSelector={own}%3D{},{HOST_LABEL}%3D{}", self.installation, self.name);
        for api in [Api::SERVICES, Api::SLICES] {
            let mut listed =
                self.client.get(&format!("{}?{selector}", api.path(namespace, ""))).await?.unwrap_or_default();
            for object in defaults::each(&mut listed, "items") {
                let [name, uid] = ["metadata.name", "metadata.uid"].map(|field| defaults::text(object, field));
                if is_part(name, self.installation) {
                    self.client.delete(&api.path(namespace, name), uid, None).await?;
                }
            }
        }
        Ok(())
    }

    async fn open_door(&self) -> Answer<()> {
        let known = self.addresses.borrow().clone();
        let [api, dns] = PURPOSES.map(|purpose| self.door_metadata(purpose, &name(purpose, self.installation)));
        let both = async {
            self.require_no_alias().await?;
            let known = known.as_ref().ok();
            let (porch, is_ipv4) = (self.porch(), self.gateway.is_ipv4());
            let (apis, resolvers): (Vec<_>, Vec<_>) =
                self.doors_to_list().iter().map(|door| (door.api, door.dns)).unzip();
            let opened = porch.service(&api, is_ipv4, known.map(|known| known.api), &API_PORTS).await?;
            porch.slices(&api, &apis, &API_PORTS).await?;
            let resolving = porch.service(&dns, is_ipv4, known.map(|known| known.dns), &DNS_PORTS).await?;
            porch.slices(&dns, &resolvers, &DNS_PORTS).await?;
            let (api, dns) = (opened, resolving);
            Answer::Ok(ServiceAddresses { api, dns })
        };
        let opened = both.await;
        let now = opened.clone().map_err(|error| format!("{SHUT}: {error}"));
        if now != known && (now.is_ok() || known.is_err()) {
            self.addresses.send_modify(|addresses| *addresses = now);
        }
        opened.map(drop)
    }
}

/// The host namespace of the Services that lead to Lodger.
#[derive(Clone, Copy)]
pub struct Porch<'a> {
    pub client: &'a HostClient,
    pub shared_namespace: Option<&'a str>,
}

impl<'a> Porch<'a> {
    pub fn namespace(self) -> &'a str {
        self.shared_namespace.unwrap_or(SYSTEM_NAMESPACE)
    }

    /// Makes a Service and one slice of the same name, and returns the Service's address.
    pub async fn lead_to(self, target: SocketAddr, metadata: &Value, ports: &[Port]) -> Answer<IpAddr> {
        let address = self.service(metadata, target.is_ipv4(), None, ports).await?;
        self.slice(defaults::text(metadata, "name"), metadata, target, ports).await?;
        Ok(address)
    }

    /// Makes a Service, and returns its address. Running pods have the `known` one, so it is kept.
    async fn service(self, metadata: &Value, is_ipv4: bool, known: Option<IpAddr>, ports: &[Port]) -> Answer<IpAddr> {
        let (name, service) = (defaults::text(metadata, "name"), service(metadata, is_ipv4, ports));
        let mut at_known = service.clone();
        defaults::put(&mut at_known, "spec.clusterIP", json!(known));
        let live = match self.ensure(Api::SERVICES, name, &service, &at_known).await {
            Err(error) if error.code() == Some(422) => self.ensure(Api::SERVICES, name, &service, &service).await,
            other => other,
        }?;
        defaults::text(&live, "spec.clusterIP")
            .parse()
            .map_err(|_| HostError::Unknown(format!("its Service {name} has no cluster IP")))
    }

    /// Gives a Service one slice for each target, as their ports may differ, and no other. With no targets, it is left
    /// as it is.
    async fn slices(self, service: &Value, targets: &[SocketAddr], ports: &[Port]) -> Answer<()> {
        if targets.is_empty() {
            return Ok(());
        }
        let service_name = defaults::text(service, "name");
        let name = |target: &SocketAddr| format!("{service_name}-{}", names::hash(&[&target.to_string()]));
        for target in targets {
            self.slice(&name(target), service, *target, ports).await?;
        }
        let path = |name: &str| Api::SLICES.path(self.namespace(), name);
        let selector = format!("{SERVICE_NAME_LABEL}%3D{service_name},{MANAGED_BY_LABEL}%3D{}", names::SLICE_MANAGER);
        let mut listed = self.client.get(&format!("{}?labelSelector={selector}", path(""))).await?.unwrap_or_default();
        for slice in defaults::each(&mut listed, "items") {
            let own = defaults::text(slice, "metadata.name");
            if !targets.iter().any(|target| name(target) == own) {
                self.client.delete(&path(own), defaults::text(slice, "metadata.uid"), None).await?;
            }
        }
        Ok(())
    }

    async fn slice(self, name: &str, service: &Value, target: SocketAddr, ports: &[Port]) -> Answer<()> {
        let slice = slice(name, service, &[target.ip()].into(), target.port(), ports);
        self.ensure(Api::SLICES, name, &slice, &slice).await.map(drop)
    }

    async fn ensure(self, api: Api, name: &str, patch: &Value, whole: &Value) -> Answer {
        let path = api.path(self.namespace(), name);
        match self.client.patch(&path, MERGE_PATCH, patch, false).await {
            Err(error) if error.code() == Some(404) => {}
            other => return other,
        }
        match self.create(api, whole).await {
            // Another replica was first.
            Err(error) if error.code() == Some(409) => self.client.patch(&path, MERGE_PATCH, patch, false).await,
            other => other,
        }
    }

    pub async fn create(self, api: Api, whole: &Value) -> Answer {
        let namespace = self.namespace();
        match self.client.create(&api.path(namespace, ""), whole, false).await {
            Err(error) if error.code() == Some(404) && self.shared_namespace.is_none() => {
                let system = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
                match self.client.create(&Api::NAMESPACES.path("", ""), &system, false).await {
                    Err(error) if error.code() != Some(409) => Err(error),
                    _ => self.client.create(&api.path(namespace, ""), whole, false).await,
                }
            }
            other => other,
        }
    }
}

fn family(is_ipv4: bool) -> &'static str {
    if is_ipv4 { "IPv4" } else { "IPv6" }
}
