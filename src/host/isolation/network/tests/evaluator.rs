//! What NetworkPolicies mean, for one cluster. An `ipBlock` matches any address, a pod's too.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct End {
    pub address: IpAddr,
    /// None for what is not a pod of this cluster.
    pub pod: Option<Pod>,
    /// The number of its TCP port named `http`, if it is anyone's pod.
    pub http_port: Option<u16>,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub namespace: String,
    pub namespace_labels: Value,
    pub labels: Value,
}

#[derive(Clone, Copy, Debug)]
pub struct Connection<'a> {
    pub from: &'a End,
    pub to: &'a End,
    pub protocol: &'static str,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Ingress,
    Egress,
}

impl Side {
    fn pick<T>(self, ingress: T, egress: T) -> T {
        if self == Self::Ingress { ingress } else { egress }
    }

    pub fn rules(self) -> &'static str {
        self.pick("ingress", "egress")
    }

    pub fn peers(self) -> &'static str {
        self.pick("from", "to")
    }
}

impl<'a> Connection<'a> {
    /// The end whose policies are asked.
    pub fn near_end(&self, side: Side) -> &'a End {
        side.pick(self.to, self.from)
    }

    pub fn far_end(&self, side: Side) -> &'a End {
        side.pick(self.from, self.to)
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |term: &Value| {
        let label = &labels[term["key"].as_str().unwrap()];
        match term["operator"].as_str().unwrap() {
            "In" => items(&term["values"]).contains(label),
            "NotIn" => !items(&term["values"]).contains(label),
            "Exists" => !label.is_null(),
            _ => label.is_null(),
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}

pub fn in_block(block: &Value, address: IpAddr) -> bool {
    let holds = |range: &Value| range.as_str().unwrap().parse::<IpNet>().unwrap().contains(&address);
    holds(&block["cidr"]) && !items(&block["except"]).iter().any(holds)
}

pub fn is_on_port(rule: &Value, connection: &Connection) -> bool {
    let matches = |port: &Value| {
        port["protocol"] == connection.protocol
            && match &port["port"] {
                Value::Null => true,
                Value::String(_) => connection.to.http_port == Some(connection.port),
                first => (first.as_u64()..=port["endPort"].as_u64().or(first.as_u64()))
                    .contains(&Some(connection.port.into())),
            }
    };
    items(&rule["ports"]).is_empty() || items(&rule["ports"]).iter().any(matches)
}

fn is_peer(peer: &Value, namespace: &Value, end: &End) -> bool {
    if let Some(block) = peer.get("ipBlock") {
        return in_block(block, end.address);
    }
    end.pod.as_ref().is_some_and(|pod| {
        selects(&peer["podSelector"], &pod.labels)
            && peer
                .get("namespaceSelector")
                .map_or(*namespace == pod.namespace, |selector| selects(selector, &pod.namespace_labels))
    })
}

pub fn selecting<'a>(policies: &'a [Value], side: Side, end: &End) -> Vec<&'a Value> {
    let applies = |policy: &&Value| {
        items(&policy["spec"]["policyTypes"]).iter().any(|own| own == side.pick("Ingress", "Egress"))
            && end.pod.as_ref().is_some_and(|pod| {
                policy["metadata"]["namespace"] == pod.namespace && selects(&policy["spec"]["podSelector"], &pod.labels)
            })
    };
    policies.iter().filter(applies).collect()
}

/// Whether one end of a connection allows it.
pub fn allows(policies: &[Value], side: Side, connection: &Connection) -> bool {
    let policies = selecting(policies, side, connection.near_end(side));
    let opens = |policy: &&Value| {
        items(&policy["spec"][side.rules()]).iter().any(|rule| {
            let (peers, namespace) = (items(&rule[side.peers()]), &policy["metadata"]["namespace"]);
            is_on_port(rule, connection)
                && (peers.is_empty() || peers.iter().any(|peer| is_peer(peer, namespace, connection.far_end(side))))
        })
    };
    policies.is_empty() || policies.iter().any(opens)
}
