//! The blocking face of a [`Connection`]. It has a thread of its own, so it also works in an asynchronous test.

use std::sync::Arc;
use std::sync::mpsc::channel;

use anyhow::{Context, Result};
use bytes::BytesMut;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::{Connection, Protocol, Request, Response};
use crate::kubeconfig::Kubeconfig;
use crate::wait::PATIENCE;

#[derive(Debug)]
struct Driver(Option<Runtime>);

impl Driver {
    fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
        let (sender, receiver) = channel();
        self.0.as_ref().expect("only dropping takes it").spawn(async move { sender.send(work.await).is_ok() });
        receiver.recv_timeout(PATIENCE).context("the server does not answer")
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Simply dropping a runtime panics inside another.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// One connection to an API server. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    connection: Connection,
    driver: Arc<Driver>,
}

impl Client {
    pub fn connect(kubeconfig: &Kubeconfig, protocol: Protocol) -> Result<Self> {
        let driver = Arc::new(Driver(Some(Builder::new_multi_thread().worker_threads(1).enable_all().build()?)));
        let kubeconfig = kubeconfig.clone();
        let connection = driver.wait(async move { Connection::open(&kubeconfig, protocol).await })??;
        Ok(Self { connection, driver })
    }

    /// An error means that no whole response came.
    pub fn try_send(&self, request: Request) -> Result<Response> {
        let connection = self.connection.clone();
        self.driver.wait(async move { connection.send(request).await })?
    }

    /// Demands a response, of any code.
    #[track_caller]
    pub fn send(&self, request: Request) -> Response {
        let line = format!("{} {}", request.method, request.target);
        match self.try_send(request) {
            Ok(response) => response,
            Err(error) => panic!("{line}: {error:#}"),
        }
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Response {
        self.send(Request::get(target))
    }

    #[track_caller]
    pub fn post(&self, target: &str, object: &Value) -> Response {
        self.send(Request::new("POST", target).json(object))
    }

    #[track_caller]
    pub fn put(&self, target: &str, object: &Value) -> Response {
        self.send(Request::new("PUT", target).json(object))
    }

    /// Sends a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, target: &str, patch: &Value) -> Response {
        self.send(Request::new("PATCH", target).body("application/merge-patch+json", patch.to_string()))
    }

    #[track_caller]
    pub fn delete(&self, target: &str) -> Response {
        self.send(Request::new("DELETE", target))
    }

    /// Sends `request`, and leaves the body to be read as it comes.
    pub fn try_stream(&self, request: Request) -> Result<Stream> {
        let connection = self.connection.clone();
        let (head, body) = self.driver.wait(async move { connection.start(request).await })??.into_parts();
        let (code, headers) = (head.status.as_u16(), head.headers);
        Ok(Stream { code, headers, body: Some(body), unread: BytesMut::new(), client: self.clone() })
    }

    /// Gets `target`, such as a watch or a followed log, and demands a 200.
    #[track_caller]
    pub fn stream(&self, target: &str) -> Stream {
        let mut stream = self.try_stream(Request::get(target)).expect("a response");
        assert!(stream.code == 200, "GET {target}: {:?}", stream.line());
        stream
    }
}

/// A response that is still coming. Dropping it cancels the request.
#[derive(Debug)]
pub struct Stream {
    pub code: u16,
    pub headers: HeaderMap,
    body: Option<Incoming>,
    unread: BytesMut,
    client: Client,
}

impl Stream {
    /// The next line, `None` at a clean end, and an error if the stream breaks or stalls.
    pub fn try_line(&mut self) -> Result<Option<String>> {
        loop {
            let end = self.unread.iter().position(|byte| *byte == b'\n').map(|index| index + 1);
            if let Some(mut body) = self.body.take_if(|_| end.is_none()) {
                let (frame, body) = self.client.driver.wait(async move { (body.frame().await, body) })?;
                if let Some(frame) = frame {
                    self.unread.extend_from_slice(&frame?.into_data().unwrap_or_default());
                    self.body = Some(body);
                }
                continue;
            }
            let line = self.unread.split_to(end.unwrap_or(self.unread.len()));
            return Ok((!line.is_empty()).then(|| String::from_utf8_lossy(&line).trim_end_matches('\n').to_owned()));
        }
    }

    /// The next line, or `None` at a clean end.
    #[track_caller]
    pub fn line(&mut self) -> Option<String> {
        self.try_line().expect("the stream goes on or ends cleanly")
    }

    /// Demands another watch event.
    #[track_caller]
    pub fn event(&mut self) -> Value {
        let line = self.line().expect("another event before the watch ends");
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error} in the event {line}"))
    }
}
