//! The controller that deletes a tenant's objects from the hosts that it has left.

use std::sync::Arc;

use super::connector::HostConnector;
use crate::cluster::Cluster;
use crate::controllers::{Controller, Next};
use crate::host::PREVIOUS_HOSTS;
use crate::status::Result;
use crate::store::{Event, Key};

pub struct MigrationCleanup(pub Arc<HostConnector>);

impl Controller for MigrationCleanup {
    const NAME: &'static str = "tenant-departures";

    fn changed(&self, _: &Cluster, _: &Event, _: &mut dyn FnMut(Key)) {}

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        cluster.store.list(PREVIOUS_HOSTS, "").iter().for_each(|migration| wake(migration.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        self.0.clear_former_host(cluster, key.name(), false).await.map(|()| Next::Never)
    }
}
