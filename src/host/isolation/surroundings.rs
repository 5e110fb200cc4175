//! What a fence has to let through that only the host knows: its API servers, which make proxied calls to pods, and the
//! pods behind shared Services.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;

use super::barriers;
use super::network::Surroundings;
use crate::host::Host;
use crate::host::client::Answer;
use crate::host::copies::Copy;
use crate::host::kind::Api;
use crate::host::mirror::Shown;
use crate::host::translate::values_at;
use crate::status::Result;

const RECHECK_INTERVAL: Duration = Duration::from_secs(300);

/// None until a tenant needs them.
#[derive(Default)]
pub struct ApiServers(Mutex<Option<BTreeSet<IpAddr>>>);

impl Host {
    fn shared_services<'a>(&'a self, tenant: &'a str) -> impl Iterator<Item = &'a Shown> {
        self.shown.iter().filter(move |shown| shown.cache.scope.api == Api::SERVICES && shown.is_for_name(tenant))
    }

    pub(in crate::host) fn surroundings_of(&self, tenant: &str) -> Surroundings {
        let services = self.shared_services(tenant).flat_map(|Shown { cache, .. }| {
            cache.places().into_iter().filter_map(|(namespace, name)| cache.get(&namespace, &name))
        });
        Surroundings {
            gateway: self.gateway,
            doors: self.doors(true),
            api_servers: self.isolation.api_servers.0.lock().clone().unwrap_or_default(),
            shared_services: services.filter_map(|service| Deserialize::deserialize(service).ok()).collect(),
        }
    }

    /// With cluster rights all of them are known. With a Role, only the one that answers tells its address.
    async fn find_api_servers(&self) -> Answer<BTreeSet<IpAddr>> {
        let slice = match self.client.get(&Api::SLICES.path("default", "kubernetes")).await {
            Err(error) if error.code() == Some(403) => None,
            answer => answer?,
        };
        let listed = slice.iter().flat_map(|slice| values_at(slice, "endpoints.addresses"));
        let listed: BTreeSet<IpAddr> = listed.filter_map(|address| address.as_str()?.parse().ok()).collect();
        if !listed.is_empty() {
            return Ok(listed);
        }
        let versions = self.client.get("/api").await?.unwrap_or_default();
        let own = values_at(&versions, "serverAddressByClientCIDRs.serverAddress").into_iter();
        Ok(own.filter_map(|address| Some(address.as_str()?.parse::<SocketAddr>().ok()?.ip())).collect())
    }

    pub(in crate::host) fn review_fences(&self) {
        for cluster in self.directory.tenants() {
            barriers::wake(&cluster.store, &mut |key| self.wake(&cluster, key));
        }
    }

    pub(in crate::host) async fn follow_api_servers(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RECHECK_INTERVAL).await;
            let known = self.isolation.api_servers.0.lock().clone();
            if let Some(known) = known
                && let Ok(found) = self.find_api_servers().await
                && found != known
            {
                *self.isolation.api_servers.0.lock() = Some(found);
                self.review_fences();
            }
        }
    }
}

impl Copy<'_> {
    /// After a start, a fence that was worked out any sooner would shut what is open.
    pub async fn await_surroundings(&self) -> Result<()> {
        let (host, known) = (self.host, &self.host.isolation.api_servers.0);
        for shown in host.shared_services(&self.cluster.name).collect::<Vec<_>>() {
            shown.cache.is_current().await;
        }
        if known.lock().is_none() {
            let found = host.find_api_servers().await?;
            known.lock().get_or_insert(found);
        }
        Ok(())
    }
}
