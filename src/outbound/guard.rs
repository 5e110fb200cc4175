//! Which of the addresses that tenants choose may be dialled.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::{Error, OidcProvider};

/// The default allows nothing.
#[derive(Debug, Default)]
pub struct Guard {
    pub ranges: Vec<IpNet>,
    pub loopback: bool,
    pub oidc_providers: Vec<OidcProvider>,
}

impl Guard {
    /// The allowed addresses of a name. Callers dial these very ones, as a second lookup could give others.
    pub(super) async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Error> {
        let forbidden = || Error::Forbidden(host.to_owned());
        if self.ranges.is_empty() && !self.loopback {
            return Err(forbidden());
        }
        let found = tokio::net::lookup_host((host, port)).await.map_err(|error| Error::Dial(host.to_owned(), error))?;
        let allowed: Vec<_> = found.filter_map(|found| Some(SocketAddr::new(self.allow(found.ip())?, port))).collect();
        if allowed.is_empty() { Err(forbidden()) } else { Ok(allowed) }
    }

    fn allow(&self, address: IpAddr) -> Option<IpAddr> {
        let address = address.to_canonical();
        let is_listed =
            (self.loopback && address.is_loopback()) || self.ranges.iter().any(|own| own.contains(&address));
        // Dialling the unspecified address reaches this machine, whichever range it lies in.
        (is_listed && !address.is_unspecified()).then_some(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_judged_by_where_it_leads() {
        for (range, loopback, address, expected) in [
            ("192.0.2.0/24", false, "192.0.2.7", true),
            ("192.0.2.0/24", false, "::ffff:192.0.2.7", true),
            ("192.0.2.0/24", false, "198.51.100.7", false),
            ("192.0.2.0/24", false, "127.0.0.1", false),
            ("192.0.2.0/24", true, "127.0.0.2", true),
            ("192.0.2.0/24", true, "::1", true),
            ("::/0", false, "::ffff:127.0.0.1", false),
            ("::/0", true, "::", false),
            ("0.0.0.0/1", true, "0.0.0.0", false),
        ] {
            let guard = Guard { ranges: vec![range.parse().unwrap()], loopback, ..Guard::default() };
            assert_eq!(guard.allow(address.parse().unwrap()).is_some(), expected, "{address} in {range}");
        }
    }
}
