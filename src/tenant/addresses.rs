//! Builds the addresses that kubeconfigs name, and maps a host name to a tenant.

use anyhow::{Context, ensure};
use url::{Host, Url};

use crate::schema::names;

/// Leaves room for a tenant's name and a dot in a host name.
const MAX_DOMAIN_BYTES: usize = 253 - 64;
const HTTPS_PORT: u16 = 443;

#[derive(Clone, Debug)]
pub struct Addresses {
    domain: Option<String>,
    external: Option<Url>,
}

impl Addresses {
    pub fn new(domain: Option<&str>, external_url: Option<&str>) -> anyhow::Result<Self> {
        let addresses =
            Self { domain: domain.map(parse_domain).transpose()?, external: external_url.map(parse_url).transpose()? };
        addresses.names().iter().try_for_each(|name| addresses.require_no_tenants(name))?;
        Ok(addresses)
    }

    /// Fails if a host name of the gateway itself would be mistaken for a tenant's.
    pub fn require_no_tenants(&self, name: &str) -> anyhow::Result<()> {
        ensure!(
            self.tenant_in(name).is_none_or(|tenant| tenant == "*"),
            "{name} is a name of the whole gateway, but under --domain it names a tenant; use the domain itself, or a \
             name outside it"
        );
        Ok(())
    }

    pub fn has_domain(&self) -> bool {
        self.domain.is_some()
    }

    /// The names that the serving certificate needs for these addresses.
    pub fn names(&self) -> Vec<String> {
        let external = self.external.iter().filter_map(Url::host_str).map(|host| host.trim_matches(['[', ']']).into());
        self.domain.iter().flat_map(|domain| [domain.clone(), format!("*.{domain}")]).chain(external).collect()
    }

    /// A tenant's own address. It has the port of the external URL, or else that of `listening`, the gateway's URL.
    pub fn of_tenant(&self, name: &str, listening: &str) -> Option<String> {
        Some(format!("https://{name}.{}{}", self.domain.as_ref()?, self.port(listening)))
    }

    /// The address for the management API, and for tenants that have none of their own.
    pub fn shared(&self, listening: &str) -> Option<String> {
        let external = self.external.as_ref().map(|url| url.origin().ascii_serialization());
        external.or_else(|| Some(format!("https://{}{}", self.domain.as_ref()?, self.port(listening))))
    }

    fn port(&self, listening: &str) -> String {
        let url = self.external.clone().or_else(|| listening.parse().ok());
        url.and_then(|url| url.port())
            .filter(|port| *port != HTTPS_PORT)
            .map(|port| format!(":{port}"))
            .unwrap_or_default()
    }

    /// The part of an SNI name or a `Host` header before the domain. There may be no tenant of that name.
    pub fn tenant_in(&self, authority: &str) -> Option<String> {
        let domain = self.domain.as_deref()?;
        let host = authority.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        Some(host.strip_suffix(domain)?.strip_suffix('.')?.to_owned())
    }
}

fn parse_domain(text: &str) -> anyhow::Result<String> {
    let domain = text.trim_end_matches('.').to_ascii_lowercase();
    let is_name = domain.split('.').all(|label| names::dns_label(label).is_empty()) && domain.len() <= MAX_DOMAIN_BYTES;
    // TLS clients refuse a wildcard directly under a top-level domain.
    ensure!(
        is_name && domain.contains('.') && matches!(Host::parse(&domain), Ok(Host::Domain(_))),
        "--domain {text:?} is not a name like k8s.example.com, with two labels or more and no `*`, scheme or port"
    );
    Ok(domain)
}

fn parse_url(text: &str) -> anyhow::Result<Url> {
    let is_origin = |url: &Url| url.scheme() == "https" && url.as_str() == url.origin().ascii_serialization() + "/";
    let url = text.parse().ok().filter(is_origin);
    url.context(
        "--external-url must be like https://lodger.example.com or https://192.0.2.1:8443, with no user or path",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_names_the_most_particular_address() {
        for (domain, external, tenant, shared) in [
            (None, None, None, None),
            (Some("K8s.Test."), None, Some("https://a.k8s.test:8443"), Some("https://k8s.test:8443")),
            (None, Some("https://[::1]:9/"), None, Some("https://[::1]:9")),
            (Some("k8s.test"), Some("https://lodger.test"), Some("https://a.k8s.test"), Some("https://lodger.test")),
        ] {
            let (addresses, listening) = (Addresses::new(domain, external).unwrap(), "https://127.0.0.1:8443");
            assert_eq!(addresses.of_tenant("a", listening).as_deref(), tenant);
            assert_eq!(addresses.shared(listening).as_deref(), shared);
        }
    }

    #[test]
    fn only_a_name_under_the_domain_names_a_tenant() {
        let addresses = Addresses::new(Some("k8s.test"), None).unwrap();
        for (host, tenant) in [
            ("A.K8S.test.:443", Some("a")),
            ("a.b.k8s.test", Some("a.b")),
            ("k8s.test", None),
            ("ak8s.test", None),
            ("a.k8s.test.example", None),
            ("[::1]:443", None),
        ] {
            assert_eq!(addresses.tenant_in(host).as_deref(), tenant, "{host}");
        }
    }

    #[test]
    fn an_address_that_cannot_work_is_refused() {
        for domain in ["", "test", "*.k8s.test", "https://k8s.test", "k8s.test:443", "192.0.2.1", "a..test"] {
            assert!(Addresses::new(Some(domain), None).is_err(), "{domain}");
        }
        for url in ["lodger.test", "http://a", "https://a/b", "https://u:p@a", "https://a?b", "https://api.k8s.test"] {
            assert!(Addresses::new(Some("k8s.test"), Some(url)).is_err(), "{url}");
        }
    }
}
