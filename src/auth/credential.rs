//! Turns a client certificate or a token into a user of the tenant whose key signed it.

use std::sync::Arc;

use aws_lc_rs::digest;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use x509_parser::extensions::ParsedExtension;
use x509_parser::parse_x509_certificate;

use super::keyring::TenantKeys;
use super::keys::KeyId;
use super::pki::{certificates_in, generation_in};
use super::revocation::{CredentialSource, Provenance};
use super::token::{self, Claims};
use crate::store::Store;
use crate::user::User;

#[derive(Clone, Copy)]
pub enum Credential<'a> {
    /// A client certificate in DER. The TLS handshake has proved that the client has its private key.
    Certificate(&'a [u8]),
    Token(&'a str),
}

/// A credential whose signature has been verified. That result never changes, so it can be cached; [`Self::is_accepted`]
/// checks expiry and revocation.
pub struct Verified {
    user: Arc<User>,
    pub provenance: Arc<Provenance>,
    validity: Validity,
}

enum Validity {
    Certificate { not_before: i64, not_after: i64 },
    Token(Box<Claims>),
}

impl Credential<'_> {
    /// The ID of the key that the credential claims to be signed with. Nothing is verified yet.
    pub fn signer(self) -> Option<KeyId> {
        match self {
            Self::Token(token) => token::signer(token),
            Self::Certificate(der) => {
                let (_, certificate) = parse_x509_certificate(der).ok()?;
                certificate.iter_extensions().find_map(|extension| match extension.parsed_extension() {
                    ParsedExtension::AuthorityKeyIdentifier(id) => {
                        Some(KeyId::from_digest(id.key_identifier.as_ref()?.0))
                    }
                    _ => None,
                })
            }
        }
    }

    /// A token must be for one of the `audiences`, or for the default one.
    pub fn verify(self, keys: &TenantKeys, audiences: &[String]) -> Option<Verified> {
        match self {
            Self::Certificate(der) => verify_certificate(der, self.signer()?, keys),
            Self::Token(token) => {
                let (claims, provenance) = Claims::verify(token, keys)?;
                let for_the_api =
                    claims.aud.iter().any(|audience| audience == token::ISSUER || audiences.contains(audience));
                let (user, provenance) = (Arc::new(claims.user()), Arc::new(provenance));
                for_the_api.then(|| Verified { user, provenance, validity: Validity::Token(Box::new(claims)) })
            }
        }
    }
}

fn verify_certificate(der: &[u8], signer: KeyId, keys: &TenantKeys) -> Option<Verified> {
    let authority = keys.client_ca.in_force(Timestamp::now()).find(|authority| *authority.key_id() == signer)?;
    let authority = certificates_in(authority.certificate()).ok()?;
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    let source = CredentialSource::Own { signer, generation: generation_in(certificate.raw_serial())? };
    certificate.extended_key_usage().ok()??;
    verify_signed_by(der, authority.first()?, source)
}

/// Verifies a client certificate against CAs that are not Lodger's, as kube-apiserver's `--client-ca-file` has them.
pub fn verify_foreign(der: &[u8], authorities: &[CertificateDer]) -> Option<Verified> {
    authorities.iter().find_map(|authority| verify_signed_by(der, authority, CredentialSource::ClientCa))
}

fn verify_signed_by(der: &[u8], authority: &[u8], source: CredentialSource) -> Option<Verified> {
    let (_, authority) = parse_x509_certificate(authority).ok()?;
    let (_, certificate) = parse_x509_certificate(der).ok()?;
    certificate.verify_signature(Some(authority.public_key())).ok()?;
    if certificate.extended_key_usage().ok()?.is_some_and(|usage| !usage.value.client_auth) {
        return None;
    }
    let subject = certificate.subject();
    let name = subject.iter_common_name().last()?.as_str().ok().filter(|name| !name.is_empty())?;
    let groups = subject.iter_organization().filter_map(|group| Some(group.as_str().ok()?.to_owned()));
    let mut user = User::authenticated(name, groups);
    let digest: String =
        digest::digest(&digest::SHA256, der).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    user.note("credential-id", format!("X509SHA256={digest}"));
    let validity = certificate.validity();
    let (not_before, not_after) = (validity.not_before.timestamp(), validity.not_after.timestamp());
    let provenance = Arc::new(Provenance { user: user.name.clone(), source });
    Some(Verified { user: Arc::new(user), provenance, validity: Validity::Certificate { not_before, not_after } })
}

impl Verified {
    /// See [`Claims::with_node`].
    pub fn with_node(self, store: &Store) -> Self {
        let Validity::Token(claims) = self.validity else { return self };
        let claims = Box::new(claims.with_node(store));
        Self { user: Arc::new(claims.user()), provenance: self.provenance, validity: Validity::Token(claims) }
    }

    /// Whether the credential is still accepted, by all that does not depend on the tenant's objects.
    pub fn is_accepted(&self, keys: &TenantKeys, now: Timestamp) -> bool {
        let is_current = match &self.validity {
            Validity::Certificate { not_before, not_after } => (*not_before..=*not_after).contains(&now.as_second()),
            Validity::Token(claims) => claims.is_current(now),
        };
        is_current && keys.accepts(&self.provenance, now)
    }

    /// The user of an accepted credential, unless an object that it is bound to has gone.
    pub fn user(&self, store: &Store, now: Timestamp) -> Option<&Arc<User>> {
        let is_bound = if let Validity::Token(claims) = &self.validity { claims.is_valid(store, now) } else { true };
        is_bound.then_some(&self.user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::pki::{Authority, ClientSubject, DAY};

    fn certificate(authority: &Authority, groups: &[String]) -> Vec<u8> {
        let holder = ClientSubject { user: "jo", groups, ..ClientSubject::default() };
        certificates_in(&authority.issue_client(holder, DAY).unwrap().certificate).unwrap()[0].to_vec()
    }

    #[test]
    fn credentials_carry_all_groups_and_open_only_the_tenant_that_signed_them() {
        let (own, other) = (TenantKeys::generate().unwrap(), TenantKeys::generate().unwrap());
        let groups = ["a", "b", "c", "dé"].map(String::from);
        let der = certificate(own.client_ca.newest(), &groups);
        let token = Claims::for_user("jo", &groups, DAY).sign(&own, token::ISSUER).unwrap();
        for (credential, signer) in
            [Credential::Certificate(&der), Credential::Token(&token)].into_iter().zip(own.ids(Timestamp::now()))
        {
            assert_eq!(credential.signer().as_ref(), Some(signer));
            let user = credential.verify(&own, &[]).unwrap().user;
            assert_eq!(user.name, "jo");
            assert_eq!(user.groups, ["a", "b", "c", "dé", "system:authenticated"]);
            assert!(credential.verify(&other, &[]).is_none());
        }
    }

    #[test]
    fn certificates_made_for_other_purposes_open_nothing() {
        let keys = TenantKeys::generate().unwrap();
        let serving = keys.client_ca.newest().issue_serving(&["localhost".to_owned()], DAY).unwrap().certificate;
        for der in [certificate(keys.front_proxy_ca.newest(), &[]), certificates_in(&serving).unwrap()[0].to_vec()] {
            assert!(Credential::Certificate(&der).verify(&keys, &[]).is_none());
        }
    }
}
