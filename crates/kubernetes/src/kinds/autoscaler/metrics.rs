//! Validates an autoscaler's metrics.

use k8s_openapi::api::autoscaling::v2::{MetricIdentifier, MetricSpec, MetricTarget};

use crate::kinds::optional::OptionalList;
use crate::kinds::{names, resource_name};
use crate::schema::field::{Path, Report};
use crate::schema::quantity::Quantity;

const TYPES: &[&str] = &["ContainerResource", "External", "Object", "Pods", "Resource"];

pub fn all(metrics: &[MetricSpec], scales_to_zero: bool, list: &Path, report: &mut Report) {
    metrics.at(list).for_each(|(path, spec)| metric(spec, &path, report));
    if scales_to_zero && !metrics.iter().any(|metric| matches!(metric.type_.as_str(), "Object" | "External")) {
        report
            .forbidden(list, "must specify at least one Object or External metric to support scaling to zero replicas");
    }
}

fn metric(metric: &MetricSpec, path: &Path, report: &mut Report) {
    if metric.type_.is_empty() {
        report.required(&path.child("type"), "must specify a metric source type");
    }
    report.one_of(&path.child("type"), &metric.type_, TYPES);
    first_source(metric, path, report);
    let sources = [
        ("Object", "object", metric.object.is_some()),
        ("External", "external", metric.external.is_some()),
        ("Pods", "pods", metric.pods.is_some()),
        ("Resource", "resource", metric.resource.is_some()),
        ("ContainerResource", "containerResource", metric.container_resource.is_some()),
    ];
    let has_several = sources.iter().filter(|(_, _, is_set)| *is_set).count() > 1;
    for (kind, field, is_set) in sources {
        if kind == metric.type_ && !is_set {
            report.required(&path.child(field), "must populate information for the given metric source");
        } else if kind != metric.type_ && is_set && has_several {
            report.forbidden(&path.child(field), "must populate the given metric source only");
        }
    }
}

fn first_source(metric: &MetricSpec, path: &Path, report: &mut Report) {
    let needs = |target: &MetricTarget, source: &Path, value_will_do: bool, fault, report: &mut Report| {
        if target.average_value.is_none() && !(value_will_do && target.value.is_some()) {
            report.required(&source.child("target.averageValue"), fault);
        }
    };
    if let Some(source) = &metric.object {
        let path = path.child("object");
        super::reference(&source.described_object, &path.child("describedObject"), report);
        named(&source.metric, &source.target, &path, report);
        needs(&source.target, &path, true, "must set either a target value or averageValue", report);
    } else if let Some(source) = &metric.external {
        let path = path.child("external");
        named(&source.metric, &source.target, &path, report);
        needs(&source.target, &path, true, "must set either a target value for metric or a per-pod target", report);
        if source.target.value.is_some() && source.target.average_value.is_some() {
            let fault = "may not set both a target value for metric and a per-pod target";
            report.forbidden(&path.child("target.value"), fault);
        }
    } else if let Some(source) = &metric.pods {
        let path = path.child("pods");
        named(&source.metric, &source.target, &path, report);
        needs(&source.target, &path, false, "must specify a positive target averageValue", report);
    } else if let Some(source) = &metric.resource {
        usage(&source.name, &source.target, &path.child("resource"), report);
    } else if let Some(source) = &metric.container_resource {
        let path = path.child("containerResource");
        usage(&source.name, &source.target, &path, report);
        report.check_given(&path.child("name"), &source.name, resource_name::of_container);
        if source.container.is_empty() {
            report.required(&path.child("container"), "must specify a container");
        }
        report.check_given(&path.child("container"), &source.container, names::dns_label);
    }
}

fn named(metric: &MetricIdentifier, goal: &MetricTarget, source: &Path, report: &mut Report) {
    let path = source.child("metric.name");
    if metric.name.is_empty() {
        report.required(&path, "must specify a metric name");
    }
    report.check_given(&path, &metric.name, names::path_segment);
    target(goal, source, report);
}

fn usage(resource: &str, goal: &MetricTarget, source: &Path, report: &mut Report) {
    if resource.is_empty() {
        report.required(&source.child("name"), "must specify a resource name");
    }
    target(goal, source, report);
    match (goal.average_utilization, &goal.average_value) {
        (None, None) => {
            let fault = "must set either a target raw value or a target utilization";
            report.required(&source.child("target.averageUtilization"), fault);
        }
        (Some(_), Some(_)) => {
            let fault = "may not set both a target raw value and a target utilization";
            report.forbidden(&source.child("target.averageValue"), fault);
        }
        _ => {}
    }
}

fn target(target: &MetricTarget, source: &Path, report: &mut Report) {
    let path = source.child("target");
    if target.type_.is_empty() {
        report.required(&path.child("type"), "must specify a metric target type");
    }
    if !matches!(target.type_.as_str(), "Utilization" | "Value" | "AverageValue") {
        report.invalid(&path.child("type"), &target.type_, "must be either Utilization, Value, or AverageValue");
    }
    for (field, amount) in [("value", &target.value), ("averageValue", &target.average_value)] {
        if amount.as_ref().is_some_and(|amount| Quantity::of(amount) <= Quantity::ZERO) {
            report.invalid(&path.child(field), amount, "must be positive");
        }
    }
    if let Some(percent @ ..1) = target.average_utilization {
        report.invalid(&path.child("averageUtilization"), percent, "must be greater than 0");
    }
}
