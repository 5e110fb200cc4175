//! The ways from a tenant's pods to the name server. A policy sees a query after the DNS Service's address has become the
//! gateway's, on another port than 53.

use serde_json::{Value, json};

use super::Opening;
use super::block::Block;
use super::port::Port;
use crate::host::translate::{Context, DnsPorts};
use crate::isolation::{self, Protocol};
use crate::kinds::optional::OptionalList;
use crate::replicas::Door;

fn ports(open: DnsPorts, shared: u16) -> Vec<Port> {
    let numbers = open.shared.then_some(shared).into_iter().chain(open.own);
    numbers.flat_map(|number| [Protocol::Udp, Protocol::Tcp].map(|protocol| Port::one(protocol, number))).collect()
}

/// Those that the tenant uses at one replica.
pub(super) fn ports_at(context: &Context, door: &Door) -> Vec<Port> {
    ports(context.dns_ports, door.dns.port())
}

/// Some network plugins match no pod by its address. The gateway's own pods are those to which the config's `egressTo`
/// opens the shared DNS port.
pub(super) fn by_label(context: &Context, open: DnsPorts) -> Vec<Opening> {
    let is_dns =
        |own: &isolation::Port| own.protocol == Some(Protocol::Udp) && own.port == i32::from(context.dns.port());
    let (peers, ports) = (context.settings.isolation.network().egress_to.items(), ports(open, context.dns.port()));
    let gateways = peers.iter().filter(|peer| peer.namespace.is_some() && peer.ports.items().iter().any(is_dns));
    let openings = gateways.filter_map(Opening::listed).filter(|_| !ports.is_empty());
    openings.map(|opening| Opening { ports: ports.clone(), ..opening }).collect()
}

/// The egress rules that a tenant's policy gets for allowing port 53.
pub fn rules(context: &Context) -> Vec<Value> {
    let surroundings = context.host.surroundings(context.tenant.name);
    let mut doors = surroundings.doors;
    doors.insert(Door { api: surroundings.gateway, dns: context.dns });
    let by_address = doors.iter().map(|door| Opening::to(Block::only(door.dns.ip()), ports_at(context, door)));
    let all = by_label(context, context.dns_ports).into_iter().chain(by_address).filter(|own| !own.ports.is_empty());
    let mut rules: Vec<_> = all.map(|own| json!({"to": [own.outsider.peer()], "ports": own.ports})).collect();
    rules.dedup();
    rules
}
