//! Brings a tenant to the host that its Tenant names, and clears those that it has left.

use std::sync::{Arc, Weak};

use uuid::Uuid;

use super::{Site, name_in};
use crate::api::Cluster;
use crate::controllers::{Controller, Next};
use crate::host::{DEFAULT_HOST, DEPARTURES, Home, forget_departure, names};
use crate::status::Result;
use crate::store::{Event, Key, Store};
use crate::tenant::kind::TENANTS;
use crate::tenant::opening::Hold;
use crate::tenant::planting::refusal;
use crate::tenant::record::TenantRecord;
use crate::tenant::registry::{Registry, alive};

impl Registry {
    /// A tenant that has lost its Tenant is removed where it is.
    async fn site_for(&self, name: &str, uid: Uuid, store: &Store) -> Result<Option<Arc<Site>>> {
        if self.foundation.hosts.default_host().is_none() {
            return Ok(None);
        }
        let tenant = self.management().store.get(&Key::new(TENANTS, "", name));
        let host = match tenant.filter(|tenant| tenant.uid().parse() == Ok(uid)) {
            Some(tenant) => name_in(&tenant).0.to_string(),
            None => Home::of(store)?.map_or_else(|| DEFAULT_HOST.to_owned(), |home| home.host),
        };
        Ok(self.site(&host).await?.or_else(|| self.foundation.hosts.named(DEFAULT_HOST)))
    }

    /// Opens a tenant's store, with the host that is to serve it.
    pub(in crate::tenant) async fn load(
        &self,
        record: &TenantRecord,
        hold: Hold,
    ) -> Result<(Arc<Store>, Option<Arc<Site>>)> {
        let mut store = self.store_of(record, hold).await?;
        let site = self.site_for(&record.name, record.uid, &store).await?;
        if let Some(site) = site.as_ref().filter(|_| hold == Hold::Objects)
            && let Some(image) = site.host.moved_here(names::Tenant { name: &record.name, uid: record.uid }, &store)?
        {
            store.overwrite(image).await.map_err(refusal)?;
            store = self.store_of(record, hold).await?;
            tracing::info!(tenant = record.name, host = site.host.name, "moved to another host");
        }
        Ok((store, site))
    }

    pub(in crate::tenant) async fn is_on_its_host(&self, cluster: &Cluster) -> Result<bool> {
        let site = self.site_for(&cluster.name, cluster.uid, &cluster.store).await?;
        Ok(site.is_none_or(|site| std::ptr::addr_eq(&*site.backend, &*cluster.backend)))
    }

    /// Loads a tenant again if it is held here, and is on another host than its own.
    pub(in crate::tenant) async fn follow_move(self: &Arc<Self>, uid: Uuid) -> Result<()> {
        let held = self.by_uid(uid).filter(|cluster| cluster.store.is_held() && self.tenant_of(cluster).is_some());
        match held {
            Some(cluster) if !self.is_on_its_host(&cluster).await? => self.rewrite(&cluster, async { Ok(()) }).await,
            _ => Ok(()),
        }
    }

    /// Fails for as long as the tenant has anything on a host that it has left.
    pub(in crate::tenant) async fn clear_departure(
        &self,
        cluster: &Arc<Cluster>,
        host: &str,
        with_claims: bool,
    ) -> Result<()> {
        let cleared = match self.site(host).await? {
            Some(site) => site.host.clear_departed(cluster, with_claims).await,
            // The server may be started with its hosts again.
            None if self.foundation.hosts.default_host().is_none() => Ok(()),
            None => forget_departure(&cluster.store, host).await,
        };
        cleared.map_err(|status| status.of(format_args!("the host {host}, which it has left")))
    }
}

pub struct Departures(pub Weak<Registry>);

impl Controller for Departures {
    const NAME: &'static str = "tenant-departures";

    fn changed(&self, _: &Cluster, _: &Event, _: &mut dyn FnMut(Key)) {}

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        cluster.store.list(DEPARTURES, "").iter().for_each(|departure| wake(departure.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        alive(&self.0)?.clear_departure(cluster, key.name(), false).await.map(|()| Next::Never)
    }
}
