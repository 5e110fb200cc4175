//! The egress rules that let a tenant's pods reach the gateway. A policy sees a connection after the Service's address
//! has been translated to the gateway's, and by then the port is not the one that the tenant's policy names.

use serde_json::{Value, json};

use super::block::IpBlock;
use super::port::{self, PolicyPort};
use super::{EGRESS, Opening, Rule};
use crate::host::context::{AllowedPeers, Context, DnsPorts};
use crate::isolation::{self, Protocol};
use crate::kinds::optional::OptionalList;
use crate::replicas::GatewayEndpoint;

/// The port of the Service `kubernetes`, and the port that charts expect behind it.
const API_PORTS: [u16; 2] = [443, 6443];

/// The DNS ports that the tenant uses at one replica.
pub(super) fn dns_ports_at(context: &Context, replica: &GatewayEndpoint) -> Vec<PolicyPort> {
    ports(context.dns_ports, replica.dns.port())
}

/// What the fence needs beside the ports that `egressTo` lists for the gateway's pods.
pub(super) fn own_dns_port_by_label(context: &Context) -> Vec<Opening> {
    by_label(context, ports(DnsPorts { shared: false, ..context.dns_ports }, context.dns.port()))
}

/// The egress rules that a tenant's policy gets for allowing the name server.
pub fn dns_rules(context: &Context) -> Vec<Value> {
    rules(context, |replica| dns_ports_at(context, replica))
}

/// The egress rules that a tenant's policy gets for allowing the API server.
pub fn api_rules(context: &Context) -> Vec<Value> {
    rules(context, |replica| vec![PolicyPort::one(Protocol::Tcp, replica.api.port())])
}

/// Whether a rule of a tenant's policy allows an API server's usual port, at any address or at the tenant's API
/// server's.
pub fn allows_api(context: &Context, rule: &Value) -> bool {
    let Ok(rule) = Rule::read(rule, &EGRESS) else { return false };
    let addresses = [context.services.api, context.dns.ip()];
    let reaches =
        rule.is_for_anyone || rule.blocks.iter().any(|block| addresses.iter().any(|own| block.contains(*own)));
    reaches
        && !rule.ports.is_empty()
        && port::intersect(&rule.ports, &API_PORTS.map(|own| PolicyPort::one(Protocol::Tcp, own))).is_some()
}

fn ports(open: DnsPorts, shared: u16) -> Vec<PolicyPort> {
    let numbers = open.shared.then_some(shared).into_iter().chain(open.own);
    numbers
        .flat_map(|number| [Protocol::Udp, Protocol::Tcp].map(|protocol| PolicyPort::one(protocol, number)))
        .collect()
}

/// Some network plugins match no pod by its address. The gateway's own pods are those to which the config's `egressTo`
/// opens the shared DNS port.
fn by_label(context: &Context, ports: Vec<PolicyPort>) -> Vec<Opening> {
    let is_dns =
        |own: &isolation::Port| own.protocol == Some(Protocol::Udp) && own.port == i32::from(context.dns.port());
    let peers = context.settings.isolation.network().egress_to.items();
    let gateways = peers.iter().filter(|peer| peer.namespace.is_some() && peer.ports.items().iter().any(is_dns));
    let openings = gateways.filter_map(Opening::listed).filter(|_| !ports.is_empty());
    openings.map(|opening| Opening { ports: ports.clone(), ..opening }).collect()
}

/// Egress rules to some ports of each replica, by label and by address.
fn rules(context: &Context, ports_at: impl Fn(&GatewayEndpoint) -> Vec<PolicyPort>) -> Vec<Value> {
    let AllowedPeers { gateway, mut replicas, .. } = context.host.allowed_peers(context.tenant.name);
    let own = GatewayEndpoint { api: gateway, dns: context.dns };
    replicas.insert(own);
    let by_address = replicas.iter().map(|replica| Opening::to(IpBlock::only(replica.api.ip()), ports_at(replica)));
    let all = by_label(context, ports_at(&own)).into_iter().chain(by_address).filter(|own| !own.ports.is_empty());
    let mut rules: Vec<_> = all.map(|own| json!({"to": [own.outsider.peer()], "ports": own.ports})).collect();
    rules.dedup();
    rules
}
