//! Ingresses. One whose class the tenant has made has no copy.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Pending, Strategy, SyncPolicy, validate_addresses};
use crate::controllers::Next;
use crate::host::object::HostObject;
use crate::host::record::{SyncRecord, keys};
use crate::host::settings::Imports;
use crate::host::sync::{Syncer, dependencies};
use crate::host::{ingress_class, mirror};
use crate::store::{Event, Key, KeyLock, Object, Store};

pub struct Ingresses;

impl Strategy for Ingresses {
    fn policy(&self) -> SyncPolicy {
        SyncPolicy { is_withdrawn_if_refused: true, exposes_pods: true, ..SyncPolicy::default() }
    }

    fn has_copy(&self, copy: HostObject, ingress: &Value) -> bool {
        !ingress_class::of(ingress).is_tenants_own(|key| copy.cluster.store.peek(key))
    }

    fn validate_status<'a>(&self, copy: HostObject<'a>, old: &'a Value, new: &'a Value) -> Pending<'a, ()> {
        Box::pin(validate_addresses(copy, old, new))
    }

    fn changed(&self, imports: &Imports, store: &Store, event: &Event, wake: &mut dyn FnMut(Key)) {
        if let Some(old) = &event.old {
            dependencies::of(imports, old).0.iter().for_each(|needed| keys::wake_recorded(store, needed, wake));
        }
    }

    /// An Ingress that stays in the tenant loses the host's addresses, and its Secrets their copies.
    fn remove<'a>(
        &self,
        sync: &'a Syncer,
        copy: HostObject<'a>,
        lock: KeyLock,
        record: &'a SyncRecord,
        ingress: Option<Arc<Object>>,
    ) -> Pending<'a, Next> {
        Box::pin(async move {
            let next = copy.remove(&lock, record).await?.next();
            drop(lock);
            if let Some(ingress) = ingress {
                for needed in &dependencies::of(&copy.objects.config.settings.imports, &ingress).0 {
                    sync.queues.reconciler.wake(copy.cluster, needed.record_key());
                }
                mirror::reported(copy.messages(), &ingress, &json!({"status": {"loadBalancer": {}}}), false).await?;
            }
            Ok(next)
        })
    }
}
