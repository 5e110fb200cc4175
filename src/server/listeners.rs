//! The gateway's sockets, and the addresses and names by which it is reached.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::anyhow;
use tokio::net::TcpListener;

use crate::auth::serving::INNER_NAMES;
use crate::config::{Config, Tls};

const RETRIES: usize = 16;

pub struct Listeners {
    pub sockets: Vec<TcpListener>,
    /// The address that kubeconfigs name.
    pub for_clients: SocketAddr,
    pub for_pods: SocketAddr,
    pub for_scrapers: Option<TcpListener>,
}

impl Listeners {
    pub async fn bind(config: &Config) -> anyhow::Result<Self> {
        // A port that the system has chosen on one address may be taken on the other.
        let mut retries = if config.listen.port() == 0 { RETRIES } else { 0 };
        let sockets = loop {
            match bind_api(config).await {
                Err(_) if retries > 0 => retries -= 1,
                bound => break bound?,
            }
        };
        let bound = sockets[0].local_addr()?;
        let advertised = config.advertise_address.map(|address| SocketAddr::new(address, bound.port()));
        let loopback = if bound.is_ipv4() { IpAddr::from(Ipv4Addr::LOCALHOST) } else { Ipv6Addr::LOCALHOST.into() };
        let for_clients =
            if bound.ip().is_unspecified() { advertised.unwrap_or((loopback, bound.port()).into()) } else { bound };
        let for_scrapers = match config.metrics.listen {
            Some(address) => Some(bind(address, "--metrics-listen").await?),
            None => None,
        };
        Ok(Self { sockets, for_clients, for_pods: advertised.unwrap_or(for_clients), for_scrapers })
    }

    /// The host names and IPs that the serving certificate is valid for.
    pub fn names(&self, tls: &Tls) -> Vec<String> {
        let own = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), self.for_clients.ip(), self.for_pods.ip()];
        let addresses = own.map(|address| address.to_string());
        let mut names: Vec<_> =
            INNER_NAMES.map(String::from).into_iter().chain(addresses).chain(tls.names.clone()).collect();
        names.sort();
        names.dedup();
        names
    }
}

/// Binds `--listen`, and the same port of the advertised address unless that is covered already.
async fn bind_api(config: &Config) -> anyhow::Result<Vec<TcpListener>> {
    let mut sockets = vec![bind(config.listen, "--listen").await?];
    let bound = sockets[0].local_addr()?;
    let covered = |address: &SocketAddr| {
        *address == bound || (bound.ip().is_unspecified() && (bound.is_ipv6() || address.is_ipv4()))
    };
    let advertised = config.advertise_address.map(|address| SocketAddr::new(address, bound.port()));
    if let Some(address) = advertised.filter(|address| !covered(address)) {
        sockets.push(bind(address, "--advertise-address").await?);
    }
    Ok(sockets)
}

pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        let port_flag = if flag == "--advertise-address" { "--listen" } else { flag };
        let cure = match error.kind() {
            ErrorKind::AddrInUse => format!("stop the program that has the port, or choose another with {port_flag}"),
            ErrorKind::AddrNotAvailable => format!("set {flag} to an address of this machine"),
            ErrorKind::PermissionDenied => format!("choose a port above 1023 with {port_flag}"),
            _ => format!("check {flag}"),
        };
        anyhow!("cannot listen on {address}: {error}; {cure}")
    })
}
