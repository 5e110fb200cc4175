//! Chooses the proxy for a server from the environment, by the Go rules that kubectl follows.

use std::net::IpAddr;

use anyhow::Context;
use http::Uri;
use ipnet::IpNet;

/// `variable` reads the environment.
pub fn from_environment(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Uri>> {
    let either_case = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.trim().is_empty())
    };
    let (name, usual_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let (host, port) = (bare_host(server), server.port_u16().unwrap_or(usual_port));
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let is_exempt = either_case("NO_PROXY").unwrap_or_default().split(',').any(|own| exempts(own.trim(), &host, port));
    let proxy = either_case(name).filter(|_| !is_local && !is_exempt);
    proxy.map(|proxy| proxy.trim().parse().with_context(|| format!("{name} is not a URL"))).transpose()
}

fn bare_host(url: &Uri) -> String {
    url.host().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase()
}

/// Whether one entry of `NO_PROXY` matches a server. A malformed entry matches none.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(range) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return address.is_some_and(|address| range.contains(&address));
    } else if entry == "*" {
        return true;
    }
    let Some(entry) = entry.parse::<Uri>().ok().filter(|entry| entry.scheme().is_none()) else { return false };
    let name = bare_host(&entry);
    entry.port_u16().is_none_or(|own| own == port)
        && match (address, name.trim_start_matches('*')) {
            (Some(address), _) => name.parse() == Ok(address),
            (None, domain) if domain.starts_with('.') => host.ends_with(domain),
            (None, _) => host == name || host.ends_with(&format!(".{name}")),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, environment: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| environment.iter().find(|(own, _)| *own == name).map(|(_, own)| own.to_string());
        from_environment(&server.parse().unwrap(), variable).unwrap().map(|proxy| bare_host(&proxy))
    }

    #[test]
    fn the_variable_goes_by_the_scheme_and_loopback_has_no_proxy() {
        let environment = [("HTTPS_PROXY", ""), ("https_proxy", "secure:3128"), ("HTTP_PROXY", "http://plain")];
        let servers = ["https://k8s.test", "http://k8s.test", "https://localhost", "https://[::1]:6443"];
        let chosen = servers.map(|server| proxy(server, &environment).unwrap_or_default());
        assert_eq!(chosen, ["secure", "plain", "", ""]);
    }

    #[test]
    fn no_proxy_takes_names_domains_addresses_ranges_and_ports() {
        for (server, exempting, others) in [
            (
                "https://api.K8s.test:6443",
                &["*", "api.k8s.test", "K8S.test", ".k8s.test", "*.k8s.test", "k8s.test:6443", " a , k8s.test ,"][..],
                &["", "8s.test", ".api.k8s.test", "k8s.test:443", "192.0.2.0/24", "<local>"][..],
            ),
            (
                "https://192.0.2.7",
                &["a,*", "192.0.2.7", "192.0.2.0/24", "192.0.2.7:443"],
                &["2.7", ".7", "192.0.2.7:6443", "198.51.100.0/24"],
            ),
            ("https://[2001:db8::7]:6443", &["2001:db8::7", "2001:db8::/32", "[2001:db8::7]:6443"], &["2001:db8::8"]),
        ] {
            let is_direct = |list: &&str| proxy(server, &[("HTTPS_PROXY", "http://a"), ("no_proxy", list)]).is_none();
            assert_eq!(exempting.iter().find(|list| !is_direct(list)), None, "{server}");
            assert_eq!(others.iter().find(|list| is_direct(list)), None, "{server}");
        }
    }
}
