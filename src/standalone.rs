//! The backend when there is no host: Services get their addresses and node ports here, and no pod runs.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::cluster::{Authorized, Backend, Cluster, Staged};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::service::{Service, ServiceNeeds};
use crate::protocol::reply::{self, Response};
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status, Subject};
use crate::store::{Change, Index, Key, Object, Term};
use crate::unstructured;

pub const SERVICE_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16);
/// The first addresses of the range are assigned only to Services that ask for them.
const RESERVED_ADDRESSES: u32 = 256;
const NODE_PORTS: RangeInclusive<i32> = 30000..=32767;
const RESERVED_PORTS: i32 = 86;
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
        let result = match request.target().subresource.as_str() {
            "log" => empty_log(&object, request.info.query.text("container")),
            "proxy" => Err(Status::unavailable(format_args!(
                "no endpoints available for {:?}: this Lodger has no host",
                object.name()
            ))),
            _ => Err(Status::bad_request(format_args!("pod {} does not have a host assigned", object.name()))),
        };
        std::future::ready(result).boxed()
    }
}

fn empty_log(pod: &Object, container: &str) -> Result<Response> {
    let spec = pod.view::<Pod>()?.spec.unwrap_or_default();
    let lasting = spec.containers.iter().chain(spec.init_containers.items()).map(|own| &own.name);
    let mut names = lasting.chain(spec.ephemeral_containers.items().iter().map(|own| &own.name));
    if !container.is_empty() && !names.any(|name| name == container) {
        return Err(Status::bad_request(format_args!("container {container} is not valid for pod {}", pod.name())));
    }
    let mut response = Response::new(reply::full(""));
    *response.status_mut() = http::StatusCode::NO_CONTENT;
    Ok(response)
}

async fn allocate(cluster: &Cluster, staged: &mut Staged) -> Result<()> {
    let store = &cluster.store;
    staged.guards.push(Box::new(store.lock(&Key::new("allocations.lodger.dev", "", "services")).await?));
    let old: Option<Service> = staged.old.as_ref().map(|old| old.view()).transpose()?;
    let old_address = old.and_then(|old| old.spec.cluster_ip.text().parse::<Ipv4Addr>().ok());
    let key = staged.lock.key().clone();
    let mut address = None;
    if let Some(new) = &mut staged.new {
        let (service, mut report) = (Service::deserialize(&*new)?, Report::default());
        let in_use = |address: &Ipv4Addr| Some(*address) != old_address && store.peek(&address_key(*address)).is_some();
        address = choose_address(&service, in_use, &mut report);
        if let Some(address) = address {
            unstructured::put(new, "spec.clusterIP", address.to_string());
            unstructured::put(new, "spec.clusterIPs", json!([address]));
        }
        if service.spec.may_have_node_ports() {
            let index = store.index::<ByNodePort>("services");
            let is_taken = |port: i32| index.first(Term::of(port)).is_some_and(|holder| *holder.key() != key);
            choose_ports(&service, is_taken, new, &mut report);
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

/// Every number of a range once, from a random start.
fn from_anywhere(range: RangeInclusive<u32>) -> impl Iterator<Item = u32> {
    let start = rand::random_range(range.clone());
    (start..=*range.end()).chain(*range.start()..start)
}

fn choose_address(service: &Service, in_use: impl Fn(&Ipv4Addr) -> bool, report: &mut Report) -> Option<Ipv4Addr> {
    if !service.spec.has_cluster_ip() || service.spec.is_headless() {
        return None;
    }
    let (first, last) = (SERVICE_RANGE.network().to_bits() + 1, SERVICE_RANGE.broadcast().to_bits() - 1);
    let asked = service.spec.cluster_ip.text();
    let chosen = match asked.parse::<Ipv4Addr>() {
        _ if asked.is_empty() => from_anywhere(first + RESERVED_ADDRESSES..=last)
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

fn choose_ports(service: &Service, is_taken: impl Fn(i32) -> bool, object: &mut Value, report: &mut Report) {
    let (spec, ports) = (&service.spec, service.spec.ports.items());
    let mut own: Vec<_> = ports.iter().filter_map(|port| port.node_port).chain(spec.health_check_node_port).collect();
    let mut choose = |asked: Option<i32>, path: Path| {
        let dynamic = (NODE_PORTS.start() + RESERVED_PORTS).unsigned_abs()..=NODE_PORTS.end().unsigned_abs();
        let is_free = |port: &i32| !is_taken(*port) && !own.contains(port);
        let chosen = match asked {
            Some(port) if is_taken(port) => Err("provided port is already allocated"),
            Some(port) if NODE_PORTS.contains(&port) => Ok(port),
            Some(_) => Err("provided port is not in the valid range. The range of valid ports is 30000-32767"),
            None => from_anywhere(dynamic).map(u32::cast_signed).find(is_free).ok_or("range is full"),
        };
        own.extend(chosen);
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
