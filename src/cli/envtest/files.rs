//! kube-apiserver's flags for certificates and keys.

use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};

use crate::auth::keys::PrivateKey;
use crate::auth::pki::{Authority, DAY, Issued, certificates_in};
use crate::auth::serving::{INNER_NAMES, certified, read_pem};
use crate::server::ApiServerFiles;

#[derive(clap::Args)]
pub struct FileFlags {
    /// Holds apiserver.crt and apiserver.key, which are made if they are missing
    #[arg(long, value_name = "FOLDER", default_value = "/var/run/kubernetes")]
    cert_dir: PathBuf,
    /// A serving certificate, in place of that in --cert-dir
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// The CAs that sign users' client certificates
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
    /// The key that signs service accounts' tokens
    #[arg(long, value_name = "FILE")]
    service_account_signing_key_file: Option<PathBuf>,
    /// That key again, or its public half
    #[arg(long, value_name = "FILE", requires = "service_account_signing_key_file")]
    service_account_key_file: Vec<PathBuf>,
}

impl FileFlags {
    pub fn read(&self, address: IpAddr) -> anyhow::Result<ApiServerFiles> {
        let given = self.tls_cert_file.clone().zip(self.tls_private_key_file.clone());
        let (certificate, key) =
            given.map_or_else(|| self.in_cert_dir(address).context("cannot use --cert-dir"), Ok)?;
        let certified = certified(&read_pem(&certificate)?, &read_pem(&key)?);
        Ok(ApiServerFiles {
            certificate: certified.with_context(|| format!("cannot serve {}", certificate.display()))?,
            client_cas: self.client_cas().context("cannot use --client-ca-file")?,
            signing_key: self.signing_key()?,
        })
    }

    fn in_cert_dir(&self, address: IpAddr) -> anyhow::Result<(PathBuf, PathBuf)> {
        let [certificate, key] = ["apiserver.crt", "apiserver.key"].map(|name| self.cert_dir.join(name));
        if !certificate.exists() && !key.exists() {
            let names: Vec<_> =
                INNER_NAMES.into_iter().map(String::from).chain(["127.0.0.1".into(), address.to_string()]).collect();
            let authority = Authority::generate("lodger")?;
            let Issued { certificate: own, key: private } = authority.issue_serving(&names, 365 * DAY)?;
            std::fs::create_dir_all(&self.cert_dir)?;
            std::fs::File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&key)?
                .write_all(private.as_bytes())?;
            std::fs::write(&certificate, own + authority.certificate())?;
        }
        Ok((certificate, key))
    }

    fn client_cas(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let Some(file) = &self.client_ca_file else { return Ok(Vec::new()) };
        let certificates = certificates_in(&read_pem(file)?)?;
        ensure!(!certificates.is_empty(), "{} holds no PEM certificate", file.display());
        Ok(certificates)
    }

    fn signing_key(&self) -> anyhow::Result<Option<PrivateKey>> {
        let Some(file) = &self.service_account_signing_key_file else { return Ok(None) };
        let read = || anyhow::Ok(PrivateKey::for_tokens(read_pem(file)?.as_bytes())?);
        let key = read().context("cannot use --service-account-signing-key-file")?;
        for file in &self.service_account_key_file {
            let is_same = is_of(&key, file).context("cannot use --service-account-key-file")?;
            ensure!(
                is_same,
                "--service-account-key-file {}: Lodger verifies tokens only with the signing key",
                file.display()
            );
        }
        Ok(Some(key))
    }
}

/// Whether a file holds a key, its public half, or a certificate of it.
fn is_of(key: &PrivateKey, file: &Path) -> anyhow::Result<bool> {
    let pem = read_pem(file)?;
    let certifies = |der: &CertificateDer| {
        x509_parser::parse_x509_certificate(der).is_ok_and(|(_, own)| key.has_public_key(own.public_key().raw))
    };
    Ok(certificates_in(&pem)?.iter().any(certifies)
        || SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes()).is_ok_and(|info| key.has_public_key(&info))
        || PrivateKey::for_tokens(pem.as_bytes()).is_ok_and(|own| own.id() == key.id()))
}
