//! The settings of the network fence.

use std::collections::BTreeMap;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::either;

/// The fence around the tenant's pods. Each absent field takes its value from the config file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Network {
    /// Whether there is a fence. The default is true.
    pub fence: Option<bool>,
    /// Whether the fence is open, both ways, to public IPv4 addresses. The default is true.
    pub internet: Option<bool>,
    /// Who else may connect to the tenant's pods, such as the ingress controller.
    pub ingress_from: Option<Vec<Peer>>,
    /// What else the tenant's pods may connect to.
    pub egress_to: Option<Vec<Peer>>,
}

impl Network {
    pub(super) const UNSET: Self = Self { fence: None, internet: None, ingress_from: None, egress_to: None };

    pub(super) fn or(&self, defaults: &Self) -> Self {
        Self {
            fence: self.fence.or(defaults.fence),
            internet: self.internet.or(defaults.internet),
            ingress_from: either(&self.ingress_from, &defaults.ingress_from),
            egress_to: either(&self.egress_to, &defaults.egress_to),
        }
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.fence != Some(false)
    }
}

/// A range of addresses, or pods of the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Peer {
    /// A range of addresses, such as 192.0.2.0/24.
    pub cidr: Option<Cidr>,
    /// Ranges within cidr that are left out.
    pub except: Option<Vec<Cidr>>,
    /// A namespace of the host.
    pub namespace: Option<String>,
    /// The labels of pods in that namespace. With none, all of its pods.
    pub pod_labels: Option<BTreeMap<String, String>>,
    /// The ports that are connected to. With none, all.
    pub ports: Option<Vec<Port>>,
}

/// A port, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Port {
    /// The default is TCP.
    pub protocol: Option<Protocol>,
    /// The number of the port, or of the first.
    pub port: i32,
    /// The number of the last.
    pub end_port: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

/// A range of addresses, such as 192.0.2.0/24.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Cidr(pub(crate) IpNet);

impl TryFrom<String> for Cidr {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse::<IpNet>().map(|range| range.trunc()) {
            // Go reads this as a range of IPv4, so a network plugin might open what the fence took for IPv6.
            Ok(IpNet::V6(range)) if range.addr().to_ipv4_mapped().is_some() => {
                Err(format!("{text:?} is a range of IPv4 addresses; write it as one"))
            }
            Ok(range) => Ok(Self(range)),
            Err(_) => Err(format!("{text:?} is not a range of addresses, such as 192.0.2.0/24")),
        }
    }
}

impl From<Cidr> for String {
    fn from(range: Cidr) -> Self {
        range.0.to_string()
    }
}
