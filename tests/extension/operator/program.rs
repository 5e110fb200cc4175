//! An operator as one is written with kube-rs. For each Banner it keeps a ConfigMap, and an entry in a register outside
//! the cluster, which a finalizer guards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::runtime::controller::Action;
use kube::runtime::finalizer::{self, Event, finalizer};
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, CustomResource, Resource, ResourceExt};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const FINALIZER: &str = "operator.test/register";
pub const LEASE: &str = "banner-operator";
/// Longer than any test, which ends a lease by backdating it.
const LEASE_SECONDS: i32 = 3600;
const RETRY: Duration = Duration::from_millis(200);

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "operator.test", version = "v1", kind = "Banner", namespaced, status = "BannerStatus")]
pub struct BannerSpec {
    text: String,
    colour: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BannerStatus {
    observed_generation: i64,
    raised_by: String,
}

/// The text of each Banner, by its name.
pub type Register = Arc<Mutex<BTreeMap<String, String>>>;

pub struct Replica {
    pub name: &'static str,
    pub client: Client,
    pub register: Register,
}

impl Replica {
    /// Reconciles for as long as it leads.
    pub async fn run(self) {
        let replica = Arc::new(self);
        let await_lead = async |wanted| {
            while replica.try_to_lead().await.ok() != Some(wanted) {
                tokio::time::sleep(RETRY).await;
            }
        };
        loop {
            await_lead(true).await;
            let controller = Controller::new(replica.api::<Banner>(), watcher::Config::default())
                .owns(replica.api::<ConfigMap>(), watcher::Config::default())
                .run(reconcile, |_, _, _| Action::requeue(RETRY), replica.clone());
            tokio::select! {
                () = controller.for_each(|_| std::future::ready(())) => {}
                () = await_lead(false) => {}
            }
        }
    }

    fn api<K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), "banners")
    }

    /// Of two that find the lease free, the revision lets one through.
    async fn try_to_lead(&self) -> kube::Result<bool> {
        let (leases, now) = (self.api::<Lease>(), Timestamp::now());
        let mut lease = leases.get_opt(LEASE).await?.unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_deref() != Some(self.name) {
            let lasts = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(0).into());
            if spec.renew_time.as_ref().is_some_and(|renewed| renewed.0 + lasts > now) {
                return Ok(false);
            }
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count + 1));
            (spec.holder_identity, spec.acquire_time) = (Some(self.name.into()), Some(MicroTime(now)));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (Some(MicroTime(now)), Some(LEASE_SECONDS));
        match lease.metadata.name.replace(LEASE.into()) {
            Some(_) => leases.replace(LEASE, &PostParams::default(), &lease).await?,
            None => leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }

    async fn raise(&self, banner: &Banner) -> kube::Result<()> {
        let (name, as_manager) = (banner.name_any(), PatchParams::apply("banner-operator").force());
        self.register.lock().insert(name.clone(), banner.spec.text.clone());
        let map = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "data": banner.spec,
            "metadata": {"name": name, "ownerReferences": [banner.controller_owner_ref(&())]},
        });
        self.api::<ConfigMap>().patch(&name, &as_manager, &Patch::Apply(map)).await?;
        let status = json!({
            "apiVersion": "operator.test/v1", "kind": "Banner", "metadata": {"name": name},
            "status": {"observedGeneration": banner.metadata.generation, "raisedBy": self.name},
        });
        self.api::<Banner>().patch_status(&name, &as_manager, &Patch::Apply(status)).await.map(drop)
    }
}

async fn reconcile(banner: Arc<Banner>, replica: Arc<Replica>) -> Result<Action, finalizer::Error<kube::Error>> {
    let banners = replica.api();
    let handle = |event: Event<Banner>| async move {
        match event {
            Event::Apply(banner) => replica.raise(&banner).await?,
            Event::Cleanup(banner) => drop(replica.register.lock().remove(&banner.name_any())),
        }
        Ok::<_, kube::Error>(Action::await_change())
    };
    finalizer(&banners, FINALIZER, banner, handle).await
}

/// Its webhook, which refuses a blank text and fills in the colour.
pub fn admit(review: &Value) -> Value {
    let review = AdmissionReview::<Banner>::deserialize(review).unwrap();
    let request: AdmissionRequest<Banner> = review.try_into().unwrap();
    let (response, spec) = (AdmissionResponse::from(&request), &request.object.as_ref().unwrap().spec);
    let response = match spec.colour {
        _ if spec.text.is_empty() => response.deny("a banner needs a text"),
        Some(_) => response,
        None => {
            let patch = json!([{"op": "add", "path": "/spec/colour", "value": "white"}]);
            response.with_patch(serde_json::from_value(patch).unwrap()).unwrap()
        }
    };
    json!(response.into_review())
}
