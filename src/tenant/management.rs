//! The management API: a cluster like any other, whose backend makes tenants' keys and hands out their kubeconfigs.

use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::hosts::kind::HOSTS;
use super::kind::{self, API_VERSION, GROUP, TENANTS};
use super::record::TenantRecord;
use super::registry::{Registry, alive};
use super::spec::TenantSpec;
use super::{clone, credentials, host_condition, hosts, import_condition, metrics, ownership, preparation, usage};
use crate::admission::Attributes;
use crate::api::reply::{self, Response};
use crate::api::request::{RequestInfo, Verb};
use crate::api::{Authorized, Backend, Catalog, Cluster, ManagementApi, Staged, oidc};
use crate::auth::rbac::Access;
use crate::host::DEFAULT_HOST;
use crate::kinds::defaults;
use crate::replicas::Errand;
use crate::schema::field::{Path, Report};
use crate::schema::selector::FieldTerm;
use crate::status::{Result, Status, Subject};
use crate::store::{Change, Object};
use crate::user::User;

/// Tenants, hosts, and what it takes to give other accounts rights over them.
pub fn catalog() -> Arc<Catalog> {
    let is_served = |group: &str, plural: &str| match group {
        "" => ["configmaps", "events", "namespaces", "secrets", "serviceaccounts"].contains(&plural),
        _ => ["authentication.k8s.io", "authorization.k8s.io", "rbac.authorization.k8s.io"].contains(&group),
    };
    let builtin =
        Catalog::builtin().resources().iter().filter(|resource| is_served(&resource.group, &resource.info.plural));
    Arc::new(Catalog::new(builtin.cloned().chain([hosts::kind::resource(), kind::resource()]).collect()))
}

pub struct Management(pub Weak<Registry>);

impl Management {
    fn registry(&self) -> Result<Arc<Registry>> {
        alive(&self.0)
    }
}

/// Only a new issuer is judged, so that a Tenant can still be written after the config has changed.
async fn require_allowed_issuer(management: &Cluster, staged: &Staged) -> Result<()> {
    let Some(new) = &staged.new else { return Ok(()) };
    let Some(new) = TenantSpec::deserialize(&new["spec"])?.settings.oidc else { return Ok(()) };
    let old = staged.old.as_deref().map(TenantSpec::of).transpose()?.and_then(|old| old.settings.oidc);
    if old.is_some_and(|old| old.issuer == new.issuer) {
        return Ok(());
    }
    oidc::check_issuer(&management.installation.dialer, &new).await.map_err(|why| {
        let mut report = Report::default();
        report.invalid(&Path::new("spec.oidc.issuer"), &new.issuer, why.to_string());
        Status::invalid(Subject { group: GROUP, kind: "Tenant", name: staged.lock.key().name() }, &report.errors)
    })
}

impl ManagementApi for Management {
    fn serve_host<'a>(&'a self, request: &'a RequestInfo) -> BoxFuture<'a, Result<Response>> {
        async move {
            let host = request.query.all("host").next().unwrap_or(DEFAULT_HOST).to_owned();
            let errand = match (request.verb, request.path.as_str()) {
                (Verb::Get, "/host/objects") => Errand::Whois { name: request.query.text("name").to_owned() },
                (Verb::Get, "/host/leftovers") => Errand::Leftovers { host, remove: None },
                (Verb::Delete, "/host/leftovers") => {
                    let installation = request.query.text("installation").parse();
                    let installation = installation.map_err(|_| Status::bad_request("installation must be a UUID"))?;
                    Errand::Leftovers { host, remove: Some(installation) }
                }
                (_, path) => return Err(Status::method_not_allowed(format_args!("that cannot be done with {path:?}"))),
            };
            let objects = self.registry()?.ask_all(errand).await?;
            Ok(reply::ok(reply::JSON, json!({"items": objects}).to_string()))
        }
        .boxed()
    }

