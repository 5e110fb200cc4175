//! Services, hand-written EndpointSlices and NetworkPolicies.

use serde_json::Value;

use super::{Pending, Recorded, Strategy, SyncPolicy, bring_up_to_date, finish_reconcile, validate_addresses};
use crate::controllers::Next;
use crate::host::kind::Api;
use crate::host::object::HostObject;
use crate::host::rehoming;
use crate::host::sync::Syncer;
use crate::store::KeyLock;

pub struct Services;

impl Strategy for Services {
    fn policy(&self) -> SyncPolicy {
        SyncPolicy { exposes_pods: true, ..SyncPolicy::default() }
    }

    fn validate_status<'a>(&self, copy: HostObject<'a>, old: &'a Value, new: &'a Value) -> Pending<'a, ()> {
        Box::pin(validate_addresses(copy, old, new))
    }

    fn reconcile<'a>(
        &self,
        sync: &'a Syncer,
        copy: HostObject<'a>,
        lock: KeyLock,
        recorded: Recorded<'a>,
    ) -> Pending<'a, Next> {
        Box::pin(async move {
            let mut live = bring_up_to_date(sync, copy, &lock, recorded.value).await;
            if recorded.record.pending_create && live.as_ref().is_err_and(|refusal| refusal.code == 422) {
                // The addresses that it had have been given to others.
                let mut service = recorded.value.clone();
                rehoming::unplace_service(&mut service);
                live = bring_up_to_date(sync, copy, &lock, &service).await;
            }
            finish_reconcile(copy, lock, recorded, live).await
        })
    }
}

pub struct EndpointSlices;

impl Strategy for EndpointSlices {
    /// An endpoint's pod has gone, and its address may be given to someone else's.
    fn translation_refused<'a>(&self, copy: HostObject<'a>) -> Pending<'a, ()> {
        Box::pin(async move {
            if copy.objects.informers.is_current(Api::PODS).await
                && let Some(live) = copy.live().await?
            {
                copy.delete(&live, None).await?;
            }
            Ok(())
        })
    }
}

pub struct NetworkPolicies;

impl Strategy for NetworkPolicies {
    fn policy(&self) -> SyncPolicy {
        SyncPolicy { is_withdrawn_if_refused: true, ..SyncPolicy::default() }
    }

    fn before_translation<'a>(&self, sync: &'a Syncer, copy: HostObject<'a>) -> Pending<'a, ()> {
        Box::pin(sync.peers.await_known(&copy.cluster.name))
    }
}
