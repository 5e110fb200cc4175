//! One TLS connection, for asynchronous callers.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CipherSuite, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Request, Response};
use crate::kubeconfig::{Credential, Kubeconfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

#[derive(Clone, Debug)]
enum Sender {
    Http1(Arc<Mutex<http1::SendRequest<Full<Bytes>>>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

/// A connection, which its clones share. It never reconnects or retries.
#[derive(Clone, Debug)]
pub struct Connection {
    sender: Sender,
    authority: Authority,
    bearer: Option<HeaderValue>,
}

impl Connection {
    /// Only the TLS connection, for a caller that speaks `protocol` itself.
    pub async fn tls(kubeconfig: &Kubeconfig, protocol: Protocol) -> Result<TlsStream<TcpStream>> {
        let connector = TlsConnector::from(Arc::new(tls_settings(kubeconfig, protocol)?));
        Ok(connector.connect(server_name_of(kubeconfig)?, dial(kubeconfig).await?).await?)
    }

    pub async fn open(kubeconfig: &Kubeconfig, protocol: Protocol) -> Result<Self> {
        let (authority, stream) = (authority_of(kubeconfig)?, TokioIo::new(Self::tls(kubeconfig, protocol).await?));
        let sender = match protocol {
            Protocol::Http1 => {
                let (sender, driver) = http1::handshake(stream).await?;
                tokio::spawn(driver.with_upgrades());
                Sender::Http1(Arc::new(Mutex::new(sender)))
            }
            Protocol::Http2 => {
                // The windows of Go's client, so that a server is held back no more than its real clients hold it.
                let mut builder = http2::Builder::new(TokioExecutor::new());
                builder.initial_stream_window_size(4 << 20).initial_connection_window_size(1 << 30);
                let (sender, driver) = builder.handshake(stream).await?;
                tokio::spawn(driver);
                Sender::Http2(sender)
            }
        };
        Ok(Self { sender, authority, bearer: bearer_of(kubeconfig)? })
    }

    /// Sends `request`, and returns as soon as the response's head has come.
    pub async fn start(&self, request: Request) -> Result<http::Response<Incoming>> {
        let mut outgoing = http::Request::new(Full::new(request.body));
        *outgoing.method_mut() = request.method;
        *outgoing.headers_mut() = request.headers;
        if let Some(bearer) = &self.bearer {
            outgoing.headers_mut().entry(AUTHORIZATION).or_insert_with(|| bearer.clone());
        }
        match &self.sender {
            Sender::Http1(sender) => {
                *outgoing.uri_mut() = request.target.try_into()?;
                outgoing.headers_mut().entry(HOST).or_insert(self.authority.as_str().try_into()?);
                let mut sender = sender.lock().await;
                sender.ready().await?;
                Ok(sender.send_request(outgoing).await?)
            }
            Sender::Http2(sender) => {
                let host = outgoing.headers_mut().remove(HOST).map(|host| Authority::try_from(host.as_bytes()));
                let authority = host.transpose()?.unwrap_or_else(|| self.authority.clone());
                let origin = Uri::builder().scheme(Scheme::HTTPS).authority(authority);
                *outgoing.uri_mut() = origin.path_and_query(request.target).build()?;
                Ok(sender.clone().send_request(outgoing).await?)
            }
        }
    }

    /// Sends `request` and reads the whole response.
    pub async fn send(&self, request: Request) -> Result<Response> {
        let (head, body) = self.start(request).await?.into_parts();
        Ok(Response { code: head.status.as_u16(), headers: head.headers, body: body.collect().await?.to_bytes() })
    }
}

pub async fn dial(kubeconfig: &Kubeconfig) -> Result<TcpStream> {
    let authority = authority_of(kubeconfig)?;
    let socket = TcpStream::connect(authority.as_str()).await.with_context(|| format!("dialling {authority}"))?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

pub fn server_name_of(kubeconfig: &Kubeconfig) -> Result<ServerName<'static>> {
    let authority = authority_of(kubeconfig)?;
    let name = kubeconfig.server_name().unwrap_or(authority.host().trim_matches(['[', ']']));
    Ok(ServerName::try_from(name.to_owned())?)
}

pub fn bearer_of(kubeconfig: &Kubeconfig) -> Result<Option<HeaderValue>> {
    Ok(match kubeconfig.credential() {
        Credential::Token(token) => Some(format!("Bearer {token}").try_into()?),
        _ => None,
    })
}

pub fn authority_of(kubeconfig: &Kubeconfig) -> Result<Authority> {
    kubeconfig.server().parse::<Uri>()?.authority().cloned().context("the URL has no host")
}

pub fn tls_settings(kubeconfig: &Kubeconfig, protocol: Protocol) -> Result<ClientConfig> {
    let chain = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(chain(kubeconfig.authority())?);
    // Go's clients ask for this cipher first, and Go's servers choose it whatever the order.
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut settings = match kubeconfig.credential() {
        Credential::Certificate { certificate, key } => {
            builder.with_client_auth_cert(chain(certificate)?, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?
        }
        _ => builder.with_no_client_auth(),
    };
    settings.alpn_protocols = vec![if protocol == Protocol::Http2 { "h2" } else { "http/1.1" }.into()];
    Ok(settings)
}
