//! Objects that a tenant has because the host does: nodes, volumes, classes, and what the operator shares.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::stand_ins;
use crate::admission::quota::{FROM_HOST_LABEL, QUOTAS, tenant_quota_key};
use crate::api::{Cluster, DeleteOptions};
use crate::controllers::{Controller, Next};
use crate::host::Host;
use crate::host::cache::{Cache, Scope, Sighting};
use crate::host::isolation::quota;
use crate::host::kind::Api;
use crate::host::settings::{Class, HostSettings, NodeView, Share, SharedKind};
use crate::host::storage::volume::Volumes;
use crate::kinds::defaults;
use crate::status::{Optional, Result, Status};
use crate::store::{Event, Key, Object};

const GATEWAY_SERVICES: [(&str, &str); 2] = [("default", "kubernetes"), ("kube-system", "kube-dns")];
const REFLECTED: [Api; 10] = [
    Api::NODES,
    Api::VOLUMES,
    Api::INGRESS_CLASSES,
    Api::PRIORITY_CLASSES,
    Api::RUNTIME_CLASSES,
    Api::SERVICE_RANGES,
    Api::STORAGE_CLASSES,
    Api::CONFIG_MAPS,
    Api::SECRETS,
    Api::SERVICES,
];

/// Host objects that the operator has chosen to show.
pub struct Shown {
    pub cache: Arc<Cache>,
    /// Absent for cluster-scoped objects, which all tenants see under their own names.
    share: Option<Share>,
}

impl Shown {
    pub fn scopes(settings: &HostSettings) -> Vec<(Scope, Option<Share>)> {
        let everywhere = |api, selectors| (Scope { api, namespace: String::new(), selectors }, None);
        let nodes = (settings.nodes != NodeView::StandIns)
            .then(|| everywhere(Api::NODES, vec![("labelSelector", settings.node_selector.clone())]));
        let classes = settings.classes.iter().map(|class| match class {
            Class::Ingress => everywhere(Api::INGRESS_CLASSES, Vec::new()),
            // Its highest classes would let a tenant push the host's own pods aside.
            Class::Priority => everywhere(
                Api::PRIORITY_CLASSES,
                vec![(
                    "fieldSelector",
                    "metadata.name!=system-node-critical,metadata.name!=system-cluster-critical".to_owned(),
                )],
            ),
            Class::Runtime => everywhere(Api::RUNTIME_CLASSES, Vec::new()),
            Class::ServiceRange => everywhere(Api::SERVICE_RANGES, Vec::new()),
            Class::Storage => everywhere(Api::STORAGE_CLASSES, Vec::new()),
        });
        let shares = settings.shares.iter().map(|share| {
            let api = match share.kind {
                SharedKind::ConfigMap => Api::CONFIG_MAPS,
                SharedKind::Secret => Api::SECRETS,
                SharedKind::Service => Api::SERVICES,
            };
            let selectors = vec![("fieldSelector", format!("metadata.name={}", share.from.name))];
            (Scope { api, namespace: share.from.namespace.clone(), selectors }, Some(share.clone()))
        });
        nodes.into_iter().chain(classes).chain(shares).collect()
    }

    pub fn all(settings: &HostSettings, sightings: &mpsc::UnboundedSender<Sighting>) -> Vec<Self> {
        Self::scopes(settings)
            .into_iter()
            .map(|(scope, share)| Self { cache: Cache::new(scope, sightings.clone()), share })
            .collect()
    }

    pub fn is_for(&self, cluster: &Cluster) -> bool {
        self.is_for_name(&cluster.name)
    }

    pub fn is_for_name(&self, tenant: &str) -> bool {
        self.share
            .as_ref()
            .is_none_or(|share| share.tenants.is_empty() || share.tenants.iter().any(|own| own == tenant))
    }

    /// Where a host object of this name shows in a tenant.
    pub fn key_of(&self, name: &str) -> Key {
        let resource = self.cache.scope.api.storage;
        self.share.as_ref().map_or_else(
            || Key::new(resource, "", name),
            |share| Key::new(resource, &share.to.namespace, &share.to.name),
        )
    }

    fn covers(&self, cluster: &Cluster, key: &Key) -> bool {
        self.cache.scope.api.storage == key.resource() && self.is_for(cluster) && self.key_of(key.name()) == *key
    }

