//! A policy's ports, and what two lists of them have in common.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::{self, Int};
use serde::{Deserialize, Serialize};

use crate::isolation::{self, Protocol};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    #[serde(default)]
    protocol: Protocol,
    /// With none, all of the protocol's.
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<IntOrString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end_port: Option<i32>,
}

impl Port {
    fn range(protocol: Protocol, first: i32, last: i32) -> Self {
        Self { protocol, port: Some(Int(first)), end_port: (last > first).then_some(last) }
    }

    pub fn one(protocol: Protocol, number: u16) -> Self {
        Self::range(protocol, number.into(), number.into())
    }

    pub fn listed(port: &isolation::Port) -> Self {
        Self::range(port.protocol.unwrap_or_default(), port.port, port.end_port.unwrap_or(port.port))
    }

    /// Each pod gives a name a number of its own, so no policy can say what a name and a number have in common. They
    /// count as having nothing.
    fn meet(&self, other: &Self) -> Option<Self> {
        match (&self.port, &other.port) {
            _ if self.protocol != other.protocol => None,
            (None, _) => Some(other.clone()),
            (_, None) => Some(self.clone()),
            (Some(Int(one)), Some(Int(another))) => {
                let last = self.end_port.unwrap_or(*one).min(other.end_port.unwrap_or(*another));
                Some(*one.max(another))
                    .filter(|first| *first <= last)
                    .map(|first| Self::range(self.protocol, first, last))
            }
            (one, another) => (one == another).then(|| self.clone()),
        }
    }
}

/// An empty list is all ports, so having none in common is `None`.
pub fn meet(one: &[Port], other: &[Port]) -> Option<Vec<Port>> {
    if one.is_empty() || other.is_empty() {
        return Some([one, other].concat());
    }
    let common: Vec<_> = one.iter().flat_map(|port| other.iter().filter_map(|another| port.meet(another))).collect();
    (!common.is_empty()).then_some(common)
}
