//! ConfigMaps and Secrets, which are on the host only while something there names them.

use serde_json::Value;

use super::{Pending, RemovalOrder, Strategy, SyncPolicy};
use crate::controllers::Next;
use crate::host::object::HostObject;
use crate::host::sync::dependencies;
use crate::store::KeyLock;

pub struct OnDemand;

impl Strategy for OnDemand {
    fn policy(&self) -> SyncPolicy {
        SyncPolicy { removal: RemovalOrder::AfterUsers, ..SyncPolicy::default() }
    }

    fn is_needed(&self, copy: HostObject, _: Option<&Value>, is_in_use: bool) -> bool {
        let (imports, store) = (&copy.objects.config.settings.imports, &copy.cluster.store);
        is_in_use
            || dependencies::has_users(imports, store, copy.source)
            || dependencies::is_used_by_import(imports, store, copy.source)
    }

    /// Its users wait for it to come, or to come back.
    fn reconcile_without_object<'a>(&self, copy: HostObject<'a>, lock: KeyLock) -> Pending<'a, Next> {
        Box::pin(async move {
            if let Some(live) = copy.live().await? {
                copy.delete(&live, None).await?;
            }
            drop(lock);
            Ok(Next::Never)
        })
    }
}
