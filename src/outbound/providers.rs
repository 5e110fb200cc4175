//! The config's `oidcProviders`: the servers from which tenants' OIDC keys may be fetched, wherever their names lead.

use std::net::IpAddr;

use http::Uri;
use serde::Deserialize;

use crate::schema::names::dns_subdomain;

pub const HTTPS_PORT: u16 = 443;

/// A host name, `*.` and a domain, or an IP; and a port, if that is not 443.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct OidcProvider {
    host: String,
    port: u16,
}

impl TryFrom<String> for OidcProvider {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let url: Uri = format!("https://{}", text.strip_prefix("https://").unwrap_or(&text)).parse().ok()?;
            let (authority, host) = (url.authority()?, url.host()?);
            let port = if authority == host { HTTPS_PORT } else { url.port_u16()? };
            let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
            let is_host =
                host.parse::<IpAddr>().is_ok() || dns_subdomain(host.strip_prefix("*.").unwrap_or(&host)).is_empty();
            let is_bare = url.path_and_query()? == "/" && !text.contains(['@', '#']);
            (is_host && is_bare).then_some(Self { host, port })
        };
        parse().ok_or_else(|| {
            format!("{text:?} is not a host with no path, such as login.example.com, *.example.com or 192.0.2.1:8443")
        })
    }
}

impl OidcProvider {
    pub(super) fn covers(&self, host: &str, port: u16) -> bool {
        let host = host.to_ascii_lowercase();
        port == self.port
            && match self.host.strip_prefix('*') {
                Some(domain) => host.ends_with(domain) && host.parse::<IpAddr>().is_err(),
                None => host == self.host,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_own_host_and_port() {
        for (entry, host, port, expected) in [
            ("login.example.com", "Login.example.com", 443, true),
            ("https://Login.example.com/", "login.example.com", 443, true),
            ("login.example.com", "login.example.com", 8443, false),
            ("login.example.com:8443", "login.example.com", 8443, true),
            ("example.com", "login.example.com", 443, false),
            ("*.example.com", "a.b.example.com", 443, true),
            ("*.example.com", "example.com", 443, false),
            ("*.example.com", "myexample.com", 443, false),
            ("*.2.1", "192.0.2.1", 443, false),
            ("[2001:db8::1]:8443", "2001:db8::1", 8443, true),
        ] {
            assert_eq!(OidcProvider::try_from(entry.to_owned()).unwrap().covers(host, port), expected, "{entry}");
        }
        for entry in ["", "*", "http://a.test", "a.test/realms/acme", "a.test:99999", "jo@a.test:1", "192.0.2.0/24"] {
            assert!(OidcProvider::try_from(entry.to_owned()).is_err(), "{entry}");
        }
    }
}
