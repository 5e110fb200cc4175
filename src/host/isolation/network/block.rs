//! A NetworkPolicy's `ipBlock`, and the intersection of two.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::isolation::Cidr;

/// Where clusters keep their pods, Services, nodes and metadata servers, and what is not routed.
const NOT_PUBLIC: [([u8; 4], u8); 10] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([224, 0, 0, 0], 3),
];

/// Each exception is a proper part of the range, as the host requires.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct IpBlock {
    cidr: Cidr,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    except: BTreeSet<Cidr>,
}

impl IpBlock {
    /// None if an exception leaves nothing of the range.
    pub fn new(cidr: Cidr, except: impl Iterator<Item = Cidr>) -> Option<Self> {
        // Two CIDRs are either disjoint, or one contains the other.
        let (wider, parts): (BTreeSet<_>, BTreeSet<_>) = except.partition(|except| except.0.contains(&cidr.0));
        let except = parts.into_iter().filter(|part| cidr.0.contains(&part.0)).collect();
        wider.is_empty().then_some(Self { cidr, except })
    }

    pub fn read(block: &Value) -> serde_json::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Written {
            cidr: Cidr,
            except: Option<Vec<Cidr>>,
        }
        Written::deserialize(block).map(|Written { cidr, except }| Self::new(cidr, except.into_iter().flatten()))
    }

    pub fn only(address: IpAddr) -> Self {
        Self { cidr: Cidr(address.into()), except: BTreeSet::new() }
    }

    /// IPv6 is left out, as pods' own addresses there are often public.
    pub fn internet() -> Self {
        let range = |(address, bits)| Some(Cidr(IpNet::V4(Ipv4Net::new(Ipv4Addr::from(address), bits).ok()?)));
        Self { cidr: Cidr(IpNet::default()), except: NOT_PUBLIC.into_iter().filter_map(range).collect() }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.cidr.0.contains(&address) && !self.except.iter().any(|except| except.0.contains(&address))
    }

    pub fn is_whole_family_of(&self, address: IpAddr) -> bool {
        self.cidr.0.prefix_len() == 0 && self.except.is_empty() && self.contains(address)
    }

    /// The addresses that are in both.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let pairs = [(self.cidr, other.cidr), (other.cidr, self.cidr)];
        let (_, narrower) = pairs.into_iter().find(|(wide, narrow)| wide.0.contains(&narrow.0))?;
        Self::new(narrower, self.except.union(&other.except).copied())
    }
}
