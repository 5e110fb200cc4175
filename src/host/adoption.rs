//! A tenant that is restored in another installation takes its host objects with it. The installation label says which
//! of the two may touch an object, so deleting the tenant that was left behind deletes nothing that has moved.

use std::sync::Arc;

use serde_json::{Value, json};
use uuid::Uuid;

use super::client::MERGE_PATCH;
use super::copies::{Copy, require_held};
use super::kind::{Api, Kind};
use super::record::{Home, Record};
use super::{Host, names};
use crate::api::Cluster;
use crate::status::Result;
use crate::store::{Change, Key, KeyLock};

impl Host {
    pub(super) fn is_anothers(&self, object: &Value) -> bool {
        let label = object["metadata"]["labels"][names::INSTALLATION_LABEL].as_str();
        label.and_then(|label| label.parse::<Uuid>().ok()).is_some_and(|owner| owner != self.installation)
    }

    fn claim_on(&self, object: &Value) -> Value {
        json!({"metadata": {"uid": object["metadata"]["uid"], "labels": {names::INSTALLATION_LABEL: self.installation}}})
    }

    /// Takes over the object of a record that asks for that. Returns false while it waits for the host.
    pub(super) async fn adopt(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<bool> {
        let lock = cluster.store.lock(key).await?;
        if *key == Home::key() {
            return self.adopt_home(cluster, &lock).await.map(|()| true);
        }
        let Some(record) = Record::under(&lock)?.filter(|record| record.adopts) else { return Ok(true) };
        let home = self.home(cluster)?;
        let copy = Copy { host: self, cluster, home: &home, source: &record.source };
        if let Some(found) = copy.find().await?.filter(|found| self.is_anothers(found)) {
            // A pod knows the other gateway's addresses, so it is made again.
            if record.source.kind == Kind::Pod {
                return copy.delete(&found, None).await.map(|()| false);
            }
            copy.patch("", MERGE_PATCH, &self.claim_on(&found), false).await?;
        }
        copy.amend(&lock, &Record { adopts: false, ..record.clone() }).await.map(|()| true)
    }

    async fn adopt_home(&self, cluster: &Cluster, lock: &KeyLock) -> Result<()> {
        let home = lock.current().map(|home| home.record::<Home>()).transpose()?;
        let Some(home) = home.filter(|home| home.adopts) else { return Ok(()) };
        let path = Api::NAMESPACES.path("", &home.namespace);
        if home.own
            && let Some(found) = self.client.get(&path).await?.filter(|found| self.is_anothers(found))
        {
            require_held(cluster)?;
            self.client.patch(&path, MERGE_PATCH, &self.claim_on(&found), false).await?;
        }
        cluster.store.commit(vec![Change::put_record(lock, &Home { adopts: false, ..home })?]).await?;
        Ok(())
    }
}
