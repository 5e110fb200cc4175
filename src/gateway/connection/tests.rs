//! Deadlines and limits: the whole stack over in-memory streams, under a paused clock.

use std::io;
use std::sync::atomic::AtomicUsize;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::io::InspectWriter;
use tracing::subscriber::DefaultGuard;

use super::*;
use crate::Server;
use crate::api::STALL_TIME;
use crate::auth::pki::certificates_in;

const SECRETS: &str = "/api/v1/namespaces/default/secrets";
const TIMED_OUT: &str = "a request timed out";
const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Logged(Mutex<Vec<u8>>);

impl io::Write for &Logged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::Write::write(&mut *self.0.lock(), bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Fixture {
    server: Server,
    certificate: Vec<u8>,
    logged: Arc<Logged>,
    _logging: DefaultGuard,
}

impl Fixture {
    /// Creates a tenant with `count` large Secrets, and pauses the clock. Writes fail after that, because the clock
    /// jumps to their deadline while the log's thread works.
    async fn with_secrets(count: usize) -> Self {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let logged = Arc::<Logged>::default();
        let _logging = tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(logged.clone()).finish());
        let server = Server::temporary().await.unwrap();
        let encoded = server.create_tenant("acme").await.unwrap().auth_info.client_certificate_data.unwrap();
        let pem = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
        let fixture = Self { server, certificate: certificates_in(&pem).unwrap()[0].to_vec(), logged, _logging };
        let (mut client, _) = fixture.http2().await;
        for _ in 0..count {
            let secret = json!({"metadata": {"generateName": "s"}, "data": {"a": "AAAA".repeat(75_000)}});
            let request = http::Request::post(format!("https://lodger{SECRETS}")).body(secret.to_string().into());
            assert_eq!(client.send_request(request.unwrap()).await.unwrap().status(), 201);
        }
        tokio::time::pause();
        fixture
    }

    /// The client's end of a connection, and the task that serves the other.
    fn connect(&self) -> (DuplexStream, JoinHandle<()>) {
        let (near, far) = tokio::io::duplex(16 << 10);
        (near, self.serve(far))
    }

    fn serve(&self, far: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> JoinHandle<()> {
        let gateway = self.server.gateway().clone();
        let peer = gateway.authenticator.peer(Some(&self.certificate)).now_or_never().unwrap();
        let state = gateway.anonymous.admit(([127, 0, 0, 1], 0).into());
        tokio::spawn(paced(None, async move { drop(gateway.serve(far, peer, state).await) }))
    }

    async fn http2(&self) -> (SendRequest<Full<Bytes>>, JoinHandle<()>) {
        let (stream, serving) = self.connect();
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(64 << 10);
        let (client, connection) = builder.handshake(TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        (client, serving)
    }

    /// Sends the head of an HTTP/1.1 request.
    async fn http1(&self, line: &str, headers: &str) -> (DuplexStream, JoinHandle<()>) {
        let (mut stream, serving) = self.connect();
        stream.write_all(format!("{line} HTTP/1.1\r\nhost: lodger\r\n{headers}\r\n").as_bytes()).await.unwrap();
        (stream, serving)
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&self.logged.0.lock()).into_owned()
    }
}

async fn get(client: &mut SendRequest<Full<Bytes>>, query: &str) -> Incoming {
    let request = http::Request::get(format!("https://lodger{SECRETS}?{query}")).body(Full::default());
    let response = client.send_request(request.unwrap()).await.unwrap();
    assert_eq!(response.status(), 200);
    response.into_body()
}

async fn reply(stream: &mut DuplexStream) -> String {
    let mut bytes = Vec::with_capacity(4096);
    stream.read_buf(&mut bytes).await.unwrap();
    String::from_utf8(bytes).unwrap()
}

#[tokio::test]
async fn an_ordinary_request_ends_at_its_deadline() {
    let fixture = Fixture::with_secrets(0).await;
    for (query, seconds) in [("", 60), ("timeout=5s", 5), ("timeout=7m46s", 60), ("timeout=0", 60), ("watch=true", 60)]
    {
        let start = Instant::now();
        let (mut stream, _) = fixture.http1(&format!("POST {SECRETS}?{query}"), "content-length: 10\r\n").await;
        let reply = reply(&mut stream).await;
        assert!(reply.starts_with("HTTP/1.1 504") && reply.contains(r#""reason":"Timeout""#), "{reply}");
        assert_eq!(start.elapsed().as_secs(), seconds, "{query}");
    }
    assert_eq!(fixture.log().lines().filter(|line| line.contains(TIMED_OUT) && line.contains("acme")).count(), 5);
}

#[tokio::test]
async fn a_watch_runs_to_its_own_end_and_closes_with_a_bookmark() {
    let fixture = Fixture::with_secrets(0).await;
    let (mut client, _) = fixture.http2().await;
    for bookmarks in [true, false] {
        let start = Instant::now();
        let query = format!("watch=true&timeout=7m46s&timeoutSeconds=466&allowWatchBookmarks={bookmarks}");
        let (mut body, mut last) = (get(&mut client, &query).await, None);
        while let Some(frame) = body.frame().await {
            if let Some(data) = frame.unwrap().into_data().ok().filter(|data| !data.is_empty()) {
                assert_eq!(serde_json::from_slice::<Value>(&data).unwrap()["type"], "BOOKMARK");
                last = Some(start.elapsed().as_secs());
            }
        }
        assert_eq!((start.elapsed().as_secs(), last), (466, bookmarks.then_some(466)));
    }
    assert!(!fixture.log().contains(TIMED_OUT));
}

#[tokio::test]
async fn a_silent_watch_outlives_every_timeout_of_http1_and_of_an_upgrade() {
    let fixture = Fixture::with_secrets(0).await;
    let target = format!("{SECRETS}?watch=true&timeout=5s&timeoutSeconds=900");
    let start = Instant::now();
    let (mut stream, _) = fixture.http1(&format!("GET {target}"), "").await;
    assert!(reply(&mut stream).await.starts_with("HTTP/1.1 200"));
    assert_eq!((reply(&mut stream).await.as_str(), start.elapsed().as_secs()), ("0\r\n\r\n", 900));

    let (mut socket, _) =
        tokio_tungstenite::client_async(format!("ws://lodger{target}"), fixture.connect().0).await.unwrap();
    assert!(socket.next().await.unwrap().unwrap().is_close());
    assert_eq!(start.elapsed().as_secs(), 1800);
    assert!(!fixture.log().contains(TIMED_OUT));
}

#[tokio::test]
async fn a_stalled_http2_watch_is_reset_and_its_neighbours_go_on() {
    let fixture = Fixture::with_secrets(6).await;
    let (mut client, _) = fixture.http2().await;
    let stalled = get(&mut client, "watch=true&timeoutSeconds=600").await;
    let slow = get(&mut client, "watch=true&timeoutSeconds=600").await;
    sleep(STALL_TIME - SECOND).await;
    let events = slow.collect().await.unwrap().to_bytes();
    assert_eq!(events.iter().filter(|byte| **byte == b'\n').count(), 6);
    let error = stalled.collect().await.unwrap_err();
    assert!(format!("{error:?}").contains("CANCEL"), "{error:?}");
    get(&mut client, "limit=1").await.collect().await.unwrap();
}

#[tokio::test]
async fn a_stalled_http1_or_websocket_watch_loses_its_connection() {
    let fixture = Fixture::with_secrets(6).await;
    let upgrade = "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n\
                   sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
    for headers in ["", upgrade] {
        let (mut stream, _) = fixture.http1(&format!("GET {SECRETS}?watch=true"), headers).await;
        sleep(STALL_TIME - SECOND).await;
        assert!(stream.write(b"").await.is_ok(), "closed too soon: {headers}");
        sleep(2 * SECOND).await;
        assert!(stream.write(b"").await.is_err(), "still open: {headers}");
    }
}

/// A get is answered in the connection's task, and a list in one of its own.
#[tokio::test]
async fn replies_that_are_ready_together_leave_together() {
    const REQUESTS: usize = 32;
    let fixture = Fixture::with_secrets(0).await;
    let (writes, (near, far)) = (Arc::new(AtomicUsize::new(0)), tokio::io::duplex(1 << 20));
    let counted = writes.clone();
    fixture.serve(InspectWriter::new(far, move |_| _ = counted.fetch_add(1, Relaxed)));
    let (client, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(near)).await.unwrap();
    tokio::spawn(connection);
    for (path, kind) in [("namespaces/default", "Namespace"), ("namespaces", "NamespaceList")] {
        let ask = async |_| {
            let request = http::Request::get(format!("https://lodger/api/v1/{path}")).body(Full::<Bytes>::default());
            let body = client.clone().send_request(request.unwrap()).await.unwrap().collect().await.unwrap();
            assert_eq!(serde_json::from_slice::<Value>(&body.to_bytes()).unwrap()["kind"], kind);
        };
        ask(0).await;
        let start = Instant::now();
        writes.store(0, Relaxed);
        futures::future::join_all((0..REQUESTS).map(ask)).await;
        assert!(writes.load(Relaxed) < REQUESTS / 2, "{path}: {writes:?}");
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
}

#[tokio::test]
async fn a_peer_that_answers_no_ping_is_dropped() {
    let fixture = Fixture::with_secrets(0).await;
    let (_quiet, serving_quiet) = fixture.http2().await;
    let (mut dead, serving_dead) = fixture.connect();
    let start = Instant::now();
    dead.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    serving_dead.await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 60);
    sleep(3600 * SECOND).await;
    assert!(!serving_quiet.is_finished());
}

#[tokio::test]
async fn a_large_body_is_refused_before_it_is_read() {
    let fixture = Fixture::with_secrets(0).await;
    let (line, start) = (format!("POST {SECRETS}"), Instant::now());
    for headers in ["content-length: 3145729\r\n", "content-length: 3145729\r\nexpect: 100-continue\r\n"] {
        let reply = reply(&mut fixture.http1(&line, headers).await.0).await;
        assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("RequestEntityTooLarge"), "{reply}");
    }
    let (mut endless, _) = fixture.http1(&line, "transfer-encoding: chunked\r\n").await;
    endless.write_all(&[b"fffffff\r\n".as_slice(), &vec![b' '; 3_145_729]].concat()).await.unwrap();
    assert!(reply(&mut endless).await.starts_with("HTTP/1.1 413"));
    assert_eq!(start.elapsed().as_secs(), 0);
}

#[tokio::test]
async fn a_connection_that_shows_no_credential_is_closed_in_the_end() {
    let fixture = Fixture::with_secrets(0).await;
    let (gateway, (_silent, far)) = (fixture.server.gateway(), tokio::io::duplex(1024));
    let (state, start) = (gateway.anonymous.admit(([127, 0, 0, 1], 0).into()), Instant::now());
    drop(gateway.serve(far, gateway.authenticator.peer(None).await, state).await);
    assert!((IDLE_TIME..IDLE_TIME + 2 * CLOSE_GRACE).contains(&start.elapsed()), "{:?}", start.elapsed());
}
