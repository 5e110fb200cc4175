//! Decides which proxies are trusted to report a client's address.

pub(super) mod protocol;

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use http::HeaderMap;
use ipnet::IpNet;
use serde::Deserialize;

const MAX_PROXIES: usize = 16;

/// The `proxies:` section of the config file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Proxies {
    /// The proxies that end TLS, and add their client's address to `X-Forwarded-For`.
    pub forwarded_for: Vec<AddressRange>,
    /// The proxies that begin a connection with a header of the PROXY protocol.
    pub protocol: Vec<AddressRange>,
}

/// An IP, or a range such as `10.0.0.0/8`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct AddressRange(IpNet);

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let one = |_| text.trim().parse::<IpAddr>().map(|address| address.to_canonical().into());
        let range = text.trim().parse::<IpNet>().or_else(one);
        range.map(Self).map_err(|_| format!("{text:?} is neither an IP nor a range such as 10.0.0.0/8"))
    }
}

impl TryFrom<String> for AddressRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

fn is_among(ranges: &[AddressRange], address: IpAddr) -> bool {
    ranges.iter().any(|range| range.0.contains(&address.to_canonical()))
}

impl Proxies {
    /// The addresses that a request passed before `peer`, starting with the client's. Only those that a trusted proxy
    /// reported are included, so a client cannot forge any.
    pub(super) fn before(&self, peer: IpAddr, headers: &HeaderMap) -> Vec<IpAddr> {
        let mut addresses = Vec::new();
        if !is_among(&self.forwarded_for, peer) {
            return addresses;
        }
        let lines = headers.get_all("x-forwarded-for").iter().rev();
        let named = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        for address in named.map_while(address_in).take(MAX_PROXIES) {
            addresses.push(address);
            if !is_among(&self.forwarded_for, address) {
                break;
            }
        }
        addresses.reverse();
        addresses
    }
}

/// Parses one entry of `X-Forwarded-For`. Some proxies add a port to it.
fn address_in(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?.trim();
    let address = text.parse::<IpAddr>().or_else(|_| text.parse::<SocketAddr>().map(|with_port| with_port.ip()));
    Some(address.ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_counts_only_if_a_trusted_proxy_wrote_it() {
        let proxies = Proxies { forwarded_for: vec!["10.0.0.0/8".parse().unwrap()], protocol: Vec::new() };
        for (peer, lines, expected) in [
            ("192.0.2.1", &["192.0.2.2"][..], ""),
            ("10.0.0.1", &[], ""),
            ("::ffff:10.0.0.1", &["192.0.2.2:80"], "192.0.2.2"),
            ("10.0.0.1", &["10.0.0.9, 192.0.2.2,10.0.0.2"], "192.0.2.2 10.0.0.2"),
            ("10.0.0.1", &["192.0.2.3", "[2001:db8::1]:80", "10.0.0.2"], "2001:db8::1 10.0.0.2"),
            ("10.0.0.1", &["caf\u{e9}, 192.0.2.2"], "192.0.2.2"),
            ("10.0.0.1", &["192.0.2.2, unknown"], ""),
        ] {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append("x-forwarded-for", line.as_bytes().try_into().unwrap());
            }
            let found: Vec<_> = proxies.before(peer.parse().unwrap(), &headers).iter().map(IpAddr::to_string).collect();
            assert_eq!(found.join(" "), expected, "{peer} {lines:?}");
        }
    }
}
