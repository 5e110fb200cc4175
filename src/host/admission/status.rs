//! What a tenant may write into the status of an object that has a copy on the host.

use k8s_openapi::api::core::v1::{PersistentVolumeClaimStatus, PodCondition, PodStatus};
use serde::Deserialize;
use serde_json::{Value, json};

use super::forbidden;
use crate::host::copies::{Copy, is_deleting};
use crate::host::kind::Kind;
use crate::host::mirror::{HOST_CLAIM_CONDITIONS, HOST_CONDITIONS};
use crate::host::record::Source;
use crate::host::translate::{difference, values_at};
use crate::kinds::claim::Claim;
use crate::kinds::defaults;
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::pod::{Pod, has_ended, is_final};
use crate::status::Result;

/// A tenant can set these to False. As in any cluster, that lasts until the kubelet next finds the pod ready.
const READINESS: [&str; 2] = ["Ready", "ContainersReady"];

/// For any kind but pods.
pub async fn check(copy: Copy<'_>, old: &Value, new: &Value) -> Result<()> {
    let is_changed = |field| defaults::get(old, field) != defaults::get(new, field);
    let why = match copy.source.kind {
        Kind::Imported(_) if is_changed("status") => {
            "its status is written by an operator on the shared host; change its spec"
        }
        Kind::Claim if hosts_part_of_claim(old)? != hosts_part_of_claim(new)? => {
            "its status comes from the shared host; only conditions of your own types can be written"
        }
        Kind::Service | Kind::Ingress if is_changed("status.loadBalancer") => {
            let (live, field) = (copy.live().await?.unwrap_or_default(), "status.loadBalancer.ingress");
            if values_at(&live, field).is_empty() || values_at(&live, field) == values_at(new, field) {
                return Ok(());
            }
            "a controller on the shared host has given it its addresses; for a controller of your own, give an Ingress an \
             IngressClass that you have made, and a Service a loadBalancerClass"
        }
        _ => return Ok(()),
    };
    Err(forbidden(&copy.source.key(), why))
}

fn hosts_part_of_claim(claim: &Value) -> Result<PersistentVolumeClaimStatus> {
    let mut status = Claim::deserialize(claim)?.status;
    status.conditions.get_or_insert_default().retain(|own| HOST_CLAIM_CONDITIONS.contains(&own.type_.as_str()));
    Ok(status)
}

/// A pod that has ended and left the host does not run again.
pub fn check_pod_off_host(source: &Source, old: &Value, new: &Value) -> Result<()> {
    match has_ended(old) && !has_ended(new) {
        true => Err(forbidden(&source.key(), "it has ended, and cannot leave its phase; create another pod")),
        false => Ok(()),
    }
}

/// Sends down the parts of a pod's status that a kubelet leaves to others, and refuses a change to any other. Conditions of
/// the tenant's own types stay in the tenant, and the reconciler stops a pod that has been given a final phase.
pub async fn send_pod(copy: Copy<'_>, old: &Value, new: &Value, live: Option<&Value>, dry_run: bool) -> Result<()> {
    let Some(live) = live.filter(|live| !has_ended(old) || !(has_ended(live) || is_deleting(live))) else {
        check_pod_off_host(copy.source, old, new)?;
        return pod_patch(copy.source, old, new, old).map(drop);
    };
    let mut patch = pod_patch(copy.source, old, new, live)?;
    if patch != json!({}) && !has_ended(new) {
        defaults::copy(&mut patch, "metadata.uid", live);
        copy.patch_pod("status", &patch, live, dry_run).await?;
    }
    Ok(())
}

fn pod_patch(source: &Source, old: &Value, new: &Value, live: &Value) -> Result<Value> {
    let (old, new) = (Pod::deserialize(old)?.status, Pod::deserialize(new)?.status);
    let hosts_part = |status: &PodStatus| {
        let mut conditions: Vec<_> = status.conditions.items().to_vec();
        conditions
            .retain(|own| HOST_CONDITIONS.contains(&own.type_.as_str()) && !READINESS.contains(&own.type_.as_str()));
        conditions.sort_by(|one, other| one.type_.cmp(&other.type_));
        let conditions = conditions.into_iter().map(|PodCondition { type_, status, .. }| PodCondition {
            type_,
            status,
            ..Default::default()
        });
        json!(PodStatus {
            conditions: Some(conditions.collect()),
            phase: None,
            message: None,
            reason: None,
            ..status.clone()
        })
    };
    let changed = difference(&hosts_part(&old), &hosts_part(&new)).unwrap_or_default();
    let mut refused: Vec<_> = changed.as_object().into_iter().flatten().map(|(field, _)| field.as_str()).collect();
    let may_change_phase =
        !has_ended(live) && (is_final(new.phase.text()) || new.phase.text() == defaults::text(live, "status.phase"));
    refused.extend((new.phase != old.phase && !may_change_phase).then_some("phase"));
    let mut patch = json!({});
    for condition_type in READINESS {
        let [before, after] =
            [&old, &new].map(|status| status.conditions.items().iter().find(|own| own.type_ == condition_type));
        match after {
            _ if before.map(|own| &own.status) == after.map(|own| &own.status) => {}
            Some(after) if after.status == "False" => {
                defaults::push(
                    &mut patch,
                    "status.conditions",
                    json!(PodCondition { observed_generation: None, ..after.clone() }),
                );
            }
            _ => refused.push("conditions"),
        }
    }
    for (field, before, after) in [("message", &old.message, &new.message), ("reason", &old.reason, &new.reason)] {
        defaults::merge(&mut patch, "status", (before != after).then(|| (field.to_owned(), json!(after))));
    }
    match refused.first() {
        None => Ok(patch),
        Some(field) => Err(forbidden(
            &source.key(),
            format_args!(
                "status.{field} is reported by the shared host's kubelet; what can be written is a message, a reason, a final \
                 phase, conditions of your own types, and that the pod is not ready"
            ),
        )),
    }
}
