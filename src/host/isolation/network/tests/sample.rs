//! Random tenants, drawn from few enough labels, ranges and ports that they often overlap.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::evaluator::{End, Pod};
use crate::unstructured;

pub const HOST_NAMESPACE: &str = "tenants";
pub const GATEWAY: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 200, 0, 1));
pub const API_SERVER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 200, 0, 2));
pub const GATEWAY_PORT: u16 = 8443;
pub const DNS_PORT: u16 = 8453;
pub const PUBLIC: [&str; 3] = ["198.51.100.7", "203.0.113.7", "203.0.113.200"];
const NOT_PUBLIC: [&str; 4] = ["10.1.0.7", "169.254.0.7", "192.168.0.7", "2001:db8::7"];
const RANGES: [&str; 14] = [
    "0.0.0.0/0",
    "0.0.0.0/0",
    "10.0.0.0/8",
    "10.1.0.0/16",
    "10.200.0.1/32",
    "10.244.0.0/16",
    "10.244.0.0/30",
    "10.244.1.2/32",
    "10.244.9.0/24",
    "192.0.0.0/3",
    "203.0.113.9/24",
    "203.0.113.128/25",
    "::/0",
    "2001:db8::/32",
];
const NAMESPACES: [&str; 2] = ["front", "back"];

fn pick<T: Clone>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())].clone()
}

/// Adds up to `most` items to a list, which with none stays absent.
fn add(random: &mut StdRng, holder: &mut Value, list: &str, most: usize, item: impl Fn(&mut StdRng) -> Value) {
    for _ in 0..random.random_range(0..=most) {
        unstructured::push(holder, list, item(random));
    }
}

fn labels(random: &mut StdRng) -> Value {
    pick(random, &[json!({}), json!({"app": "web"}), json!({"app": "db"}), json!({"app": "db", "tier": "1"})])
}

fn selector(random: &mut StdRng) -> Value {
    let term = match random.random_range(0..8) {
        0 => json!({"key": "app", "operator": "In", "values": ["web", "none"]}),
        1 => json!({"key": "app", "operator": "NotIn", "values": ["db"]}),
        2 => json!({"key": "tier", "operator": pick(random, &["Exists", "DoesNotExist"])}),
        3 | 4 => return json!({}),
        _ => return json!({"matchLabels": labels(random)}),
    };
    json!({"matchExpressions": [term]})
}

fn block(random: &mut StdRng) -> Value {
    let (cidr, range) = (pick(random, &RANGES), |text: &str| text.parse::<IpNet>().unwrap().trunc());
    let mut block = json!({"cidr": cidr});
    for part in RANGES.into_iter().filter(|part| range(part) != range(cidr) && range(cidr).contains(&range(part))) {
        if random.random_ratio(1, 6) {
            unstructured::push(&mut block, "except", part);
        }
    }
    block
}

fn numbered_port(random: &mut StdRng) -> Value {
    let ranges =
        [(53, None), (80, None), (80, Some(90)), (443, None), (85, Some(8443)), (8443, None), (8444, Some(9000))];
    let (first, last) = pick(random, &ranges);
    let mut port = json!({"protocol": pick(random, &["TCP", "TCP", "UDP"]), "port": first});
    if let Some(last) = last {
        port["endPort"] = json!(last);
    }
    port
}

fn rule(random: &mut StdRng, peers: &str) -> Value {
    let mut rule = json!({});
    add(random, &mut rule, peers, 2, |random| match random.random_range(0..6) {
        0 => json!({"podSelector": selector(random)}),
        1 => json!({"namespaceSelector": selector(random)}),
        2 => json!({"namespaceSelector": selector(random), "podSelector": selector(random)}),
        _ => json!({"ipBlock": block(random)}),
    });
    add(random, &mut rule, "ports", 2, |random| match random.random_range(0..6) {
        0 => json!({"protocol": pick(random, &["TCP", "UDP"])}),
        1 => json!({"protocol": "TCP", "port": "http"}),
        _ => numbered_port(random),
    });
    rule
}

