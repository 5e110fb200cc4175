//! The `scale` subresource of Deployments, ReplicaSets, StatefulSets and ReplicationControllers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v1::Scale;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};

use super::table::{self, AGE, cells};
use super::{Column, Kind, Policy, Write};
use crate::schema::field::{Path, Report};
use crate::schema::selector::Selector;
use crate::unstructured::{copy, get, put};

pub struct Scales;

fn desired(scale: &Scale) -> i32 {
    scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0)
}

impl Kind for Scales {
    type View = Scale;

    const POLICY: Policy = Policy::DEFAULT;
    const COLUMNS: &'static [Column] = &[
        Column::text("Name", "The name of what is scaled."),
        Column::integer("Desired", "How many replicas are wanted."),
        Column::integer("Available", "How many there are."),
        AGE,
    ];

    fn validate(scale: &Scale, _: Option<&Scale>, _: &Write, report: &mut Report) {
        if desired(scale) < 0 {
            report.invalid(&Path::new("spec.replicas"), desired(scale), "must be greater than or equal to 0");
        }
    }

    fn cells(scale: &Scale, now: Timestamp) -> Vec<Value> {
        let available = scale.status.as_ref().map_or(0, |status| status.replicas);
        cells![table::name(&scale.metadata), desired(scale), available, table::age(&scale.metadata, now)]
    }
}

/// The object's `autoscaling/v1` Scale.
pub fn read(object: &Value) -> Value {
    let mut scale = json!({"kind": "Scale", "apiVersion": "autoscaling/v1", "spec": {}, "status": {"replicas": 0}});
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        copy(&mut scale, &format!("metadata.{field}"), object);
    }
    for field in ["spec.replicas", "status.replicas"] {
        if let Some(count) = get(object, field).filter(|count| **count != 0) {
            put(&mut scale, field, count.clone());
        }
    }
    if let Some(selector) = get(object, "spec.selector").and_then(selector) {
        put(&mut scale, "status.selector", selector.to_string());
    }
    scale
}

/// A ReplicationController's selector is a plain map of labels, which no other selector can be read as.
fn selector(selector: &Value) -> Option<Selector> {
    match BTreeMap::deserialize(selector) {
        Ok(labels) => Some(Selector::from_labels(&labels)),
        Err(_) => Selector::from_api(&LabelSelector::deserialize(selector).ok()?).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_selector_are_shown() {
        for selector in [json!({"app": "web"}), json!({"matchLabels": {"app": "web"}})] {
            let mut object = json!({"metadata": {"name": "a", "labels": {}}, "spec": {"selector": selector}});
            put(&mut object, "spec.replicas", 3);
            let scale = read(&object);
            assert_eq!((&scale["metadata"], &scale["spec"]), (&json!({"name": "a"}), &json!({"replicas": 3})));
            assert_eq!(scale["status"], json!({"replicas": 0, "selector": "app=web"}));
        }
    }
}
