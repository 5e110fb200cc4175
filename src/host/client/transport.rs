//! Connections to the host. They are put together here because kube's own hold back small writes, so that a tunnel
//! would wait for the host's delayed acknowledgement. Nothing in them retries, and a quiet stream never times out.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::header::USER_AGENT;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder};

const AGENT: &str = concat!("lodger/", env!("CARGO_PKG_VERSION"));

pub fn connect(mut config: kube::Config) -> Result<kube::Client> {
    ensure!(config.proxy_url.is_none(), "a proxy is not supported: remove `proxy-url`, and unset HTTPS_PROXY");
    // kube takes the process's provider, and panics if there is none and a program has linked two.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    config.headers.push((USER_AGENT, AGENT.parse()?));
    let connector = config.rustls_https_connector_with_connector(dialler(config.connect_timeout))?;
    let connections = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(connections);
    Ok(kube::Client::new(service, config.default_namespace))
}

fn dialler(patience: Option<Duration>) -> HttpConnector {
    let mut dialler = HttpConnector::new();
    dialler.enforce_http(false);
    dialler.set_nodelay(true);
    dialler.set_connect_timeout(patience);
    dialler
}

#[cfg(test)]
mod tests {
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn small_writes_are_not_held_back() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
        assert!(dialler(None).oneshot(url).await.unwrap().inner().nodelay().unwrap());
    }
}
