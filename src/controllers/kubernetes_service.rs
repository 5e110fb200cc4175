//! Recreates the Service `default/kubernetes` and its endpoints when they are deleted, as kube-apiserver does.

use std::sync::Arc;

use serde_json::Value;

use super::{Controller, Next};
use crate::api::{Client, Origin};
use crate::cluster::Cluster;
use crate::status::Result;
use crate::store::{Event, Key};
use crate::unstructured;

const RESOURCES: [&str; 3] = ["services", "endpoints", "endpointslices.discovery.k8s.io"];

pub struct KubernetesService;

impl Controller for KubernetesService {
    const NAME: &'static str = "kubernetes-service";

    fn changed(&self, _: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        if event.new.is_none() && event.key.path() == "default/kubernetes" && RESOURCES.contains(&event.key.resource())
        {
            wake(event.key.clone());
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        let keys = RESOURCES.map(|resource| Key::new(resource, "default", "kubernetes"));
        keys.into_iter().filter(|key| cluster.store.peek(key).is_none()).for_each(wake);
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        if let (None, Some(default)) = (cluster.store.peek(key), cluster.store.default_object(key)) {
            let mut object: Value = default.view()?;
            unstructured::remove_all(&mut object, "metadata", &["uid", "creationTimestamp", "resourceVersion"]);
            // The Service's address has to be allocated again. Validation would refuse an endpoint on loopback.
            let origin = if key.resource() == "services" { Origin::Tenant } else { Origin::Host };
            Client::new(cluster, "kube-apiserver", origin).create(key.resource(), object).await?;
        }
        Ok(Next::Never)
    }
}
