//! A client of the management API.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lodger_harness::{Credential, Kubeconfig, Request};
use serde_json::{Value, json};

use crate::driver::persist;
use crate::link::Link;

pub const TENANTS: &str = "/apis/lodger.dev/v1alpha1/tenants";
const READY_WITHIN: Duration = Duration::from_secs(120);

pub fn path(name: &str) -> String {
    format!("{TENANTS}/{name}")
}

pub fn creation(name: &str, spec: &Value) -> Request {
    let tenant =
        json!({"apiVersion": "lodger.dev/v1alpha1", "kind": "Tenant", "metadata": {"name": name}, "spec": spec});
    Request::new("POST", TENANTS).json(&tenant)
}

pub struct Management {
    pub link: Link,
}

impl Management {
    pub fn new(admin: &Kubeconfig) -> Self {
        Self { link: Link::new(admin) }
    }

    pub async fn create(&self, name: &str, spec: &Value) -> Result<()> {
        self.link.drain(creation(name, spec)).await.map(drop)
    }

    pub async fn issue(&self, name: &str, spec: Value) -> Result<Kubeconfig> {
        let request = Request::new("POST", &format!("{}/kubeconfig", path(name))).json(&json!({"spec": spec}));
        let issued = self.link.call(request).await?;
        Ok(Kubeconfig::parse(issued["status"]["kubeconfig"].as_str().context("no kubeconfig was issued")?))
    }

    /// A value for `Authorization`. `spec` must ask for a token.
    pub async fn bearer(&self, name: &str, spec: Value) -> Result<String> {
        match self.issue(name, spec).await?.credential() {
            Credential::Token(token) => Ok(format!("Bearer {token}")),
            _ => bail!("the kubeconfig has no token"),
        }
    }

    /// Waits until the tenant is ready, and gives a client with its administrator's token.
    pub async fn enter(&self, name: &str) -> Result<Link> {
        persist(READY_WITHIN, async || {
            let status = self.link.call(Request::get(&path(name))).await?["status"].take();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let is_ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
            ensure!(is_ready, "the tenant {name} is not ready: {status}");
            Ok(Link::new(&self.issue(name, json!({"token": true})).await?))
        })
        .await
    }

    pub async fn create_and_enter(&self, name: &str, spec: &Value) -> Result<Link> {
        self.create(name, spec).await?;
        self.enter(name).await
    }

    /// Deletes the tenant if it exists, and waits until it has gone.
    pub async fn remove(&self, name: &str, limit: Duration) -> Result<()> {
        persist(limit, async || {
            let response = self.link.send(Request::new("DELETE", &path(name))).await?;
            ensure!(response.code == 404, "the tenant {name} cannot be deleted: {response:?}");
            Ok(())
        })
        .await
    }
}
