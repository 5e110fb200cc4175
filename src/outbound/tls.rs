//! Verifies servers as Go's clients do, since those are what their certificates were made for.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::Error;
use crate::auth::pki::{Authority, ClientSubject, DAY, certificates_in};

/// The name that `extension-apiserver-authentication` tells aggregated APIs to expect.
const FRONT_PROXY_NAME: &str = "front-proxy-client";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    /// The CAs to trust, in PEM. An empty bundle means the system's roots.
    Bundle(Bytes),
    Anyone,
    /// Plain HTTP.
    Unencrypted,
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Roots {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Arc<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Arc::new(Self { store, certificates })
    }

    fn of(bundle: &[u8]) -> Result<Arc<Self>, Error> {
        static SYSTEM: LazyLock<Arc<Roots>> =
            LazyLock::new(|| Roots::new(rustls_native_certs::load_native_certs().certs));
        if bundle.is_empty() {
            return Ok(SYSTEM.clone());
        }
        let pem = encoding_rs::UTF_8.decode(bundle).0;
        let roots = Self::new(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect());
        if roots.store.is_empty() { Err(Error::Bundle) } else { Ok(roots) }
    }
}

pub fn client_config(trust: &Trust, front_proxy: Option<&Authority>) -> Result<ClientConfig, Error> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let roots = match trust {
        Trust::Bundle(bundle) => Some(Roots::of(bundle)?),
        Trust::Anyone | Trust::Unencrypted => None,
    };
    let verifier = Arc::new(Verifier { roots, algorithms: provider.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(Error::tls)?.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match front_proxy {
        None => builder.with_no_client_auth(),
        Some(authority) => {
            // Servers check it on every request, so it has to outlast the connection.
            let holder = ClientSubject { user: FRONT_PROXY_NAME, ..ClientSubject::default() };
            let issued = authority.issue_client(holder, 365 * DAY).map_err(Error::tls)?;
            let key = PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).map_err(Error::tls)?;
            let chain = certificates_in(&issued.certificate).map_err(Error::tls)?;
            builder.with_client_auth_cert(chain, key).map_err(Error::tls)?
        }
    };
    config.resumption = Resumption::disabled();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

#[derive(Debug)]
struct Verifier {
    /// Absent if any certificate will do.
    roots: Option<Arc<Roots>>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// A certificate that is itself in the bundle needs no chain, and may be an authority's.
fn check_pinned(certificate: &CertificateDer, now: UnixTime) -> Result<(), CertificateError> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let usage = parsed.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    if now < parsed.validity().not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > parsed.validity().not_after.timestamp() {
        Err(CertificateError::Expired)
    } else if usage.is_some_and(|usage| !usage.value.server_auth && !usage.value.any) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

/// Whether a server's certificate is marked as a CA's, and comes straight from a root with no name constraints.
/// `openssl req -x509 -CA` makes such certificates, which Go accepts and webpki does not.
fn is_authority_under(certificate: &CertificateDer, roots: &[CertificateDer]) -> bool {
    let Ok((_, own)) = x509_parser::parse_x509_certificate(certificate) else { return false };
    let mut roots = roots.iter().filter_map(|root| Some(x509_parser::parse_x509_certificate(root).ok()?.1));
    own.is_ca()
        && roots.any(|root| {
            root.is_ca()
                && root.subject() == own.issuer()
                && matches!(root.name_constraints(), Ok(None))
                && own.verify_signature(Some(root.public_key())).is_ok()
        })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(own)?;
            if roots.certificates.iter().any(|root| root.as_ref() == own.as_ref())
                || is_authority_under(own, &roots.certificates)
            {
                check_pinned(own, now)?;
            } else {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &roots.store,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
