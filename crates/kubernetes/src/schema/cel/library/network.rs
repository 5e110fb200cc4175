//! URLs, IP addresses and CIDR ranges.

use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use ipnet::IpNet;

use crate::schema::cel::Value::{self, Cidr, Ip, String as Text};
use crate::schema::cel::budget::Meter;
use crate::schema::cel::value::Url;
use crate::schema::cel::{Error, Result};
use crate::schema::formats;

pub const SIGNATURES: &str = "
    isURL isIP isCIDR ip.isCanonical: string -> bool
    url: string -> URL
    .getScheme .getHost .getHostname .getPort .getEscapedPath: URL -> string
    .getQuery: URL -> {string,[string]}
    ip: string -> IP
    .family: IP -> int
    .isUnspecified .isLoopback .isLinkLocalMulticast .isLinkLocalUnicast .isGlobalUnicast: IP -> bool
    cidr: string -> CIDR
    .containsIP: CIDR IP|string -> bool
    .containsCIDR: CIDR CIDR|string -> bool
    .ip: CIDR -> IP
    .masked: CIDR -> CIDR
    .prefixLength: CIDR -> int";

pub fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &Meter) -> Result<Value<'a>> {
    Ok(match (name, arguments) {
        ("isURL", [Text(text)]) => formats::is_uri(text).into(),
        ("url", [Text(text)]) if formats::is_uri(text) => Value::Url(Rc::new(Url { text: text.to_string() })),
        ("url", [Text(text)]) => return Err(unreadable("URL", text)),
        (_, [Value::Url(url)]) => url.part(name, meter)?,
        ("isIP", [Text(text)]) => ip(text).is_ok().into(),
        ("ip", [Text(text)]) => Ip(ip(text)?),
        ("ip.isCanonical", [Text(text)]) => (ip(text)?.to_string() == **text).into(),
        ("family", [Ip(address)]) => Value::Int(if address.is_ipv4() { 4 } else { 6 }),
        ("isUnspecified", [Ip(address)]) => address.is_unspecified().into(),
        ("isLoopback", [Ip(address)]) => address.is_loopback().into(),
        ("isLinkLocalUnicast", [Ip(address)]) => is_link_local(*address).into(),
        ("isLinkLocalMulticast", [Ip(IpAddr::V4(address))]) => address.octets().starts_with(&[224, 0, 0]).into(),
        ("isLinkLocalMulticast", [Ip(IpAddr::V6(address))]) => (address.segments()[0] & 0xff0f == 0xff02).into(),
        ("isGlobalUnicast", [Ip(address)]) => {
            let is_special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
            (!is_special && !is_link_local(*address) && *address != Ipv4Addr::BROADCAST).into()
        }
        ("isCIDR", [Text(text)]) => cidr(text).is_ok().into(),
        ("cidr", [Text(text)]) => Cidr(cidr(text)?),
        ("containsIP", [Cidr(range), Ip(address)]) => range.contains(address).into(),
        ("containsIP", [Cidr(range), Text(text)]) => range.contains(&ip(text)?).into(),
        ("containsCIDR", [Cidr(range), Cidr(inner)]) => range.contains(inner).into(),
        ("containsCIDR", [Cidr(range), Text(text)]) => range.contains(&cidr(text)?).into(),
        ("ip", [Cidr(range)]) => Ip(range.addr()),
        ("masked", [Cidr(range)]) => Cidr(range.trunc()),
        ("prefixLength", [Cidr(range)]) => Value::Int(range.prefix_len().into()),
        _ => return Err(Error::NoOverload),
    })
}

fn unreadable(what: &str, text: &str) -> Error {
    Error::failed(format_args!("{what} parse error during conversion from string: parse \"{text:.256}\""))
}

/// An IPv4 address in IPv6's form is refused, so that each address has one family.
fn ip(text: &str) -> Result<IpAddr> {
    text.parse()
        .ok()
        .filter(|address: &IpAddr| address.to_canonical() == *address)
        .ok_or_else(|| unreadable("IP Address", text))
}

fn cidr(text: &str) -> Result<IpNet> {
    let range = text.split_once('/').and_then(|(address, bits)| {
        IpNet::new(ip(address).ok()?, bits.parse().ok().filter(|parsed: &u8| parsed.to_string() == bits)?).ok()
    });
    range.ok_or_else(|| unreadable("network address", text))
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
