//! What only a tenant's owner, or only all replicas together, can do or say.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::ADMIN;
use super::kind::{GROUP, TENANTS};
use super::record::TenantRecord;
use super::registry::Registry;
use super::tenure::{ROUTING_TIME, Route};
use crate::api::{Client, Origin, doctor};
use crate::host::{DEFAULT_HOST, Host, HostObject};
use crate::replicas::Errand;
use crate::status::{Result, Status, Subject};

/// For a question about the replica itself, which is better answered without one that hangs.
const POLL_TIME: Duration = Duration::from_secs(5);

impl Registry {
    /// Has an errand run by a tenant's owner, which may be this process.
    pub async fn ask_owner(self: &Arc<Self>, tenant: Uuid, errand: Errand) -> Result<Value> {
        match self.route(tenant, Instant::now() + ROUTING_TIME).await? {
            Some(Route::Here(_staying)) => self.run_here(errand).await,
            Some(Route::Elsewhere(link)) => link.ask(&errand).await,
            None => Err(Status::unavailable("the tenant has been deleted")),
        }
    }

    /// Has each replica run an errand about the host. It fails unless all of them answer.
    pub(super) async fn ask_all(self: &Arc<Self>, errand: Errand) -> Result<Vec<HostObject>> {
        let others = self.replicas().map(|replicas| replicas.others()).unwrap_or_default();
        let theirs = try_join_all(others.iter().map(|link| link.ask::<Vec<HostObject>>(&errand))).await?;
        let own: Vec<_> = serde_json::from_value(self.run_here(errand).await?)?;
        Ok(theirs.into_iter().chain([own]).flatten().collect())
    }

    /// What each of the other replicas answers, or why it does not.
    pub(super) async fn poll_others<T: DeserializeOwned>(&self, errand: &Errand) -> Vec<(SocketAddr, Result<T>)> {
        let others = self.replicas().map(|replicas| replicas.others()).unwrap_or_default();
        let asking = others.iter().map(|link| async move {
            let answer = timeout(POLL_TIME, link.ask(errand)).await;
            (link.address(), answer.unwrap_or_else(|_| Err(Status::timeout("it did not answer in time"))))
        });
        join_all(asking).await
    }

    /// Runs what another replica has asked for.
    pub async fn run_errand(self: &Arc<Self>, errand: Errand) -> Result<Value> {
        let tenant = match errand {
            Errand::Diagnose { tenant } | Errand::Prepare { tenant } | Errand::Restore { tenant, .. } => tenant,
            Errand::CreateTenant { .. } | Errand::SetAsleep { .. } => self.management().uid,
            Errand::Usage { .. } | Errand::Metrics => return self.run_here(errand).await,
            Errand::Resolve { .. } | Errand::Whois { .. } | Errand::Leftovers { .. } => {
                return self.run_here(errand).await;
            }
        };
        self.catch_up().await?;
        self.ask_owner(tenant, errand).await
    }

    async fn run_here(self: &Arc<Self>, errand: Errand) -> Result<Value> {
        let management = self.management();
        Ok(match errand {
            Errand::Resolve { host, tenant, from, query } => {
                json!(self.host(&host).await?.resolve(tenant, &query, from).await)
            }
            Errand::Whois { name } => {
                self.host(DEFAULT_HOST).await?;
                let found = self.foundation.hosts.all().into_iter().map(|site| site.host.whois(&name));
                json!(found.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect::<Vec<_>>())
            }
            Errand::Leftovers { host, remove } => {
                let is_nobodys =
                    |uid| management.store.is_held() && management.store.peek(&TenantRecord::key(uid)).is_none();
                json!(self.host(&host).await?.leftovers(remove, &is_nobodys).await?)
            }
            Errand::Usage { only } => json!(self.own_usage(only.as_deref())),
            Errand::Metrics => json!(self.own_metrics()),
            Errand::Diagnose { tenant } => json!(self.by_uid(tenant).map(|cluster| doctor::diagnose(&cluster))),
            Errand::Prepare { tenant } => json!(self.prepare(tenant).await?),
            Errand::Restore { tenant, from, take_over } => json!(self.restore_staged(tenant, from, take_over).await?),
            Errand::SetAsleep { tenant, asleep } => json!(self.set_asleep(tenant, asleep).await?),
            Errand::CreateTenant { name } => {
                let client = Client::new(&management, "lodger", Origin::Tenant);
                client.create(TENANTS, json!({"metadata": {"name": name}, "spec": {"owner": ADMIN}})).await?.view()?
            }
        })
    }

    async fn host(&self, name: &str) -> Result<Arc<Host>> {
        let lacking = || match self.foundation.hosts.default_host() {
            None => Status::bad_request("this Lodger has no host; start it with --host-kubeconfig"),
            Some(_) => Status::not_found(Subject { group: GROUP, kind: "hosts", name }),
        };
        Ok(self.site(name).await?.ok_or_else(lacking)?.host.clone())
    }
}