    fn serve_installation(&self, request: Authorized) -> BoxFuture<'_, Result<Response>> {
        async move {
            let action = request.info.path.trim_matches('/').trim_start_matches("installation/").to_owned();
            match (action.as_str(), request.info.verb) {
                ("snapshot", Verb::Get) => self.registry()?.serve_snapshot(&request),
                ("restore", Verb::Create) => self.registry()?.receive_snapshot(request).await,
                ("metrics", _) => metrics::serve(self.registry()?, request).await,
                ("usage", _) => usage::serve(self.registry()?, request).await,
                _ => credentials::serve(self.registry()?, request.cluster.clone(), &action, request).await,
            }
        }
        .boxed()
    }

    fn allows_confined(&self, cluster: &Cluster, user: &User, access: &Access) -> Option<FieldTerm> {
        ownership::confine(&cluster.store, user, access).or_else(|| usage::confine(user, access))
    }

    fn authorize_write(&self, write: &Attributes, new: Option<&Value>) -> Result<()> {
        if write.key.resource() != TENANTS {
            return Ok(());
        }
        let registry = self.registry()?;
        let host = registry.foundation.hosts.default_host();
        let has_grants = host.is_some_and(|host| host.has_grants_for(write.key.name()));
        ownership::authorize_write(write, new, has_grants)?;
        let newly = |path: &str| {
            let [old, new] = [write.old, new].map(|tenant| defaults::get(tenant?, path));
            new.is_some() && new != old
        };
        if host.is_none() && newly("spec.exportKubeconfig") {
            return Err(Status::bad_request(
                "spec.exportKubeconfig needs a host; start the server with --host-kubeconfig",
            ));
        }
        new.map_or(Ok(()), |new| import_condition::check(host.map(Arc::as_ref), write.old, new))?;
        if newly("spec.oidc") && !registry.addresses().has_domain() {
            return Err(Status::bad_request(
                "spec.oidc needs a host name to tell whose an ID token is; start the server with --domain",
            ));
        }
        Ok(())
    }
}

impl Backend for Management {
    fn handles(&self, resource: &str) -> bool {
        [HOSTS, TENANTS].contains(&resource)
    }

    fn write<'a>(&'a self, cluster: &'a Arc<Cluster>, staged: &'a mut Staged) -> BoxFuture<'a, Result<()>> {
        async move {
            let registry = self.registry()?;
            if staged.lock.key().resource() == HOSTS {
                return registry.admit_host(&cluster.store, staged);
            }
            require_allowed_issuer(cluster, staged).await?;
            ownership::quota::reserve(&cluster.store, staged, registry.foundation.max_tenants_per_account).await?;
            registry.assign_host(&cluster.store, staged).await?;
            let Some(tenant) = &mut staged.new else { return Ok(()) };
            let site = registry.site(hosts::host_named_in(tenant)).await?;
            if let Some(site) = &site {
                host_condition::note(tenant, &site.host);
                import_condition::note(tenant, &site.host);
            }
            if staged.old.is_some() {
                return Ok(());
            }
            let uid = defaults::text(tenant, "metadata.uid").parse().map_err(Status::internal)?;
            let record = TenantRecord::generate(staged.lock.key().name(), uid).map_err(Status::internal)?;
            staged.also.push(Change::put_record(&cluster.store.lock(&TenantRecord::key(uid)).await?, &record)?);
            let spec = TenantSpec::deserialize(&tenant["spec"])?;
            preparation::note_new(tenant, !spec.manifests.is_empty() || (spec.clone_of.is_some() && site.is_some()));
            if let Some(source) = &spec.clone_of {
                let (image, unshared) = registry.image_for_clone(source, &record, &staged.user).await?;
                clone::note(tenant, &unshared);
                if !staged.dry_run {
                    staged.also.push(Change::delete(&registry.plant(cluster, &record, image).await?));
                }
            }
            Ok(())
        }
        .boxed()
    }

    fn connect(&self, request: Authorized, tenant: Arc<Object>) -> BoxFuture<'_, Result<Response>> {
        async move {
            let registry = self.registry()?;
            if request.target().subresource == "diagnosis" {
                let uid = registry.cluster_of(&tenant).await?.uid;
                let findings = registry.ask_owner(uid, Errand::Diagnose { tenant: uid }).await?;
                let diagnosis = json!({
                    "apiVersion": API_VERSION, "kind": "Diagnosis", "metadata": {"name": tenant.name()}, "findings": findings,
                });
                return Ok(reply::ok(reply::JSON, diagnosis.to_string()));
            }
            let (cluster, action) = (registry.cluster_of(&tenant).await?, request.target().subresource.clone());
            credentials::serve(registry, cluster, &action, request).await
        }
        .boxed()
    }
}
