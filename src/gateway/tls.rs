//! The gateway's TLS: one serving certificate for all tenants, and client certificates that are judged afterwards.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};

use crate::auth::pki::{Authority, DAY, certificates_in};

const LIFETIME: Duration = DAY.saturating_mul(90);
const RENEW_AFTER: Duration = DAY.saturating_mul(60);

/// Gives the host names and IPs by which clients now reach the gateway.
pub type Names = Box<dyn Fn() -> Vec<String> + Send + Sync>;

pub fn server_config(authority: Authority, names: Names) -> anyhow::Result<Arc<ServerConfig>> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let issuer = Issuer { authority, names, provider: provider.clone() };
    let current = Mutex::new(issuer.issue()?);
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(Arc::new(HoldsItsKey(provider)))
        .with_cert_resolver(Arc::new(Renewing { issuer, current }));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

struct Issuer {
    authority: Authority,
    names: Names,
    provider: Arc<CryptoProvider>,
}

struct Serving {
    key: Arc<CertifiedKey>,
    names: Vec<String>,
    renew: Timestamp,
}

impl Issuer {
    fn issue(&self) -> anyhow::Result<Serving> {
        let names = (self.names)();
        let issued = self.authority.issue_serving(&names, LIFETIME)?;
        let chain = certificates_in(&[&issued.certificate, self.authority.certificate()].concat())?;
        let key = CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(issued.key.as_bytes())?, &self.provider)?;
        Ok(Serving { key: Arc::new(key), names, renew: Timestamp::now().checked_add(RENEW_AFTER)? })
    }
}

/// Replaces the certificate during the first handshake after it has grown old, or its names have changed.
struct Renewing {
    issuer: Issuer,
    current: Mutex<Serving>,
}

impl std::fmt::Debug for Renewing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Renewing").finish_non_exhaustive()
    }
}

impl ResolvesServerCert for Renewing {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let mut current = self.current.lock();
        if Timestamp::now() > current.renew || current.names != (self.issuer.names)() {
            match self.issuer.issue() {
                Ok(renewed) => *current = renewed,
                Err(error) => tracing::error!("cannot renew the serving certificate: {error}"),
            }
        }
        Some(current.key.clone())
    }
}

/// Takes any client certificate whose key the client holds. Which tenant signed it, if any, is settled after the
/// handshake, so that a stranger gets a 401 and not a broken connection.
#[derive(Debug)]
struct HoldsItsKey(Arc<CryptoProvider>);

type Signature = Result<HandshakeSignatureValid, Error>;

impl ClientCertVerifier for HoldsItsKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        verify_tls12_signature(message, cert, signed, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Signature {
        verify_tls13_signature(message, cert, signed, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
