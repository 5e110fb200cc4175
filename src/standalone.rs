//! The backend when there is no host: Services get their addresses and node ports here, and no pod runs.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::cluster::{ApiServerOptions, Authorized, Backend, Cluster, Controllers, Staged};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::pod::{Pod, containers};
use crate::kinds::service::{Service, ServiceNeeds};
use crate::protocol::reply::{self, Response};
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status, Subject};
use crate::store::{Change, Index, Key, Object, Term};
use crate::unstructured;

/// Each address that is in use is an object of this resource, made and removed in its Service's commit.
pub const ADDRESSES: &str = "ipaddresses.networking.k8s.io";

pub struct Standalone;

impl Backend for Standalone {
    fn handles(&self, resource: &str) -> bool {
        resource == "services"
    }

    fn write<'a>(&'a self, cluster: &'a Arc<Cluster>, staged: &'a mut Staged) -> BoxFuture<'a, Result<()>> {
        allocate(cluster, staged).boxed()
    }

    fn connect(&self, request: Authorized, object: Arc<Object>) -> BoxFuture<'_, Result<Response>> {
        std::future::ready(connect(&request, &object)).boxed()
    }
}

/// Explains why there is nothing to connect to. A bare tenant has the empty log that kube-apiserver gives for a pod with
/// no node.
fn connect(request: &Authorized, object: &Object) -> Result<Response> {
    let (name, is_simulated) = (object.name(), request.cluster.backend.is_simulated());
    let why = if is_simulated {
        "nothing runs on the tenant's simulated nodes"
    } else {
        "nothing runs in the tenant, as it has no host"
    };
    match request.target().subresource.as_str() {
        "log" => {
            require_container(object, request.info.query.text("container"))?;
            if is_simulated {
                return Ok(reply::ok(reply::TEXT, format!("Lodger: pod {name} has no log: {why}.\n")));
            }
            let mut response = Response::new(reply::full(""));
            *response.status_mut() = http::StatusCode::NO_CONTENT;
            if request.cluster.settings.load().controllers != Controllers::None {
                reply::add_warnings(&mut response, &[format!("pod {name} has no log: {why}")]);
            }
            Ok(response)
        }
        "proxy" => Err(Status::unavailable(format_args!("no endpoints available for {name:?}: {why}"))),
        _ if is_simulated => Err(Status::bad_request(format_args!("cannot connect to pod {name}: {why}"))),
        _ => Err(Status::bad_request(format_args!("pod {name} does not have a host assigned"))),
    }
}

fn require_container(pod: &Object, container: &str) -> Result<()> {
    if container.is_empty() || containers::all(&pod.view::<Pod>()?.spec).any(|own| own.name == container) {
        return Ok(());
    }
    Err(Status::bad_request(format_args!("container {container} is not valid for pod {}", pod.name())))
}

async fn allocate(cluster: &Cluster, staged: &mut Staged) -> Result<()> {
    let (store, options) = (&cluster.store, &cluster.installation.options);
    staged.guards.push(Box::new(store.lock(&Key::new("allocations.lodger.dev", "", "services")).await?));
    let old: Option<Service> = staged.old.as_ref().map(|old| old.view()).transpose()?;
    let old_address = old.and_then(|old| old.spec.cluster_ip.text().parse::<Ipv4Addr>().ok());
    let key = staged.lock.key().clone();
    let mut address = None;
    if let Some(new) = &mut staged.new {
        let (service, mut report) = (Service::deserialize(&*new)?, Report::default());
        let in_use = |address: &Ipv4Addr| Some(*address) != old_address && store.peek(&address_key(*address)).is_some();
        address = choose_address(options, &service, in_use, &mut report);
        if let Some(address) = address {
            unstructured::put(new, "spec.clusterIP", address.to_string());
            unstructured::put(new, "spec.clusterIPs", json!([address]));
        }
        if service.spec.may_have_node_ports() {
            let index = store.index::<ByNodePort>("services");
            let is_taken = |port: i32| index.first(Term::of(port)).is_some_and(|holder| *holder.key() != key);
            choose_ports(options, &service, is_taken, new, &mut report);
        }
        if !report.errors.is_empty() {
            return Err(Status::invalid(Subject { group: "", kind: "Service", name: key.name() }, &report.errors));
        }
    }
    if let Some(released) = old_address.filter(|_| address != old_address) {
        let lock = store.lock(&address_key(released)).await?;
        staged.also.extend(lock.current().map(|_| Change::delete(&lock)));
    }
    if let Some(taken) = address.filter(|_| address != old_address) {
        let mut object = address_object(taken, &key);
        unstructured::put(&mut object, "metadata.uid", Uuid::new_v4().to_string());
        unstructured::put(&mut object, "metadata.creationTimestamp", unstructured::timestamp(Timestamp::now()));
        staged.also.push(Change::put(&store.lock(&address_key(taken)).await?, &object)?);
    }
    Ok(())
}

