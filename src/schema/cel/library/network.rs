//! URLs, IP addresses and CIDR ranges.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use ipnet::IpNet;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::schema::cel::Value::{Cidr, Ip, String as Text};
use crate::schema::cel::budget::Meter;
use crate::schema::cel::collections::Key;
use crate::schema::cel::{Error, Map, Result, Value};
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

const ESCAPED_IN_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// Kept as it was written: a URL parser would normalize its host, port and path.
pub struct Url {
    pub text: String,
}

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

impl Url {
    fn part<'a>(&self, getter: &str, meter: &Meter) -> Result<Value<'a>> {
        let text = self.text.split('#').next().unwrap_or_default();
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (scheme, rest) = text.split_once(':').filter(|_| !text.starts_with('/')).unwrap_or(("", text));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", if rest.starts_with('/') { rest } else { "" }),
        };
        let host = authority.rsplit('@').next().unwrap_or_default();
        let (hostname, port) = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((host, ""));
        Ok(match getter {
            "getScheme" => scheme.to_ascii_lowercase().into(),
            "getHost" => host.into(),
            "getHostname" => hostname.trim_matches(['[', ']']).into(),
            "getPort" => port.into(),
            "getEscapedPath" => utf8_percent_encode(path, ESCAPED_IN_PATH).to_string().into(),
            "getQuery" => {
                let mut values: BTreeMap<_, Vec<_>> = BTreeMap::new();
                for (name, value) in form_urlencoded::parse(query.as_bytes()) {
                    meter.charge(2)?;
                    values.entry(Key::Text(name.into())).or_default().push(value.into_owned());
                }
                Value::Map(Map::Built(Rc::new(
                    values.into_iter().map(|(name, all)| (name, Value::list(all))).collect(),
                )))
            }
            _ => return Err(Error::NoOverload),
        })
    }
}
