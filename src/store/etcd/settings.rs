//! How to reach etcd, as the config file spells it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use encoding_rs::UTF_8;
use serde::Deserialize;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::memory::Size;

const CONNECT_TIME: Duration = Duration::from_secs(2);
/// etcd hangs up on a client that pings more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// The etcd that replicas share, in place of the log in the data folder.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct EtcdSettings {
    /// URLs such as `https://10.0.0.1:2379`. With none, the embedded log is used.
    pub endpoints: Vec<String>,
    /// The CA that signed etcd's certificates, in PEM.
    pub ca_file: Option<PathBuf>,
    /// A client certificate, in PEM.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// What all keys begin with. Installations with different prefixes can share an etcd.
    pub prefix: String,
    /// How long after a replica's death its tenants move.
    pub lease_seconds: u16,
    /// How long a start waits for etcd to answer.
    pub wait_seconds: u16,
    /// Whether Lodger compacts etcd's own history, and defragments it. Turn it off where something else does.
    pub compact: bool,
    /// etcd's `--quota-backend-bytes`, for when its metrics cannot be read. If both are known, the lower holds.
    pub quota_bytes: Option<Size>,
}

impl Default for EtcdSettings {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            ca_file: None,
            cert_file: None,
            key_file: None,
            prefix: "/lodger".to_owned(),
            lease_seconds: 6,
            wait_seconds: 120,
            compact: true,
            quota_bytes: None,
        }
    }
}

impl EtcdSettings {
    pub(crate) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.ca_file, &mut self.cert_file, &mut self.key_file].into_iter().flatten()
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let has_files = self.ca_file.is_some() || self.cert_file.is_some();
        ensure!(self.cert_file.is_some() == self.key_file.is_some(), "--etcd-certfile and --etcd-keyfile go together");
        ensure!(!has_files || !self.endpoints.is_empty(), "etcd's certificates need --etcd-endpoints");
        ensure!(self.quota_bytes.is_none() || !self.endpoints.is_empty(), "etcd.quotaBytes needs --etcd-endpoints");
        ensure!(self.lease_seconds >= 3, "etcd.leaseSeconds must be 3 or more, to outlast an election in etcd");
        ensure!(
            self.prefix.starts_with('/') && self.prefix.len() > 1 && !self.prefix[1..].contains('/'),
            "etcd.prefix {:?} must be a slash and a name, such as /lodger",
            self.prefix
        );
        for url in &self.endpoints {
            let is_secure = url.starts_with("https://");
            ensure!(
                is_secure || url.starts_with("http://"),
                "--etcd-endpoints: {url:?} must begin with https:// or http://"
            );
            ensure!(
                !is_secure || self.ca_file.is_some(),
                "{url} needs --etcd-cafile, the CA that signed etcd's certificate"
            );
            ensure!(is_secure || !has_files, "{url} would not use the certificates given for etcd; make it https://");
        }
        Ok(())
    }

    pub(super) fn channel(&self, url: &str) -> anyhow::Result<Channel> {
        let mut endpoint = Endpoint::from_shared(url.to_owned())
            .with_context(|| format!("--etcd-endpoints: {url:?} is not a URL"))?
            .connect_timeout(CONNECT_TIME)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL);
        if let Some(ca) = &self.ca_file {
            let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem(ca)?));
            if let (Some(certificate), Some(key)) = (&self.cert_file, &self.key_file) {
                tls = tls.identity(Identity::from_pem(pem(certificate)?, pem(key)?));
            }
            endpoint = endpoint.tls_config(tls).context("cannot use the certificates given for etcd")?;
        }
        Ok(endpoint.connect_lazy())
    }
}

fn pem(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(text.contains("-----BEGIN "), "{} is not in PEM", path.display());
    Ok(UTF_8.decode_with_bom_removal(text.as_bytes()).0.into_owned())
}
