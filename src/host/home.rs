//! The host namespace in which a tenant's copies live, and clearing all of them away.

use std::sync::Arc;

use futures::StreamExt;
use serde_json::{Value, json};

use super::copies::{Removal, require_held};
use super::kind::{Api, Kind};
use super::names::Tenant;
use super::record::{COPIES, Home, Record};
use super::{Host, names, tenant_of};
use crate::api::Cluster;
use crate::kinds::defaults;
use crate::status::{Result, Status};
use crate::store::{Change, Key, Object};

const REMOVALS_AT_ONCE: usize = 16;

impl Host {
    pub(super) fn wanted_home(&self, tenant: Tenant) -> Home {
        let namespace = self.shared_namespace.clone().unwrap_or_else(|| tenant.namespace().to_string());
        Home { host: self.name.clone(), namespace, own: self.shared_namespace.is_none(), adopts: false }
    }

    /// Where the tenant's copies are, or will be.
    pub(super) fn home(&self, cluster: &Cluster) -> Result<String> {
        let wanted = self.wanted_home(tenant_of(cluster)).namespace;
        let pinned = Home::of(&cluster.store)?;
        match pinned.map(|home| home.namespace) {
            Some(pinned) if pinned != wanted && !cluster.store.list(COPIES, "").is_empty() => {
                Err(Status::unavailable(format_args!(
                    "this tenant has objects in the host namespace {pinned}; start Lodger with the --host-namespace that it had then"
                )))
            }
            _ => Ok(wanted),
        }
    }

    /// Records the namespace, before anything is made in it.
    pub(super) async fn pin_home(&self, cluster: &Cluster) -> Result<()> {
        let wanted = self.wanted_home(tenant_of(cluster));
        let pinned = Home::of(&cluster.store)?;
        if pinned.is_none_or(|pinned| pinned.namespace != wanted.namespace) {
            let lock = cluster.store.lock(&Home::key()).await?;
            cluster.store.commit(vec![Change::put_record(&lock, &wanted)?]).await?;
        }
        Ok(())
    }

    /// Makes the tenant's own namespace, once the host has said that it is missing.
    pub(super) async fn make_home(&self, cluster: &Cluster, home: &str) -> Result<()> {
        if self.shared_namespace.is_some() {
            return Err(
                Status::unavailable(format_args!("the host namespace {home} does not exist; create it")).retry_after(5)
            );
        }
        self.pin_home(cluster).await?;
        // Removing the tenant looks for the namespace under this lock.
        let _lock = cluster.store.lock(&Home::key()).await?;
        if cluster.closed.is_cancelled() {
            return Err(Status::unavailable("the tenant is closed"));
        }
        let labels = json!({names::INSTALLATION_LABEL: self.installation, names::TENANT_LABEL: cluster.name, names::TENANT_UID_LABEL: cluster.uid});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home, "labels": labels}});
        require_held(cluster)?;
        match self.client.create(&Api::NAMESPACES.path("", ""), &namespace, false).await {
            Err(error) if error.code() != Some(409) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Has a pod say that something controls it, as `kubectl drain` leaves alone a pod that nothing would replace. The
    /// owner is its own namespace, so the host's garbage collector can delete nothing that would not go anyway. The UID
    /// is read each time, since an outdated one would have the pod collected.
    pub(super) async fn mark_as_controlled(&self, cluster: &Cluster, home: &str, pod: &mut Value) -> Result<()> {
        let mut namespace = self.read_home(home).await?;
        if namespace.is_none() {
            self.make_home(cluster, home).await?;
            namespace = self.read_home(home).await?;
        }
        if let Some(namespace) = namespace {
            let (kind, uid) = (Api::NAMESPACES.kind, &namespace["metadata"]["uid"]);
            let owner = json!({"apiVersion": "v1", "kind": kind, "name": home, "uid": uid, "controller": true});
            defaults::push(pod, "metadata.ownerReferences", owner);
        }
        Ok(())
    }

    async fn read_home(&self, home: &str) -> Result<Option<Value>> {
        self.client.get(&Api::NAMESPACES.path("", home)).await.map_err(|error| match error.code() {
            Some(403) => Status::unavailable("Lodger may not get its namespace on the host").retry_after(5),
            _ => error.into(),
        })
    }

    /// Fails for as long as anything of a deleted tenant is left on the host.
    pub(super) async fn clear(&self, cluster: &Arc<Cluster>) -> Result<()> {
        self.remove_copies(cluster, &self.home(cluster)?, cluster.store.list(COPIES, "")).await?;
        self.dns_service(cluster).remove(cluster).await?;
        let lock = cluster.store.lock(&Home::key()).await?;
        if let Some(home) = lock.current() {
            self.remove_home(cluster, &home.record()?).await?;
        }
        self.directory.forget_tenant(cluster);
        Ok(())
    }

    /// Fails until the copies of these records are gone, and the records with them.
    pub(super) async fn remove_copies(
        &self,
        cluster: &Arc<Cluster>,
        home: &str,
        records: Vec<Arc<Object>>,
    ) -> Result<()> {
        let mut rounds: [Vec<Key>; 3] = Default::default();
        for stored in records {
            let round = match stored.record::<Record>()?.source.kind {
                // An operator may need its Secrets to finalize an object, and may make them again until it has.
                Kind::ConfigMap | Kind::Secret | Kind::MadeSecret => 1,
                // The fence stands until the last pod has gone.
                Kind::Fence | Kind::Quota => 2,
                _ => 0,
            };
            rounds[round].push(stored.key().clone());
        }
        for keys in rounds {
            let removals = futures::stream::iter(keys).map(|key| async move {
                let lock = cluster.store.lock(&key).await?;
                let Some(record) = Record::under(&lock)? else { return Ok(Removal::Done) };
                self.remove_copy(cluster, home, &lock, &record).await
            });
            // Each is tried, whatever becomes of the others.
            let outcomes: Vec<Result<_>> = removals.buffer_unordered(REMOVALS_AT_ONCE).collect().await;
            let outcomes = outcomes.into_iter().collect::<Result<Vec<_>>>()?;
            let left = outcomes.iter().filter(|outcome| **outcome != Removal::Done).count();
            if left > 0 {
                return Err(Status::unavailable(format_args!("waiting for the host to remove {left} of its objects")));
            }
        }
        Ok(())
    }

    /// Fails until a namespace that was made for the tenant is gone.
    pub(super) async fn remove_home(&self, cluster: &Cluster, home: &Home) -> Result<()> {
        let path = Api::NAMESPACES.path("", &home.namespace);
        let live = if home.own { self.client.get(&path).await? } else { None };
        let Some(live) = live.filter(|live| home.adopts || !self.is_anothers(live)) else { return Ok(()) };
        if defaults::get(&live, "metadata.deletionTimestamp").is_none() {
            // Another installation that has the same tenant may have come to use the namespace since it was made.
            if self.find_anothers(cluster.uid, &home.namespace, Api::COPIED.into_iter()).await?.is_some() {
                return Ok(());
            }
            require_held(cluster)?;
            self.client.delete(&path, defaults::text(&live, "metadata.uid"), None).await?;
        }
        Err(Status::unavailable(format_args!("waiting for the host to remove the namespace {}", home.namespace)))
    }
}
