//! Lists every CA, certificate and signing key, with its expiry.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Certificates;
use crate::auth::pki::{Authority, certificates_in};
use crate::auth::rotation::Rotating;
use crate::status::Result;
use crate::store::Store;
use crate::tenant::record::{RECORDS, TenantRecord};

#[derive(Serialize, Deserialize)]
pub struct Expiries {
    pub items: Vec<Expiry>,
    /// Why the operator's files are not in use as they now are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Expiry {
    pub key: String,
    /// Empty for the installation's own, and the management API's.
    pub tenant: String,
    /// A certificate's subject, or a token key's ID.
    pub name: String,
    pub expires: Option<Timestamp>,
    /// When a rotation takes it out of use.
    pub retires: Option<Timestamp>,
    /// Whether Lodger replaces it in time by itself.
    pub renews: bool,
}

impl Expiry {
    fn of(&self, der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let expires = Timestamp::from_second(certificate.validity().not_after.timestamp()).ok();
        Some(Self { name: certificate.subject().to_string(), expires, ..self.clone() })
    }

    fn of_pem(&self, pem: &str) -> Vec<Self> {
        certificates_in(pem).unwrap_or_default().iter().filter_map(|der| self.of(der)).collect()
    }

    fn of_authorities(&self, authorities: &Rotating<Authority>, now: Timestamp) -> Vec<Self> {
        authorities
            .with_retirement_times(now)
            .flat_map(|(own, retires)| Self { retires, ..self.clone() }.of_pem(own.certificate()))
            .collect()
    }
}

impl Expiries {
    pub fn list(certificates: &Certificates, management: &Store) -> Result<Self> {
        let now = Timestamp::now();
        let row =
            |key: &str, tenant: &str| Expiry { key: key.to_owned(), tenant: tenant.to_owned(), ..Expiry::default() };
        let mut items = row("ca", "").of_authorities(&certificates.authorities()?, now);
        let own = certificates.serving.own(now);
        items.extend(own.cert.first().and_then(|der| Expiry { renews: true, ..row("serving", "") }.of(der)));
        let (supplied, trouble) = {
            let loaded = certificates.loaded.lock();
            (loaded.supplied.clone(), loaded.fault.clone())
        };
        items.extend(
            supplied.serving.iter().flat_map(|key| &key.cert).filter_map(|der| row("tls.certFile", "").of(der)),
        );
        items.extend(row("tls.clientsTrust", "").of_pem(&supplied.clients_trust.unwrap_or_default()));
        let mut records =
            vec![TenantRecord { name: String::new(), ..certificates.installation.current().management.clone() }];
        for record in management.list(RECORDS, "") {
            records.push(record.record()?);
        }
        records.sort_by(|one, other| one.name.cmp(&other.name));
        for TenantRecord { name, keys, .. } in &records {
            items.extend(row("client-ca", name).of_authorities(&keys.client_ca, now));
            items.extend(row("front-proxy-ca", name).of_authorities(&keys.front_proxy_ca, now));
            let tokens = keys.tokens.with_retirement_times(now);
            items.extend(tokens.map(|(key, retires)| Expiry {
                name: key.id().as_str().into(),
                retires,
                ..row("token-key", name)
            }));
        }
        Ok(Expiries { items, trouble })
    }
}
