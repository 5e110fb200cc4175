//! LimitRanges.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{LimitRangeItem, LimitRangeSpec};
use serde_json::Value;

use super::optional::{OptionalList, OptionalMap};
use super::resource_name::{self, is_huge_pages};
use super::table::{self, CREATED_AT, NAME, cells};
use super::view::Object;
use super::{Column, Kind, Policy, Write, names};
use crate::schema::field::{Path, Report};
use crate::schema::quantity::Quantity;
use crate::unstructured;

type LimitRange = Object<LimitRangeSpec, ()>;

pub struct LimitRanges;

impl Kind for LimitRanges {
    type View = LimitRange;

    const POLICY: Policy = Policy { creates_on_update: true, ..Policy::DEFAULT };
    const COLUMNS: &'static [Column] = &[NAME, CREATED_AT];

    fn set_defaults(range: &mut Value) {
        unstructured::each(range, "spec.limits").for_each(complete);
    }

    fn validate(range: &LimitRange, _: Option<&LimitRange>, _: &Write, report: &mut Report) {
        check(&range.spec.limits, &Path::new("spec.limits"), report);
    }

    fn cells(range: &LimitRange, _: Timestamp) -> Vec<Value> {
        cells![table::name(&range.metadata), table::created_at(&range.metadata)]
    }
}

/// Sets the defaults of one item.
pub fn complete(limit: &mut Value) {
    if unstructured::text(limit, "type") == "Container" {
        for (from, to) in [("max", "default"), ("default", "defaultRequest"), ("min", "defaultRequest")] {
            if let Some(Value::Object(amounts)) = unstructured::get(limit, from).cloned() {
                unstructured::fill_amounts(limit, to, amounts);
            }
        }
    }
    unstructured::round_amounts(limit, &["max", "min", "default", "defaultRequest", "maxLimitRequestRatio"]);
}

pub fn check(limits: &[LimitRangeItem], list: &Path, report: &mut Report) {
    let mut types = HashSet::new();
    for (path, limit) in limits.at(list) {
        report.check(&path.child("type"), &limit.type_, limit_type);
        report.unique(&path.child("type"), &limit.type_, &mut types);
        check_limit(limit, &path, report);
    }
}

fn limit_type(name: &str) -> Vec<String> {
    let mut faults = names::qualified_name(name);
    if faults.is_empty() && !name.contains('/') && !matches!(name, "Pod" | "Container" | "PersistentVolumeClaim") {
        faults.push("must be a standard limit type or fully qualified".to_owned());
    }
    faults
}

fn check_limit(limit: &LimitRangeItem, path: &Path, report: &mut Report) {
    let mut lists = [
        ("min", limit.min.entries()),
        ("max", limit.max.entries()),
        ("default", limit.default.entries()),
        ("defaultRequest", limit.default_request.entries()),
        ("maxLimitRequestRatio", limit.max_limit_request_ratio.entries()),
    ];
    let is_for_pods = limit.type_ == "Pod";
    let syntax =
        if is_for_pods || limit.type_ == "Container" { resource_name::of_container } else { resource_name::any };
    for (field, list) in &mut lists {
        if is_for_pods && field.starts_with("default") && !list.is_empty() {
            report.forbidden(&path.child(field), "may not be specified when `type` is 'Pod'");
            *list = None.entries();
        }
        list.keys().for_each(|name| report.check(&path.child(field).key(name), name, syntax));
    }
    let bounds_storage = [&limit.min, &limit.max].iter().any(|list| list.entries().contains_key("storage"));
    if limit.type_ == "PersistentVolumeClaim" && !bounds_storage {
        report.required(
            &path.child("limits"),
            "either minimum or maximum storage value is required, but neither was provided",
        );
    }
    for name in lists.iter().flat_map(|(_, list)| list.keys()).collect::<BTreeSet<_>>() {
        check_amounts(name, lists.map(|(_, list)| list.get(name).map(Quantity::of)), path, report);
    }
}

fn check_amounts(
    name: &str,
    [min, max, default, request, ratio]: [Option<Quantity>; 5],
    path: &Path,
    report: &mut Report,
) {
    let mut refuse = |field, amount: Option<Quantity>, rule| report.invalid(&path.child(field).key(name), amount, rule);
    // Each entry is the field and the quantity to report, and then the two quantities that must be in order.
    let orders = [
        ("min", min, ("min", min), ("max", max)),
        ("defaultRequest", request, ("min", min), ("default request", request)),
        ("defaultRequest", request, ("default request", request), ("max", max)),
        ("defaultRequest", request, ("default request", request), ("default limit", default)),
        ("default", min, ("min", min), ("default", default)),
        ("default", max, ("default", default), ("max", max)),
    ];
    for (field, shown, (low_name, low), (high_name, high)) in orders {
        if let Some((low, high)) = low.zip(high).filter(|(low, high)| low > high) {
            refuse(field, shown, format!("{low_name} value {low} is greater than {high_name} value {high}"));
        }
    }
    if let Some(amount) = ratio {
        if amount < Quantity::from(1) {
            refuse("maxLimitRequestRatio", ratio, format!("ratio {amount} is less than 1"));
        }
        let widest = min.zip(max).map(|(min, max)| approximately(max) / approximately(min));
        if let Some(widest) = widest.filter(|widest| approximately(amount) / 1000.0 > *widest) {
            refuse("maxLimitRequestRatio", ratio, format!("ratio {amount} is greater than max/min = {widest:.6}"));
        }
    }
    let is_exclusive = is_huge_pages(name) || !resource_name::is_native(name);
    if let Some((default, amount)) =
        default.zip(request).filter(|(default, request)| is_exclusive && default != request)
    {
        refuse(
            "defaultRequest",
            request,
            format!("default value {default} must equal to defaultRequest value {amount} in {name}"),
        );
    }
}

/// In thousandths.
fn approximately(amount: Quantity) -> f64 {
    if amount.is_whole() { amount.value() as f64 * 1000.0 } else { amount.milli_value() as f64 }
}
