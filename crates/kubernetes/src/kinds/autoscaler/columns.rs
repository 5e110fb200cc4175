//! An autoscaler's row in `kubectl get`.

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{MetricSpec, MetricStatus, MetricTarget, MetricValueStatus};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::Value;

use super::Autoscaler;
use crate::kinds::optional::OptionalList;
use crate::kinds::{Column, table};

const MOST_SHOWN: usize = 2;

pub const COLUMNS: &[Column] = &[
    table::NAME,
    Column::text("Reference", "The object that is scaled."),
    Column::text("Targets", "The metrics, each as its present value and its target."),
    Column::text("MinPods", "The fewest replicas allowed."),
    Column::text("MaxPods", "The most replicas allowed."),
    Column::text("Replicas", "How many replicas there are."),
    table::AGE,
];

pub fn cells(Autoscaler { metadata, spec, status }: &Autoscaler, now: Timestamp) -> Vec<Value> {
    let (metrics, readings) = (spec.metrics.items(), status.current_metrics.items());
    let shown = metrics.iter().take(MOST_SHOWN).enumerate().map(|(index, spec)| metric(spec, readings.get(index)));
    let mut targets = shown.collect::<Vec<_>>().join(", ");
    if metrics.len() > MOST_SHOWN {
        targets += &format!(" + {} more...", metrics.len() - MOST_SHOWN);
    }
    table::cells![
        table::name(metadata),
        format!("{}/{}", spec.scale_target_ref.kind, spec.scale_target_ref.name),
        targets,
        spec.min_replicas.unwrap_or(1).to_string(),
        spec.max_replicas,
        status.current_replicas.unwrap_or_default(),
        table::age(metadata, now),
    ]
}

fn metric(spec: &MetricSpec, status: Option<&MetricStatus>) -> String {
    if let Some(source) = &spec.resource {
        usage(&source.name, &source.target, status.and_then(|it| Some(&it.resource.as_ref()?.current)))
    } else if let Some(source) = &spec.container_resource {
        usage(&source.name, &source.target, status.and_then(|it| Some(&it.container_resource.as_ref()?.current)))
    } else if let Some(source) = &spec.pods {
        average(&source.target, status.and_then(|it| Some(&it.pods.as_ref()?.current)))
    } else if let Some(source) = &spec.object {
        total(&source.target, status.and_then(|it| Some(&it.object.as_ref()?.current)))
    } else if let Some(source) = &spec.external {
        total(&source.target, status.and_then(|it| Some(&it.external.as_ref()?.current)))
    } else {
        "<unknown type>".to_owned()
    }
}

fn amount(amount: Option<&Quantity>) -> &str {
    amount.map_or("<unknown>", |amount| &amount.0)
}

fn average(target: &MetricTarget, current: Option<&MetricValueStatus>) -> String {
    format!("{}/{}", amount(current.and_then(|it| it.average_value.as_ref())), amount(target.average_value.as_ref()))
}

fn total(target: &MetricTarget, current: Option<&MetricValueStatus>) -> String {
    if target.average_value.is_some() {
        return format!("{} (avg)", average(target, current));
    }
    format!("{}/{}", amount(current.and_then(|it| it.value.as_ref())), amount(target.value.as_ref()))
}

fn usage(resource: &str, target: &MetricTarget, current: Option<&MetricValueStatus>) -> String {
    let Some(wanted) = target.average_utilization else { return format!("{resource}: {}", average(target, current)) };
    match current.and_then(|it| it.average_utilization) {
        Some(percent) => format!("{resource}: {percent}%/{wanted}%"),
        None => format!("{resource}: <unknown>/{wanted}%"),
    }
}
