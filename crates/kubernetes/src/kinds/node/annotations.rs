//! The two annotations of a Node that hold JSON.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;

use crate::kinds::optional::OptionalList;
use crate::kinds::taint;
use crate::schema::field::{Path, Report};

const TAINTS: &str = "scheduler.alpha.kubernetes.io/taints";
const AVOID_PODS: &str = "scheduler.alpha.kubernetes.io/preferAvoidPods";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AvoidPods {
    prefer_avoid_pods: Option<Vec<Avoided>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Avoided {
    pod_signature: Option<Signature>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Signature {
    pod_controller: Option<OwnerReference>,
}

pub fn check(annotations: &BTreeMap<String, String>, report: &mut Report) {
    let path = Path::new("metadata.annotations");
    let text = |key| annotations.get(key).map(String::as_str).filter(|text| !text.is_empty());
    match text(TAINTS).map(serde_json::from_str::<Option<Vec<Taint>>>) {
        Some(Ok(taints)) => taint::check(taints.items(), &path.child(TAINTS), report),
        Some(Err(error)) => report.invalid(&path, TAINTS, error.to_string()),
        None => {}
    }
    match text(AVOID_PODS).map(serde_json::from_str::<AvoidPods>) {
        Some(Ok(all)) => {
            all.prefer_avoid_pods.at(&path.child(AVOID_PODS)).for_each(|(path, one)| check_avoided(one, &path, report))
        }
        Some(Err(error)) => report.invalid(&path.child("AvoidPods"), AVOID_PODS, error.to_string()),
        None => {}
    }
}

fn check_avoided(avoided: &Avoided, path: &Path, report: &mut Report) {
    match avoided.pod_signature.as_ref().and_then(|signature| signature.pod_controller.as_ref()) {
        None => report.required(&path.child("PodSignature"), ""),
        Some(owner) if owner.controller != Some(true) => {
            report.invalid(&path.child("PodSignature.PodController.Controller"), false, "must point to a controller");
        }
        Some(_) => {}
    }
}
