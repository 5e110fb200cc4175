//! Keeps in every namespace the `default` service account and the CA bundle that pods mount.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Controller, Next, system_client};
use crate::api::Cluster;
use crate::api::base::{ROOT_CA, root_ca};
use crate::kinds::defaults;
use crate::status::Result;
use crate::store::{Event, Key};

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
        Some(found) if holds(&found.view()?, &cluster.installation.ca_bundle) => {}
        Some(found) => {
            let restore = |config_map: &mut Value| {
                defaults::copy(config_map, "data", &wanted);
                Ok(())
            };
            client.update(&found, "", restore).await?;
        }
    }
    Ok(())
}

/// A bundle with more in it stays: a stock controller manager publishes its own, and the two must not take turns.
fn holds(config_map: &Value, bundle: &str) -> bool {
    config_map.pointer("/data/ca.crt").and_then(Value::as_str).is_some_and(|found| found.contains(bundle.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_is_restored_only_when_it_lacks_the_ca() {
        for (data, kept) in [
            (json!({"ca.crt": "OURS\n"}), true),
            (json!({"ca.crt": "THEIRS\nOURS"}), true),
            (json!({"ca.crt": "THEIRS\n"}), false),
            (json!({"other": "OURS\n"}), false),
            (Value::Null, false),
        ] {
            assert_eq!(holds(&json!({"data": data}), "OURS\n"), kept, "{data}");
        }
    }
}