    async fn object(&self, key: &Key) -> Result<Option<Value>> {
        if !self.cache.is_current().await {
            return Err(Status::unavailable(format_args!(
                "the host's {} cannot be read",
                self.cache.scope.api.plural()
            )));
        }
        let name = self.share.as_ref().map_or(key.name(), |share| &share.from.name);
        Ok(self.cache.get(&self.cache.scope.namespace, name).map(|object| presentable(self.cache.scope.api, object)))
    }
}

/// A host object without what is private to the host, or changes with every heartbeat.
fn presentable(api: Api, mut object: Value) -> Value {
    let mut metadata = json!({});
    defaults::copy(&mut metadata, "labels", &object["metadata"]);
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let says_default = annotations.filter(|(key, _)| is_shown_annotation(key));
    defaults::merge(&mut metadata, "annotations", says_default.map(|(key, value)| (key.clone(), value.clone())));
    defaults::put(&mut object, "metadata", metadata);
    let private: &[&str] = match api {
        Api::NODES => &["status.images", "status.volumesInUse", "status.volumesAttached"],
        Api::SERVICES => &["spec.selector"],
        Api::STORAGE_CLASSES => &["parameters"],
        _ => &[],
    };
    private.iter().for_each(|field| drop(defaults::remove(&mut object, field)));
    defaults::walk(&mut object, "status.conditions", &mut |condition| {
        drop(defaults::remove(condition, "lastHeartbeatTime"))
    });
    if api == Api::SECRETS && object["type"] == "kubernetes.io/service-account-token" {
        defaults::put(&mut object, "type", "Opaque");
    }
    object
}

/// Any other annotation of a shown object is the tenant's.
pub fn is_shown_annotation(key: &str) -> bool {
    key.ends_with("kubernetes.io/is-default-class")
}

/// Whether a tenant may have objects of this resource because the host does.
pub fn is_reflected(resource: &str) -> bool {
    resource == QUOTAS || REFLECTED.iter().any(|api| api.storage == resource)
}

pub fn dns_service_key() -> Key {
    let (namespace, name) = GATEWAY_SERVICES[1];
    Key::new(Api::SERVICES.storage, namespace, name)
}

fn is_gateways(key: &Key) -> bool {
    key.resource() == Api::SERVICES.storage && GATEWAY_SERVICES.contains(&(key.namespace(), key.name()))
}

/// Whether an object stands for something that the host has already, so that writes to it stay in the tenant.
pub fn is_reflection(host: &Host, cluster: &Cluster, key: &Key) -> bool {
    let is_shared_service =
        key.resource() == Api::SERVICES.storage && host.shown.iter().any(|shown| shown.covers(cluster, key));
    is_built_in(key) || is_shared_service
}

/// Whether it is one of the default objects that lead to the gateway.
pub fn is_built_in(key: &Key) -> bool {
    let is_api_endpoint =
        matches!(key.resource(), "endpoints" | "endpointslices.discovery.k8s.io") && key.path() == "default/kubernetes";
    is_gateways(key) || is_api_endpoint
}

pub fn is_marked(object: &Object) -> bool {
    object.meta().labels.get(FROM_HOST_LABEL).is_some()
}

/// Its keys are those of the tenant's objects.
pub struct Reflections(pub Arc<Host>);

impl Reflections {
    fn wake_shown(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        for shown in self.0.shown.iter().filter(|shown| shown.is_for(cluster)) {
            shown.cache.places().iter().for_each(|(_, name)| wake(shown.key_of(name)));
        }
    }

    /// The gateway's Services can get their addresses after the default objects were made.
    fn stale_address(&self, cluster: &Cluster, key: &Key) -> Option<(Arc<Object>, std::net::IpAddr)> {
        let addresses = self.0.addresses.borrow().clone().ok()?;
        let own = || self.0.dns_service(cluster).address().unwrap_or(addresses.dns);
        let address = if *key == dns_service_key() { own() } else { addresses.api };
        let shown = cluster.store.peek(key)?.memo(|service| {
            ClusterIp(
                service
                    .view::<Value>()
                    .ok()
                    .and_then(|service| defaults::text(&service, "spec.clusterIP").parse().ok()),
            )
        });
        (shown.0 != Some(address)).then(|| cluster.store.get(key)).flatten().map(|service| (service, address))
    }

