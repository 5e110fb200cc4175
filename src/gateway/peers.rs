//! The listener for other replicas. It takes only those that etcd lists, and believes what they say of a caller.

use std::pin::pin;
use std::sync::Arc;

use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::batch::Batched;
use super::connection::HANDSHAKE_TIME;
use super::forward::Caller;
use super::link::Link;
use super::observer::Arrival;
use super::routing::Routing;
use super::streams::Streams;
use super::wire::Wire;
use super::{Gateway, server_config};
use crate::api::reply::{self, BoxError, Response};
use crate::auth::serving::Serving;
use crate::replicas::{CONNECTION_WINDOW, ERRAND_PATH, PEER_NAME, Replicas, STREAM_WINDOW};
use crate::status::{Result, Status};

impl Gateway {
    /// Serves the other replicas in the background until the server stops.
    pub fn listen_to_replicas(self: &Arc<Self>, replicas: &Arc<Replicas>, listener: TcpListener) -> anyhow::Result<()> {
        let serving = Serving::new(&replicas.authority, None, Box::new(|| vec![PEER_NAME.to_owned()]))?;
        let (tls, replicas) = (TlsAcceptor::from(server_config(Arc::new(serving))?), replicas.clone());
        self.accept(listener, move |gateway, socket, link| {
            gateway.serve_replica(replicas.clone(), tls.clone(), socket, link)
        });
        Ok(())
    }

    async fn serve_replica(
        self: Arc<Self>,
        replicas: Arc<Replicas>,
        tls: TlsAcceptor,
        socket: TcpStream,
        link: Arc<Link>,
    ) -> Result<(), BoxError> {
        socket.set_nodelay(true)?;
        let stream = tokio::time::timeout(HANDSHAKE_TIME, tls.accept(socket)).await??;
        let certificate =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).ok_or("it has no certificate")?;
        let sender = replicas.sender_of(certificate).await.ok_or("it is not from a replica")?;
        link.leave_lobby();
        let (stream, streams) = (Batched::new(Wire::of_replica(stream, link.clone())), Streams::of(link.clone()));
        let mut http = Builder::new(streams.clone());
        // One connection carries the requests of all the sender's clients, whose limits the sender has applied.
        http.http2()
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(usize::MAX)
            .max_header_list_size(2 << 20)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_stream_window_size(STREAM_WINDOW);
        let service = TowerToHyperService::new(Routing { gateway: self.clone(), caller: None, link });
        let mut connection = pin!(http.serve_connection_with_upgrades(TokioIo::new(stream.clone()), service));
        tokio::select! {
            ended = stream.drive(connection.as_mut(), &streams) => return ended,
            () = sender.gone.cancelled() => return Ok(()),
            () = self.stopping.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        stream.drive(connection, &streams).await
    }

    pub(super) async fn answer_replica(&self, link: &Arc<Link>, mut request: Request<Incoming>) -> Result<Response> {
        if let Some(caller) = Caller::take(&mut request) {
            let arrival = Arrival { peer: caller.address.ip(), is_from_a_replica: true };
            let answer = |request| self.answer_among_replicas(&caller, link.carrying(caller.address), request);
            return self.observer.clone().around(arrival, request, answer).await;
        }
        if request.uri().path() != ERRAND_PATH {
            return Err(Status::bad_request("a replica sends errands, and requests with their caller"));
        }
        let bytes = request.into_body().collect().await.map_err(Status::bad_request)?.to_bytes();
        let errand = serde_json::from_slice(&bytes).map_err(|error| {
            Status::bad_request(format_args!("Lodger {} does not know this errand: {error}", env!("CARGO_PKG_VERSION")))
        })?;
        Ok(reply::ok(reply::JSON, self.registry.run_errand(errand).await?.to_string()))
    }
}