fn policy(random: &mut StdRng, number: usize) -> Value {
    let types = pick(random, &[json!(["Ingress"]), json!(["Egress"]), json!(["Ingress", "Egress"])]);
    let mut spec = json!({"podSelector": selector(random), "policyTypes": types});
    add(random, &mut spec, "ingress", 2, |random| rule(random, "from"));
    add(random, &mut spec, "egress", 2, |random| rule(random, "to"));
    json!({"metadata": {"name": format!("p{number}"), "namespace": pick(random, &NAMESPACES)}, "spec": spec})
}

fn listed_peer(random: &mut StdRng) -> Value {
    let mut peer = match random.random_range(0..4) {
        0 => json!({"namespace": "platform"}),
        1 => json!({"namespace": "platform", "podLabels": {"app": "edge"}}),
        _ => block(random),
    };
    add(random, &mut peer, "ports", 2, numbered_port);
    peer
}

pub struct TenantSample {
    pub number: u8,
    /// Its `isolation.network`.
    pub network: Value,
    /// Whether the host shares a Service with it, for port 80 of the pods `app: db` in `platform`.
    pub has_share: bool,
    pub namespaces: Vec<Value>,
    pub pods: Vec<End>,
    pub policies: Vec<Value>,
}

impl TenantSample {
    pub fn new(number: u8, random: &mut StdRng) -> Self {
        let mut network = json!({"fence": random.random_ratio(9, 10), "internet": random.random_ratio(2, 3)});
        add(random, &mut network, "ingressFrom", 2, listed_peer);
        add(random, &mut network, "egressTo", 2, listed_peer);
        let namespaces = NAMESPACES.map(|name| json!({"metadata": {"name": name, "labels": labels(random)}}));
        let pod = |last| {
            let namespace = pick(random, &namespaces)["metadata"].take();
            let pod = Pod {
                namespace: namespace["name"].as_str().unwrap().to_owned(),
                namespace_labels: namespace["labels"].clone(),
                labels: labels(random),
            };
            End { address: [10, 244, number, last].into(), pod: Some(pod), http_port: Some(pick(random, &[80, 88])) }
        };
        let pods = [2, 3, 4].map(pod).into();
        let policies = (0..random.random_range(0..6)).map(|number| policy(random, number)).collect();
        Self { number, network, has_share: random.random(), namespaces: namespaces.into(), pods, policies }
    }

    /// One of the host's ends as the tenant knows it. Another's pod is in none of its namespaces.
    pub fn view_of(&self, end: &End) -> End {
        let own = self.pods.iter().find(|own| own.address == end.address);
        own.cloned().unwrap_or(End { pod: None, ..*end })
    }
}

pub fn host_pod(address: IpAddr, namespace: &str, labels: Value, http_port: Option<u16>) -> End {
    let namespace_labels = json!({"kubernetes.io/metadata.name": namespace});
    End { address, pod: Some(Pod { namespace: namespace.to_owned(), namespace_labels, labels }), http_port }
}

/// All that is no tenant's.
pub fn outsiders() -> Vec<End> {
    let addresses = PUBLIC.into_iter().chain(NOT_PUBLIC).map(|address| address.parse().unwrap());
    let pods = [(1, "platform", "edge"), (2, "platform", "db"), (3, HOST_NAMESPACE, "db")]
        .map(|(last, namespace, app)| host_pod([10, 244, 9, last].into(), namespace, json!({"app": app}), Some(80)));
    addresses
        .chain([GATEWAY, API_SERVER])
        .map(|address| End { address, pod: None, http_port: None })
        .chain(pods)
        .collect()
}

pub fn ports_to_try(random: &mut StdRng) -> [(&'static str, u16); 3] {
    let ports = [53, 80, 80, 84, 85, 88, 90, 91, GATEWAY_PORT, 8444, DNS_PORT, 9001];
    [(); 3].map(|()| (pick(random, &["TCP", "TCP", "UDP"]), pick(random, &ports)))
}
