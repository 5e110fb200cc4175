//! Reads the certificates and keys that an operator supplies.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use encoding_rs::UTF_8;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use serde::Deserialize;

use crate::auth::pki::{Authority, certificates_in, pem};

/// The trust roots with which clients verify the certificate at the public addresses.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "PathBuf")]
pub enum ClientsTrust {
    /// The roots of the client's machine. It is spelled `system`.
    System,
    /// CA certificates in PEM.
    File(PathBuf),
}

impl From<PathBuf> for ClientsTrust {
    fn from(path: PathBuf) -> Self {
        if path.as_os_str() == "system" { Self::System } else { Self::File(path) }
    }
}

/// The paths of the operator's TLS files. Each pair is a certificate and its key.
pub struct Files {
    pub authority: Option<(PathBuf, PathBuf)>,
    pub serving: Option<(PathBuf, PathBuf)>,
    pub clients_trust: Option<ClientsTrust>,
}

#[derive(Clone)]
pub struct Supplied {
    pub authority: Option<Authority>,
    pub serving: Option<Arc<CertifiedKey>>,
    /// In PEM, and empty for the system's roots.
    pub clients_trust: Option<String>,
}

impl Files {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let pairs = self.authority.iter().chain(&self.serving).flat_map(|(certificate, key)| [certificate, key]);
        pairs.chain(if let Some(ClientsTrust::File(path)) = &self.clients_trust { Some(path) } else { None })
    }

    pub fn read(&self) -> anyhow::Result<Supplied> {
        let authority = |(certificate, key): &(PathBuf, PathBuf)| {
            Authority::from_pem(&read_pem(certificate)?, &read_pem(key)?).with_context(|| {
                format!("mend tls.caCertFile {} or tls.caKeyFile {}", certificate.display(), key.display())
            })
        };
        let serving = |(certificate, key): &(PathBuf, PathBuf)| {
            certified(&read_pem(certificate)?, &read_pem(key)?).with_context(|| {
                format!("mend tls.certFile {} or tls.keyFile {}", certificate.display(), key.display())
            })
        };
        let trust = |trust: &ClientsTrust| match trust {
            ClientsTrust::System => Ok(String::new()),
            ClientsTrust::File(path) => {
                bundle(&read_pem(path)?).with_context(|| format!("mend tls.clientsTrust {}", path.display()))
            }
        };
        Ok(Supplied {
            authority: self.authority.as_ref().map(authority).transpose()?,
            serving: self.serving.as_ref().map(serving).transpose()?,
            clients_trust: self.clients_trust.as_ref().map(trust).transpose()?,
        })
    }
}

pub fn read_pem(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(UTF_8.decode_with_bom_removal(text.as_bytes()).0.into_owned())
}

/// Keeps only the certificates, so that a key in the same file does not end up in kubeconfigs.
fn bundle(text: &str) -> anyhow::Result<String> {
    let certificates = certificates_in(text)?;
    ensure!(!certificates.is_empty(), "the file holds no PEM certificate");
    Ok(certificates.iter().map(|der| pem(der)).collect())
}

pub fn certified(certificates: &str, key: &str) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = certificates_in(certificates)?;
    let parsed = chain.first().and_then(|der| x509_parser::parse_x509_certificate(der).ok());
    let is_valid = parsed.context("the file holds no PEM certificate")?.1.validity().is_valid();
    ensure!(is_valid, "the first certificate has expired or is not yet valid");
    let unusable = || anyhow!("the key is not an unencrypted RSA, ECDSA or Ed25519 key in PEM");
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| unusable())?;
    let key = CertifiedKey::new(chain, aws_lc_rs::sign::any_supported_type(&key).map_err(|_| unusable())?);
    key.keys_match().map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => anyhow!("the key is not the first certificate's"),
        other => anyhow!("the first certificate cannot be served: {other}"),
    })?;
    Ok(Arc::new(key))
}