fn address_key(address: Ipv4Addr) -> Key {
    Key::new(ADDRESSES, "", &address.to_string())
}

pub(crate) fn address_object(address: Ipv4Addr, service: &Key) -> Value {
    let labels = json!({"ipaddress.kubernetes.io/ip-family": "IPv4", "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io"});
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "IPAddress", "metadata": {"name": address, "labels": labels},
        "spec": {"parentRef": {"resource": "services", "namespace": service.namespace(), "name": service.name()}},
    })
}

/// Every number of a range once, from a random start. The `reserved` first ones are for Services that ask for them, and
/// come last.
fn in_order_of_assignment(range: RangeInclusive<u32>, reserved: u32) -> impl Iterator<Item = u32> {
    let (first, last) = range.into_inner();
    let dynamic = Some(first + reserved).filter(|own| *own <= last).unwrap_or(first);
    let start = rand::random_range(dynamic..=last);
    (start..=last).chain(dynamic..start).chain(first..dynamic)
}

fn choose_address(
    options: &ApiServerOptions,
    service: &Service,
    in_use: impl Fn(&Ipv4Addr) -> bool,
    report: &mut Report,
) -> Option<Ipv4Addr> {
    if !service.spec.has_cluster_ip() || service.spec.is_headless() {
        return None;
    }
    let (first, last) = (options.service_address(1).to_bits(), options.service_range.broadcast().to_bits() - 1);
    let asked = service.spec.cluster_ip.text();
    let chosen = match asked.parse::<Ipv4Addr>() {
        _ if asked.is_empty() => in_order_of_assignment(first..=last, ((last - first + 3) / 16).clamp(16, 256))
            .map(Ipv4Addr::from_bits)
            .find(|free| !in_use(free))
            .ok_or("range is full"),
        Ok(address) if in_use(&address) => Err("provided IP is already allocated"),
        Ok(address) if (first..=last).contains(&address.to_bits()) => Ok(address),
        _ => Err("the provided network does not match the current range"),
    };
    chosen
        .map_err(|why| {
            report.invalid(&Path::new("spec.clusterIPs"), [asked], format!("failed to allocate IP {asked}: {why}"))
        })
        .ok()
}

struct ByNodePort;

impl Index for ByNodePort {
    fn terms(service: &Object) -> Vec<Term> {
        let spec = service.view::<Service>().map(|service| service.spec).unwrap_or_default();
        let ports = spec.ports.items().iter().filter_map(|port| port.node_port).chain(spec.health_check_node_port);
        ports.map(Term::of).collect()
    }
}

fn choose_ports(
    options: &ApiServerOptions,
    service: &Service,
    is_taken: impl Fn(i32) -> bool,
    object: &mut Value,
    report: &mut Report,
) {
    let (spec, ports) = (&service.spec, service.spec.ports.items());
    let mut own: Vec<_> = ports.iter().filter_map(|port| port.node_port).chain(spec.health_check_node_port).collect();
    let mut choose = |asked: Option<i32>, path: Path| {
        let (first, last) = (u32::from(*options.node_ports.start()), u32::from(*options.node_ports.end()));
        let is_free = |port: &i32| !is_taken(*port) && !own.contains(port);
        let chosen = match asked {
            Some(port) if is_taken(port) => Err("provided port is already allocated".to_owned()),
            Some(port) if (first..=last).contains(&port.cast_unsigned()) => Ok(port),
            Some(_) => {
                Err(format!("provided port is not in the valid range. The range of valid ports is {first}-{last}"))
            }
            None => in_order_of_assignment(first..=last, ((last - first + 1) / 32).clamp(16, 128))
                .map(u32::cast_signed)
                .find(is_free)
                .ok_or_else(|| "range is full".to_owned()),
        };
        own.extend(chosen.as_ref().ok());
        chosen.map_err(|why| report.invalid(&path, asked.unwrap_or(0), why)).ok()
    };
    let mut chosen: Vec<Option<i32>> = Vec::new();
    for (at, port) in ports.iter().enumerate() {
        // The protocols of one port share a node port.
        let shared = ports.iter().enumerate().filter(|(_, other)| other.port == port.port);
        let shared =
            shared.filter_map(|(other_at, other)| other.node_port.or(*chosen.get(other_at).unwrap_or(&None))).next();
        let wanted = port.node_port.is_some() || spec.allocates_node_ports();
        chosen.push(
            wanted
                .then(|| choose(port.node_port.or(shared), Path::new("spec.ports").index(at).child("nodePort")))
                .flatten(),
        );
    }
    for (port, number) in
        unstructured::each(object, "spec.ports").zip(chosen).filter_map(|(port, number)| Some((port, number?)))
    {
        unstructured::put(port, "nodePort", number);
    }
    if let Some(number) = spec
        .needs_health_check()
        .then(|| choose(spec.health_check_node_port, Path::new("spec.healthCheckNodePort")))
        .flatten()
    {
        unstructured::put(object, "spec.healthCheckNodePort", number);
    }
}
