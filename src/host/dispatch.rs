//! Turns changes on the host into work for the controllers that serve it, and keeps track of which tenants it has.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::OptionFuture;
use tokio::sync::{mpsc, watch};

use super::directory::Directory;
use super::dns::NameServer;
use super::dns::service::DnsServices;
use super::import_discovery::Discovered;
use super::imports::Importer;
use super::informer::InformerEvent;
use super::kind::Api;
use super::mirror::events::{EventMirror, subject_of};
use super::mirror::from_host::FromHostSync;
use super::object::HostObjects;
use super::pod_addresses::PodAddresses;
use super::record::keys;
use super::storage::HostVolumes;
use super::sync::reconciler::Reconciler;
use crate::bootstrap::ServiceAddresses;
use crate::cluster::{Cluster, EventHandler};
use crate::controllers::Runner;
use crate::status::Result;
use crate::store::{Event, Key};

pub struct Dispatcher {
    pub objects: Arc<HostObjects>,
    pub dns: Arc<DnsServices>,
    pub pods: Arc<PodAddresses>,
    pub volumes: Arc<HostVolumes>,
    pub reconciler: Arc<Runner<Reconciler>>,
    pub from_host: Arc<Runner<FromHostSync>>,
    pub events: Arc<Runner<EventMirror>>,
    pub importer: Arc<Runner<Importer>>,
}

/// What a [`Dispatcher`] listens to.
pub struct Subscriptions {
    pub objects: mpsc::UnboundedReceiver<InformerEvent>,
    pub gateway_addresses: watch::Receiver<Result<ServiceAddresses, String>>,
    pub imports: watch::Receiver<Discovered>,
    pub api_servers: watch::Receiver<Option<BTreeSet<IpAddr>>>,
}

impl Dispatcher {
    pub async fn run(self, mut changes: Subscriptions) {
        let mut replicas = self.objects.config.replicas.as_ref().map(|replicas| replicas.all());
        let tenants = || self.objects.directory.tenants().into_iter();
        loop {
            tokio::select! {
                Some(event) = changes.objects.recv() => self.object_changed(event),
                Ok(()) = changes.gateway_addresses.changed() => tenants().for_each(|own| self.from_host.opened(&own)),
                Ok(()) = changes.imports.changed() => {
                    tenants().filter(|own| !own.settings.load().imports.is_empty()).for_each(|own| self.importer.opened(&own));
                }
                Ok(()) = changes.api_servers.changed() => tenants().for_each(|own| self.wake_policies(&own)),
                Some(Ok(())) = OptionFuture::from(replicas.as_mut().map(watch::Receiver::changed)) => {
                    tenants().for_each(|own| self.wake_policies(&own));
                }
                else => return,
            }
        }
    }

    fn wake_policies(&self, cluster: &Arc<Cluster>) {
        keys::wake_policies(&cluster.store, &mut |key| self.reconciler.wake(cluster, key));
    }

    fn object_changed(&self, InformerEvent { informer, key: (namespace, name) }: InformerEvent) {
        let (HostObjects { config, informers, directory, .. }, api) = (&*self.objects, informer.scope.api);
        if let Some(synced) = informers.synced.iter().find(|synced| Arc::ptr_eq(&synced.informer, &informer)) {
            for cluster in directory.tenants().iter().filter(|cluster| synced.is_for(cluster)) {
                self.from_host.wake(cluster, synced.key_of(&name));
                if api == Api::SERVICES {
                    self.wake_policies(cluster);
                }
            }
            return;
        }
        match api {
            Api::EVENTS => {
                let subject = informer.get(&namespace, &name).and_then(|event| subject_of(config, directory, &event));
                subject
                    .iter()
                    .for_each(|(cluster, _)| self.events.wake(cluster, Key::new(api.storage, &namespace, &name)));
            }
            Api::VOLUMES => {
                let retained_in = self.volumes.note(&name, informer.get("", &name).as_ref());
                let tenant = self.volumes.tenant_with_volume(&name).or_else(|| directory.tenant_in(&retained_in?));
                tenant.iter().for_each(|cluster| self.from_host.wake(cluster, Key::new(api.storage, "", &name)));
            }
            Api::PODS => {
                let tenants = self.pods.note(&name, informer.get(&namespace, &name).as_ref());
                for cluster in tenants.into_iter().filter_map(|tenant| directory.tenant(tenant)) {
                    keys::wake_slices(&cluster.store, &mut |key| self.reconciler.wake(&cluster, key));
                }
            }
            Api::SERVICES | Api::SLICES => self.dns.changed_on_host(&name),
            _ => {}
        }
        if let Some((cluster, source)) = directory.owner(api, &name) {
            self.reconciler.wake(&cluster, source.record_key());
        }
    }
}

/// Adds tenants to the host's indexes as they are loaded, and removes them as they leave.
pub struct TenantTracker {
    pub directory: Arc<Directory>,
    pub name_server: Arc<NameServer>,
    pub volumes: Arc<HostVolumes>,
}

impl EventHandler for TenantTracker {
    fn created(&self, cluster: &Arc<Cluster>) {
        self.directory.add_tenant(cluster);
    }

    fn opened(&self, cluster: &Arc<Cluster>) {
        self.directory.load(cluster);
    }

    fn left(&self, cluster: &Arc<Cluster>) {
        self.name_server.forget(cluster.uid);
        self.volumes.forget(cluster);
        self.directory.unload(cluster);
    }

    fn changed(&self, _: &Arc<Cluster>, _: &Arc<Event>) {}
}
