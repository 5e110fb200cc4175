//! A hostile tenant, which heeds no refusal.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use lodger_harness::{Kubeconfig, Request};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Arsenal;
use crate::config_maps::JSON;
use crate::definitions;
use crate::driver::{for_each, persist};
use crate::link::{self, Link};
use crate::management::{self, Management};

pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles";
pub const ROLE_BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings";
pub const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
/// Owners come before what they own.
const COLLECTIONS: [&str; 9] = [
    WEBHOOKS,
    DEPLOYMENTS,
    "/apis/apps/v1/namespaces/default/replicasets",
    PODS,
    SERVICES,
    CONFIG_MAPS,
    ROLE_BINDINGS,
    ROLES,
    definitions::PATH,
];
/// How long a deletion may take, with its retries and any restart of the server.
const DELETION_TIME: Duration = Duration::from_secs(120);
/// A clone for which there is no memory may never become ready.
const OFFSPRING_TIME: Duration = Duration::from_secs(20);

pub struct Abuser<'a> {
    pub name: String,
    pub link: Link,
    pub arsenal: &'a Arsenal,
    management: Management,
    /// The other tenants that it may have made.
    offspring: RefCell<Vec<String>>,
}

impl<'a> Abuser<'a> {
    /// Creates the tenant, unless it exists.
    pub async fn enter(admin: &Kubeconfig, name: &str, arsenal: &'a Arsenal) -> Result<Self> {
        let management = Management::new(admin);
        persist(DELETION_TIME, async || {
            let response = management.link.send(management::creation(name, &json!({}))).await?;
            ensure!([201, 409].contains(&response.code), "the tenant {name} cannot be created: {response:?}");
            Ok(())
        })
        .await?;
        let link = management.enter(name).await?;
        Ok(Self { name: name.to_owned(), link, arsenal, management, offspring: RefCell::default() })
    }

    /// Gives the reply's code, if there was a whole reply.
    pub async fn send_on(&self, link: &Link, request: Request) -> Result<Option<u16>> {
        sleep(self.arsenal.pace).await;
        let line = format!("{} {}", request.method, request.target);
        let code = match link.start(request).await.map(|response| (response.status().as_u16(), response.into_body())) {
            Ok((code @ (400 | 405 | 415 | 422), body)) => {
                let text = body.collect().await?.to_bytes();
                bail!("the server finds {line} malformed: {code} {:.500}", String::from_utf8_lossy(&text))
            }
            Ok((code, body)) => link::size(body).await.ok().map(|_| code),
            Err(_) => None,
        };
        self.arsenal.note(code);
        if code.is_none() {
            // The server may be down, and nothing else would slow a sender then.
            sleep(Duration::from_millis(200)).await;
        }
        Ok(code)
    }

    pub async fn send(&self, request: Request) -> Result<Option<u16>> {
        self.send_on(&self.link, request).await
    }

    pub async fn post(&self, path: &str, body: impl Into<Bytes>) -> Result<Option<u16>> {
        self.send(Request::new("POST", path).body(JSON, body)).await
    }

    /// Does `work` so many times, scaled by `--hostility`, each time with a new number.
    pub async fn repeat<T>(
        &self,
        times: usize,
        at_once: usize,
        work: impl AsyncFn(usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        for_each(self.arsenal.scaled(times), at_once, async |_| work(self.arsenal.serial()).await).await
    }

    /// Makes another tenant. `None` means that it was refused, or did not become ready.
    pub async fn spawn(&self, spec: &Value) -> Result<Option<Link>> {
        let name = format!("{}-{}", self.name, self.arsenal.serial());
        self.offspring.borrow_mut().push(name.clone());
        Ok(match self.send_on(&self.management.link, management::creation(&name, spec)).await? {
            Some(201) => timeout(OFFSPRING_TIME, self.management.enter(&name)).await.ok().and_then(Result::ok),
            _ => None,
        })
    }

    /// Demands that the tenants which it made can be deleted.
    pub async fn delete_offspring(&self) -> Result<()> {
        let names = self.offspring.borrow().clone();
        for_each(names.len(), 16, async |at| self.management.remove(&names[at], DELETION_TIME).await).await?;
        self.offspring.borrow_mut().clear();
        Ok(())
    }

    /// Demands that its objects can be deleted.
    pub async fn delete_objects(&self) -> Result<()> {
        for collection in COLLECTIONS {
            let hostile = format!("{collection}?labelSelector=hostile");
            let deleted = persist(DELETION_TIME, async || {
                self.link.drain(Request::new("DELETE", &hostile)).await?;
                let left = self.link.call(Request::get(&format!("{hostile}&limit=1"))).await?;
                ensure!(left["items"] == json!([]), "{} is left", left["items"][0]["metadata"]["name"]);
                Ok(())
            });
            deleted.await.with_context(|| format!("{} cannot delete {collection}", self.name))?;
        }
        Ok(())
    }

    /// Demands that the tenant can be deleted.
    pub async fn delete(self) -> Result<()> {
        self.management.remove(&self.name, DELETION_TIME).await?;
        self.delete_offspring().await
    }
}
