//! Ensures that every namespace has the `default` service account and the CA bundle that pods mount.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Controller, Next, system_client};
use crate::bootstrap::{ROOT_CA, is_current_bundle, root_ca};
use crate::cluster::Cluster;
use crate::status::Result;
use crate::store::{Event, Key, Object};
use crate::unstructured;

const NAMESPACES: &str = "namespaces";
const ACCOUNTS: &str = "serviceaccounts";
const CONFIG_MAPS: &str = "configmaps";

pub struct NamespaceDefaults;

impl Controller for NamespaceDefaults {
    const NAME: &'static str = "namespace-defaults";

    fn changed(&self, _: &Cluster, event: &Event, wake: &mut dyn FnMut(Key)) {
        let key = &event.key;
        match key.resource() {
            NAMESPACES if event.old.is_none() => wake(key.clone()),
            ACCOUNTS if event.new.is_none() && key.name() == "default" => {
                wake(Key::new(NAMESPACES, "", key.namespace()));
            }
            CONFIG_MAPS if key.name() == ROOT_CA => wake(Key::new(NAMESPACES, "", key.namespace())),
            _ => {}
        }
    }

    /// The default objects have the CA bundle that the server started with, which may be outdated by now.
    fn created(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        let published = cluster.store.peek(&Key::new(CONFIG_MAPS, "default", ROOT_CA));
        if published.is_some_and(|published| !is_current(cluster, &published)) {
            self.opened(cluster, wake);
        }
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        cluster.store.peek_all(NAMESPACES, "").iter().for_each(|namespace| wake(namespace.key().clone()));
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        if cluster.store.peek(key).is_some_and(|namespace| !namespace.meta().is_deleting()) {
            tokio::try_join!(keep_account(cluster, key.name()), keep_bundle(cluster, key.name()))?;
        }
        Ok(Next::Never)
    }
}

async fn keep_account(cluster: &Arc<Cluster>, namespace: &str) -> Result<()> {
    let missing = cluster.store.peek(&Key::new(ACCOUNTS, namespace, "default")).is_none();
    if missing && cluster.catalog().stored(ACCOUNTS).is_some() {
        let account = json!({"metadata": {"name": "default", "namespace": namespace}});
        system_client(cluster).create(ACCOUNTS, account).await?;
    }
    Ok(())
}

async fn keep_bundle(cluster: &Arc<Cluster>, namespace: &str) -> Result<()> {
    let (client, wanted) = (system_client(cluster), root_ca(&cluster.installation, namespace));
    match cluster.store.get(&Key::new(CONFIG_MAPS, namespace, ROOT_CA)) {
        None if cluster.catalog().stored(CONFIG_MAPS).is_none() => {}
        None => drop(client.create(CONFIG_MAPS, wanted).await?),
        Some(found) if is_current(cluster, &found) => {}
        Some(found) => {
            let restore = |config_map: &mut Value| {
                unstructured::copy(config_map, "data", &wanted);
                Ok(())
            };
            client.update(&found, "", restore).await?;
        }
    }
    Ok(())
}

fn is_current(cluster: &Cluster, config_map: &Object) -> bool {
    let config_map: Value = config_map.view().unwrap_or_default();
    config_map["data"]["ca.crt"].as_str().is_some_and(|found| is_current_bundle(cluster, found))
}
