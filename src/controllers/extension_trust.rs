//! Keeps the CAs in `extension-apiserver-authentication` current while a tenant's keys are rotated.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::{Controller, Next, system_client};
use crate::bootstrap::{EXTENSION_TRUST, extension_authorities};
use crate::cluster::Cluster;
use crate::status::Result;
use crate::store::{Event, Key};
use crate::unstructured;

pub struct ExtensionTrust;

impl Controller for ExtensionTrust {
    const NAME: &'static str = "extension-trust";

    fn changed(&self, _: &Cluster, _: &Event, _: &mut dyn FnMut(Key)) {}

    fn created(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        if cluster.keys.load().next_retirement(Timestamp::now()).is_some() {
            self.opened(cluster, wake);
        }
    }

    fn opened(&self, _: &Cluster, wake: &mut dyn FnMut(Key)) {
        wake(Key::new("configmaps", "kube-system", EXTENSION_TRUST));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let Some(config_map) = cluster.store.get(key) else { return Ok(Next::Never) };
        let (keys, now) = (cluster.keys.load_full(), Timestamp::now());
        let (wanted, found): (_, Value) = (extension_authorities(&keys, now), config_map.view()?);
        if wanted.iter().any(|(name, bundle)| found["data"][name] != *bundle) {
            let publish = |config_map: &mut Value| {
                unstructured::merge(config_map, "data", wanted.clone());
                Ok(())
            };
            system_client(cluster).update(&config_map, "", publish).await?;
        }
        Ok(keys.next_retirement(now).map_or(Next::Never, |at| Next::After(at.duration_since(now).unsigned_abs())))
    }
}
