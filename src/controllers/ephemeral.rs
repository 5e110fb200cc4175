//! Creates a PersistentVolumeClaim for each generic ephemeral volume of a pod. The pod owns it, so both are deleted
//! together.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::Next;
use super::workload::pod::POD;
use super::workload::{CLAIMS, OwnerKind, SyncContext, Unread, View, Wake, Workload, template};
use crate::cluster::Cluster;
use crate::status::{Result, Status};
use crate::store::{Event, Object};
use crate::unstructured::put;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
struct Volume {
    name: String,
    ephemeral: Option<Ephemeral>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ephemeral {
    volume_claim_template: Value,
}

pub struct EphemeralVolumes;

impl Workload for EphemeralVolumes {
    const COMPONENT: &'static str = "ephemeral_volume";
    const KIND: OwnerKind = POD;

    /// Searching the raw JSON avoids parsing nearly all pods.
    fn concerns(pod: &Object) -> bool {
        static FIELD: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r#""volumeClaimTemplate":"#).ok());
        FIELD.as_ref().is_none_or(|field| field.is_match(pod.json()))
    }

    fn related(_: &Cluster, event: &Event, wake: Wake) {
        if event.key.resource() == CLAIMS && event.new.is_none() {
            POD.wake_controller(event, wake);
        }
    }

    async fn sync(&self, work: &SyncContext) -> Result<Next> {
        if work.is_deleting() {
            return Ok(Next::Never);
        }
        for Volume { name, ephemeral } in work.object.view::<View<Spec, Unread>>()?.spec.volumes {
            let Some(ephemeral) = ephemeral else { continue };
            if let Err(refusal) = provide(work, &name, &ephemeral.volume_claim_template).await {
                work.events()
                    .warning(&work.object, "FailedBinding", format!("ephemeral volume {name}: {refusal}"))
                    .await;
                return Err(refusal);
            }
        }
        Ok(Next::Never)
    }
}

async fn provide(work: &SyncContext, volume: &str, template: &Value) -> Result<()> {
    let name = format!("{}-{volume}", work.name());
    match work.get(CLAIMS, &name) {
        Some(claim) if work.controls(&claim) => Ok(()),
        Some(claim) => {
            let (claim, pod) = (claim.key().path(), work.object.key().path());
            Err(Status::bad_request(format_args!("PVC {claim} was not created for pod {pod} (pod is not owner)")))
        }
        None => {
            let mut claim = template::instance(template);
            put(&mut claim, "metadata.name", name);
            work.create_member(CLAIMS, claim).await.map(drop)
        }
    }
}
