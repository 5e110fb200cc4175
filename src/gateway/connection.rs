//! Accepts connections and serves HTTP/1.1 or HTTP/2 on them. A silent peer is never dropped while it answers pings.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::identity::{Authenticator, Peer};
use super::stall::{StreamExecutor, unless_stalled};
use crate::api::reply::BoxError;
use crate::tenant::Registry;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// For an HTTP/1.1 connection between requests. Longer than Go clients keep an idle connection, so they close first.
const IDLE_TIME: Duration = Duration::from_secs(120);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(30);
/// Each watch holds a stream.
const MAX_STREAMS: u32 = 2048;
/// Accepting fails mostly for want of file descriptors, which takes a while to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Gateway {
    tls: TlsAcceptor,
    http: Builder<StreamExecutor>,
    authenticator: Arc<Authenticator>,
    stopping: CancellationToken,
    connections: TaskTracker,
}

impl Gateway {
    pub fn new(tls: Arc<ServerConfig>, registry: Arc<Registry>, stopping: CancellationToken) -> Arc<Self> {
        let mut http = Builder::new(StreamExecutor);
        http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIME);
        http.http2()
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_header_list_size(1 << 20)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let authenticator = Arc::new(Authenticator::new(registry));
        Arc::new(Self { tls: tls.into(), http, authenticator, stopping, connections: TaskTracker::new() })
    }

    /// Serves a listener in the background until the server stops.
    pub fn listen(self: &Arc<Self>, listener: TcpListener) {
        let gateway = self.clone();
        self.connections.spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            loop {
                match listener.accept().await {
                    Ok((socket, address)) => {
                        let gateway = gateway.clone();
                        gateway.connections.clone().spawn(async move {
                            if let Err(error) = gateway.secure(socket).await {
                                tracing::debug!(%address, "a connection ended: {error}");
                            }
                        });
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        }));
    }

    /// Once the server is stopping, waits for the requests in flight.
    pub async fn drained(&self) {
        self.connections.close();
        self.connections.wait().await;
    }

    async fn secure(&self, socket: TcpStream) -> Result<(), BoxError> {
        socket.set_nodelay(true)?;
        // HTTP/1.1 and tunnels have no ping of their own.
        let probes = TcpKeepalive::new().with_time(PING_INTERVAL).with_interval(PING_TIMEOUT / 3).with_retries(3);
        SockRef::from(&socket).set_tcp_keepalive(&probes)?;
        let stream = tokio::time::timeout(HANDSHAKE_TIME, self.tls.accept(socket)).await??;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let mut peer = self.authenticator.peer(certificate.map(AsRef::as_ref));
        peer.server_name = stream.get_ref().1.server_name().map(String::from);
        self.serve(stream, peer).await
    }

    pub(super) async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
    ) -> Result<(), BoxError> {
        // A connection without a certificate may be a proxy's, which carries many tenants.
        let over = peer.cluster().map_or_else(|| self.stopping.clone(), |cluster| cluster.closed.clone());
        let service = TowerToHyperService::new(super::stack(self.authenticator.clone(), Arc::new(peer)));
        let mut connection = pin!(self.http.serve_connection_with_upgrades(TokioIo::new(stream), service));
        if let Some(ended) = over.run_until_cancelled(unless_stalled(connection.as_mut())).await {
            return ended.unwrap_or(Ok(()));
        }
        connection.as_mut().graceful_shutdown();
        tokio::time::timeout(PING_TIMEOUT, connection).await?
    }
}

#[cfg(test)]
mod tests;
