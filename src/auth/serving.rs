//! The gateway's serving certificates: the one that it issues and renews itself, and optionally the operator's.

mod supplied;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

pub use self::supplied::{ClientsTrust, Files, Supplied, certified, read_pem};
use super::pki::{Authority, DAY, certificates_in};

const LIFETIME: Duration = DAY.saturating_mul(90);
const RENEW_AFTER: Duration = DAY.saturating_mul(60);

/// Clients that use these names trust Lodger's CA, so they get Lodger's certificate even if the operator's covers the
/// name.
pub const INNER_NAMES: [&str; 5] =
    ["localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];

/// Gives the host names and IPs by which clients now reach the gateway.
pub type Names = Box<dyn Fn() -> Vec<String> + Send + Sync>;

/// The current serving certificates. A connection keeps the one that it began with, so a change drops no connection.
pub struct Serving {
    names: Names,
    own: Mutex<SelfIssued>,
    operators: Mutex<Option<Arc<CertifiedKey>>>,
}

struct SelfIssued {
    authority: Authority,
    key: Arc<CertifiedKey>,
    names: Vec<String>,
    renew: Timestamp,
}

impl SelfIssued {
    fn issue(authority: &Authority, names: Vec<String>, now: Timestamp) -> anyhow::Result<Self> {
        let issued = authority.issue_serving(&names, LIFETIME)?;
        let chain = certificates_in(&[&issued.certificate, authority.certificate()].concat())?;
        let key = PrivateKeyDer::from_pem_slice(issued.key.as_bytes())?;
        let key = Arc::new(CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())?);
        Ok(Self { authority: authority.clone(), key, names, renew: now.checked_add(RENEW_AFTER)? })
    }
}

impl Serving {
    pub fn new(authority: &Authority, operators: Option<Arc<CertifiedKey>>, names: Names) -> anyhow::Result<Self> {
        let own = SelfIssued::issue(authority, names(), Timestamp::now())?;
        Ok(Self { names, own: Mutex::new(own), operators: Mutex::new(operators) })
    }

    pub fn replace(&self, authority: &Authority, operators: Option<Arc<CertifiedKey>>) -> anyhow::Result<()> {
        let mut own = self.own.lock();
        if own.authority != *authority {
            *own = SelfIssued::issue(authority, (self.names)(), Timestamp::now())?;
        }
        *self.operators.lock() = operators;
        Ok(())
    }

    /// The self-issued certificate. This call renews it if it has grown old or its names have changed.
    pub fn own(&self, now: Timestamp) -> Arc<CertifiedKey> {
        let (names, mut own) = ((self.names)(), self.own.lock());
        if now > own.renew || own.names != names {
            match SelfIssued::issue(&own.authority, names, now) {
                Ok(renewed) => *own = renewed,
                Err(error) => tracing::error!("cannot renew the serving certificate: {error}"),
            }
        }
        own.key.clone()
    }

    /// The operator's certificate, if it is the one for a client that asks for this host name.
    pub fn operators_for(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        let key = self.operators.lock().clone().filter(|_| !INNER_NAMES.contains(&host))?;
        let name = ServerName::try_from(host).ok().filter(|name| matches!(name, ServerName::DnsName(_)))?;
        verify_server_name(&ParsedCertificate::try_from(key.cert.first()?).ok()?, &name).ok()?;
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_certificate_is_renewed_a_month_before_it_expires() {
        let serving = Serving::new(&Authority::generate("ca").unwrap(), None, Box::new(|| vec!["a".into()])).unwrap();
        let after = |days| serving.own(Timestamp::now() + DAY * days).cert[0].clone();
        let [first, same, renewed, kept] = [0, 59, 61, 62].map(after);
        assert!(first == same && same != renewed && renewed == kept);
    }
}
