//! Tunnels to the host through an HTTP, HTTPS or SOCKS5 proxy. TLS with the host runs inside them.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use percent_encoding::percent_decode_str;
use tower::{BoxError, Service, ServiceExt};
use url::Url;

const SOCKS_PORT: u16 = 1080;
const TUNNEL_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Proxy {
    /// The proxy's address, without credentials. The scheme says only whether the proxy uses TLS.
    address: Uri,
    is_socks: bool,
    /// A user and a password.
    login: Option<(String, String)>,
}

impl Proxy {
    /// No error quotes the URL, which may hold a password.
    pub fn parse(url: &Uri) -> Result<Self> {
        let url = if url.scheme().is_some() { url.to_string() } else { format!("http://{url}") };
        let url = Url::parse(&url).context("its proxy's URL cannot be read")?;
        let (scheme, is_socks) = match url.scheme() {
            scheme @ ("http" | "https") => (scheme, false),
            "socks5" | "socks5h" => ("http", true),
            other => bail!("its proxy has the scheme {other:?}; use http, https or socks5"),
        };
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(SOCKS_PORT));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = (url.username(), url.password().unwrap_or_default());
        let login = (login != ("", "")).then(|| (decode(login.0), decode(login.1)));
        Ok(Self { address: format!("{scheme}://{host}:{port}").parse()?, is_socks, login })
    }

    /// For TLS with the proxy itself. The host's CA may vouch for it, as in kubectl, and so may this machine's.
    pub fn tls(&self, host: &kube::Config) -> kube::Config {
        let mut roots = host.root_cert.clone().unwrap_or_default();
        if self.address.scheme_str() == Some("https") {
            let system = rustls_native_certs::load_native_certs().certs.into_iter();
            let usable = system.filter(|root| rustls::RootCertStore::empty().add(root.clone()).is_ok());
            roots.extend(usable.map(|root| root.to_vec()));
        }
        let mut config = kube::Config::new(self.address.clone());
        (config.root_cert, config.accept_invalid_certs) = (Some(roots), host.accept_invalid_certs);
        config
    }

    /// `connector` reaches the proxy, which resolves the server's name.
    pub async fn tunnel<C>(self, connector: C, server: Uri) -> io::Result<C::Response>
    where
        C: Service<Uri, Error = BoxError, Future: Send + 'static, Response: Read + Write + Unpin + Send + 'static>,
    {
        let Self { address, is_socks, login } = self;
        let opening = async {
            if is_socks {
                let socks = SocksV5::new(address.clone(), connector);
                let socks = login.into_iter().fold(socks, |socks, (user, password)| socks.with_auth(user, password));
                return socks.oneshot(server).await.map_err(|error| anyhow!("{error}"));
            }
            let mut tunnel = Tunnel::new(address.clone(), connector);
            if let Some((user, password)) = login {
                let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
                tunnel = tunnel.with_auth(HeaderValue::try_from(basic)?);
            }
            Ok(tunnel.oneshot(server).await?)
        };
        let opened = tokio::time::timeout(TUNNEL_TIME, opening).await.unwrap_or_else(|_| Err(anyhow!("it timed out")));
        let proxy = address.authority().map_or("", |authority| authority.as_str());
        opened.map_err(|error| io::Error::other(format!("through the proxy {proxy}: {error:#}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_leave_out_its_scheme_and_its_port() {
        for (url, address, is_socks, login) in [
            ("proxy.test:3128", "http://proxy.test:3128/", false, None),
            ("jo:a%40b@proxy.test:3128", "http://proxy.test:3128/", false, Some(("jo", "a@b"))),
            ("https://jo@proxy.test/", "https://proxy.test:443/", false, Some(("jo", ""))),
            ("socks5://[2001:db8::1]", "http://[2001:db8::1]:1080/", true, None),
        ] {
            let proxy = Proxy::parse(&url.parse().unwrap()).unwrap();
            let found = proxy.login.as_ref().map(|(user, password)| (user.as_str(), password.as_str()));
            assert_eq!((proxy.address.to_string().as_str(), proxy.is_socks, found), (address, is_socks, login));
        }
    }
}
