//! A client for requests of any size, which connects when it has to.

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use lodger_harness::{Connection, Kubeconfig, Protocol, Request, Response};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::driver::patiently;

/// It never repeats a request. After one that got no answer, the next has a new connection.
pub struct Link {
    pub user: Kubeconfig,
    connection: Mutex<Option<Connection>>,
}

impl Link {
    pub fn new(user: &Kubeconfig) -> Self {
        Self { user: user.clone(), connection: Mutex::default() }
    }

    pub async fn disconnect(&self) {
        self.connection.lock().await.take();
    }

    async fn connection(&self) -> Result<Connection> {
        let mut kept = self.connection.lock().await;
        match &*kept {
            Some(connection) => Ok(connection.clone()),
            None => Ok(kept.insert(Connection::open(&self.user, Protocol::Http2).await?).clone()),
        }
    }

    /// Returns as soon as the response's head has come.
    pub async fn start(&self, request: Request) -> Result<http::Response<Incoming>> {
        let response = patiently(async { self.connection().await?.start(request).await }).await;
        if response.is_err() {
            self.disconnect().await;
        }
        response
    }

    pub async fn send(&self, request: Request) -> Result<Response> {
        let (head, body) = self.start(request).await?.into_parts();
        let body = patiently(async { Ok(body.collect().await?.to_bytes()) }).await?;
        Ok(Response { code: head.status.as_u16(), headers: head.headers, body })
    }

    /// Demands success, and parses the reply.
    pub async fn call(&self, request: Request) -> Result<Value> {
        let line = format!("{} {}", request.method, request.target);
        let response = self.send(request).await.with_context(|| line.clone())?;
        ensure!(response.is_success(), "{line}: {response:?}");
        Ok(serde_json::from_slice(&response.body)?)
    }

    /// Demands success, and gives the size of the reply without keeping it.
    pub async fn drain(&self, request: Request) -> Result<usize> {
        let line = format!("{} {}", request.method, request.target);
        let response = self.start(request).await.with_context(|| line.clone())?;
        let (status, body) = (response.status(), response.into_body());
        if !status.is_success() {
            bail!("{line}: {status} {}", String::from_utf8_lossy(&body.collect().await?.to_bytes()));
        }
        patiently(size(body)).await
    }

    /// `target` has a query with `watch=1`.
    pub async fn watch(&self, target: &str) -> Result<Watch> {
        let response = self.start(Request::get(target)).await?;
        let (status, mut watch) = (response.status(), Watch { body: response.into_body(), unread: Vec::new() });
        ensure!(status.is_success(), "GET {target}: {status} {:?}", watch.event().await);
        Ok(watch)
    }

    /// Waits until a list has an object. `target` has a query with its selector.
    pub async fn await_object(&self, target: &str) -> Result<Value> {
        let mut event = self.watch(&format!("{target}&watch=1")).await?.event().await?;
        ensure!(event["type"] == "ADDED", "a watch of {target} began with {event}");
        Ok(event["object"].take())
    }
}

/// Reads a body to its end.
pub async fn size(mut body: Incoming) -> Result<usize> {
    let mut bytes = 0;
    while let Some(frame) = body.frame().await {
        bytes += frame?.data_ref().map_or(0, bytes::Bytes::len);
    }
    Ok(bytes)
}

pub struct Watch {
    body: Incoming,
    unread: Vec<u8>,
}

impl Watch {
    /// Demands another event.
    pub async fn event(&mut self) -> Result<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Ok(serde_json::from_slice(self.unread.drain(..=end).as_slice())?);
            }
            let frame = patiently(async { Ok(self.body.frame().await.transpose()?) }).await?;
            let frame = frame.with_context(|| format!("the watch ended: {}", String::from_utf8_lossy(&self.unread)))?;
            self.unread.extend(frame.into_data().unwrap_or_default());
        }
    }
}