    async fn wanted(&self, cluster: &Cluster, key: &Key) -> Result<Option<Value>> {
        if let Some(shown) = self.0.shown.iter().find(|shown| shown.covers(cluster, key))
            && let Some(object) = shown.object(key).await?
        {
            let has_place = key.namespace().is_empty()
                || cluster
                    .store
                    .peek(&Key::new("namespaces", "", key.namespace()))
                    .is_some_and(|namespace| !namespace.meta().is_deleting());
            return Ok(has_place.then_some(object));
        }
        Ok((key.resource() == Api::NODES.storage).then(|| stand_ins::node(&cluster.store, key.name())).flatten())
    }
}

struct ClusterIp(Option<std::net::IpAddr>);

impl Controller for Reflections {
    const NAME: &'static str = "host-reflections";

    fn changed(&self, cluster: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        match event.key.resource() {
            "pods" | "persistentvolumeclaims" => stand_ins::changed(event, wake),
            "namespaces" if event.old.is_none() => self.wake_shown(cluster, wake),
            QUOTAS if event.new.is_none() => wake(tenant_quota_key()),
            QUOTAS => {}
            _ if event.old.as_deref().is_some_and(is_marked) => wake(event.key.clone()),
            _ => {}
        }
    }

    fn created(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        self.wake_shown(cluster, wake);
        wake(tenant_quota_key());
        let services = GATEWAY_SERVICES.map(|(namespace, name)| Key::new(Api::SERVICES.storage, namespace, name));
        services.into_iter().filter(|key| self.stale_address(cluster, key).is_some()).for_each(wake);
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        self.created(cluster, wake);
        stand_ins::opened(&cluster.store, wake);
        let all = REFLECTED.into_iter().flat_map(|api| cluster.store.peek_all(api.storage, ""));
        all.filter(|object| is_marked(object)).for_each(|object| wake(object.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let (host, client) = (&*self.0, super::client(cluster));
        if key.resource() == QUOTAS {
            return quota::report::publish(host, cluster).await;
        }
        if key.resource() == Api::VOLUMES.storage {
            host.wake_reflection(cluster, tenant_quota_key());
            return Box::pin(Volumes { host, cluster, home: &host.home(cluster)? }.mirror(key)).await;
        }
        if is_gateways(key) {
            if let Some((service, address)) = self.stale_address(cluster, key) {
                let readdress = |service: &mut Value| {
                    defaults::put(service, "spec.clusterIP", json!(address));
                    defaults::put(service, "spec.clusterIPs", json!([address]));
                    Ok(())
                };
                client.update(&service, "", readdress).await.optional()?;
            }
            return Ok(Next::Never);
        }
        match (self.wanted(cluster, key).await?, cluster.store.get(key)) {
            (Some(mut wanted), None) => {
                defaults::put(&mut wanted, "metadata.name", key.name());
                defaults::put(&mut wanted, "metadata.namespace", key.namespace());
                defaults::merge(&mut wanted, "metadata.labels", [(FROM_HOST_LABEL.to_owned(), json!("true"))]);
                client.create(key.resource(), wanted).await?;
            }
            (Some(wanted), Some(own)) if is_marked(&own) => {
                let follow = |own: &mut Value| {
                    adopt(own, &wanted);
                    Ok(())
                };
                client.update(&own, "", follow).await.optional()?;
            }
            (None, Some(own)) if is_marked(&own) => {
                client.delete(key, &DeleteOptions::only(&own)).await.optional()?;
            }
            // The tenant's own object keeps its name.
            _ => {}
        }
        Ok(Next::Never)
    }
}

/// Takes the host's content, labels and marks of a default class, and keeps the rest of the tenant's `metadata`.
fn adopt(own: &mut Value, wanted: &Value) {
    let is_content = |field: &String| !["apiVersion", "kind", "metadata"].contains(&field.as_str());
    let content: Map<_, _> = wanted
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(field, _)| is_content(field))
        .map(|(field, value)| (field.clone(), value.clone()))
        .collect();
    if let Some(own) = own.as_object_mut() {
        own.retain(|field, _| !is_content(field));
        own.extend(content);
    }
    defaults::copy(own, "metadata.labels", wanted);
    if let Some(Value::Object(annotations)) = defaults::get_mut(own, "metadata.annotations") {
        annotations.retain(|key, _| !is_shown_annotation(key));
    }
    defaults::merge(
        own,
        "metadata.annotations",
        wanted["metadata"]["annotations"].as_object().cloned().unwrap_or_default(),
    );
    defaults::merge(own, "metadata.labels", [(FROM_HOST_LABEL.to_owned(), json!("true"))]);
}
