//! The management API: a cluster like any other, whose backend makes tenants' keys and hands out their kubeconfigs.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::host_condition;
use super::kind::{self, API_VERSION, TENANTS};
use super::record::TenantRecord;
use super::registry::Registry;
use crate::api::reply::{self, Response};
use crate::api::request::{RequestInfo, Verb};
use crate::api::{Authorized, Backend, Catalog, Cluster, Staged, body, doctor};
use crate::auth::pki::DAY;
use crate::auth::token::Claims;
use crate::kinds::{conditions, defaults};
use crate::kubeconfig::{self, Login};
use crate::status::{Result, Status};
use crate::store::{Change, Object};
use crate::user;

const ADMIN: &str = "kubernetes-admin";
const CREDENTIAL_LIFETIME: Duration = DAY.saturating_mul(365);

/// Tenants, and what it takes to give other accounts rights over them.
pub fn catalog() -> Arc<Catalog> {
    let is_served = |group: &str, plural: &str| match group {
        "" => ["configmaps", "events", "namespaces", "secrets", "serviceaccounts"].contains(&plural),
        _ => ["authentication.k8s.io", "authorization.k8s.io", "rbac.authorization.k8s.io"].contains(&group),
    };
    let builtin =
        Catalog::builtin().resources().iter().filter(|resource| is_served(&resource.group, &resource.info.plural));
    Arc::new(Catalog::new(builtin.cloned().chain([kind::resource()]).collect()))
}

/// The `spec` of a KubeconfigRequest.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Issue {
    /// A bearer token in place of a client certificate.
    pub token: bool,
}

impl Issue {
    /// A kubeconfig for the cluster's administrator, with a new credential.
    pub fn kubeconfig(&self, cluster: &Cluster, server: &str) -> Result<String> {
        let (keys, groups) = (&cluster.keys, [user::MASTERS.to_owned()]);
        let login = if self.token {
            Claims::for_user(ADMIN, &groups, CREDENTIAL_LIFETIME).sign(&keys.tokens).map(Login::Token)
        } else {
            keys.client_ca.issue_client(ADMIN, &groups, CREDENTIAL_LIFETIME).map(Login::Certificate)
        };
        let name = format!("lodger-{}", cluster.name);
        Ok(kubeconfig::render(&name, server, &cluster.installation.ca_bundle, &login.map_err(Status::internal)?))
    }
}

pub struct Management(pub Weak<Registry>);

impl Management {
    fn registry(&self) -> Result<Arc<Registry>> {
        self.0.upgrade().ok_or_else(|| Status::unavailable("the server is shutting down"))
    }
}

impl Backend for Management {
    fn serve_host<'a>(&'a self, request: &'a RequestInfo) -> BoxFuture<'a, Result<Response>> {
        async move {
            let host = self.registry()?.foundation.host.clone();
            let host =
                host.ok_or_else(|| Status::bad_request("this Lodger has no host; start it with --host-kubeconfig"))?;
            let objects = match (request.verb, request.path.as_str()) {
                (Verb::Get, "/host/objects") => host.whois(request.query.text("name"))?,
                (Verb::Get, "/host/leftovers") => host.leftovers(None).await?,
                (Verb::Delete, "/host/leftovers") => {
                    let installation = request.query.text("installation").parse();
                    host.leftovers(Some(installation.map_err(|_| Status::bad_request("installation must be a UUID"))?))
                        .await?
                }
                (_, path) => return Err(Status::method_not_allowed(format_args!("that cannot be done with {path:?}"))),
            };
            Ok(reply::ok(reply::JSON, json!({"items": objects}).to_string()))
        }
        .boxed()
    }

    fn handles(&self, resource: &str) -> bool {
        resource == TENANTS
    }

    fn write<'a>(&'a self, cluster: &'a Arc<Cluster>, staged: &'a mut Staged) -> BoxFuture<'a, Result<()>> {
        async move {
            let Some(tenant) = staged.new.as_mut().filter(|_| staged.old.is_none()) else { return Ok(()) };
            let uid = defaults::text(tenant, "metadata.uid").parse().map_err(Status::internal)?;
            let record = TenantRecord::generate(staged.lock.key().name(), uid).map_err(Status::internal)?;
            staged.also.push(Change::put_record(&cluster.store.lock(&TenantRecord::key(uid)).await?, &record)?);
            let ready = json!({"type": "Ready", "status": "True", "reason": "Serving", "message": ""});
            conditions::set(tenant, ready, Timestamp::now());
            if let Some(host) = &self.registry()?.foundation.host {
                host_condition::note(tenant, host.trouble().borrow().as_deref());
            }
            Ok(())
        }
        .boxed()
    }

    fn connect(&self, request: Authorized, tenant: Arc<Object>) -> BoxFuture<'_, Result<Response>> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct KubeconfigRequest {
            spec: Issue,
        }
        async move {
            let registry = self.registry()?;
            if request.target().subresource == "diagnosis" {
                let findings = doctor::diagnose(&*registry.cluster_of(&tenant).await?);
                let diagnosis = json!({
                    "apiVersion": API_VERSION, "kind": "Diagnosis", "metadata": {"name": tenant.name()}, "findings": findings,
                });
                return Ok(reply::ok(reply::JSON, diagnosis.to_string()));
            }
            let (head, bytes) = body::read(request.http).await?;
            let asked = if bytes.is_empty() { json!({}) } else { body::parse(&head.headers, &bytes, false)?.value };
            let KubeconfigRequest { spec } = Deserialize::deserialize(asked).map_err(Status::bad_request)?;
            let kubeconfig = spec.kubeconfig(&*registry.cluster_of(&tenant).await?, registry.url())?;
            let answer = json!({
                "apiVersion": API_VERSION, "kind": "KubeconfigRequest", "metadata": {"name": tenant.name()},
                "spec": {"token": spec.token}, "status": {"kubeconfig": kubeconfig},
            });
            Ok(reply::with_body(StatusCode::CREATED, reply::JSON, reply::full(answer.to_string())))
        }
        .boxed()
    }
}
