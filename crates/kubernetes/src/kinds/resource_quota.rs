//! ResourceQuotas.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ResourceQuotaSpec, ResourceQuotaStatus, ScopedResourceSelectorRequirement};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;
use serde_json::Value;

use super::optional::{OptionalList, OptionalMap};
use super::table::{self, AGE, NAME, cells};
use super::view::Object;
use super::{Column, Kind, Policy, Write, resource_name};
use crate::schema::field::{Path, Report};
use crate::schema::quantity::Quantity;
use crate::unstructured;

const OF_PODS: &[&str] = &["pods", "cpu", "memory", "limits.cpu", "limits.memory", "requests.cpu", "requests.memory"];

/// Each scope, whether a selector may give it values, and the standard resources that it can narrow.
const SCOPES: [(&str, bool, &[&str]); 7] = [
    ("BestEffort", false, &["pods"]),
    ("NotBestEffort", false, OF_PODS),
    ("Terminating", false, OF_PODS),
    ("NotTerminating", false, OF_PODS),
    ("CrossNamespacePodAffinity", false, OF_PODS),
    ("PriorityClass", true, OF_PODS),
    ("VolumeAttributesClass", true, &["persistentvolumeclaims", "requests.storage"]),
];

type Quota = Object<ResourceQuotaSpec, ResourceQuotaStatus>;

pub struct ResourceQuotas;

impl Kind for ResourceQuotas {
    type View = Quota;

    const POLICY: Policy = Policy { returns_deleted_object: true, ..Policy::DEFAULT };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Request", "What is used and allowed, of requests and objects."),
        Column::text("Limit", "What is used and allowed, of limits."),
        AGE,
    ];

    fn set_defaults(quota: &mut Value) {
        unstructured::round_amounts(quota, &["spec.hard", "status.hard", "status.used"]);
    }

    fn validate(Quota { spec, status, .. }: &Quota, old: Option<&Quota>, write: &Write, report: &mut Report) {
        if write.is_status() {
            check_amounts(status.hard.entries(), "status.hard", report);
            return check_amounts(status.used.entries(), "status.used", report);
        }
        check_amounts(spec.hard.entries(), "spec.hard", report);
        check_scopes(spec, report);
        if old
            .is_some_and(|old| BTreeSet::from_iter(old.spec.scopes.items()) != BTreeSet::from_iter(spec.scopes.items()))
        {
            report.invalid(&Path::new("spec.scopes"), &spec.scopes, "field is immutable");
        }
    }

    fn cells(Quota { metadata, status, .. }: &Quota, now: Timestamp) -> Vec<Value> {
        let usage = |of_limits: bool| {
            let hard = status.hard.entries().iter().filter(|(name, _)| name.starts_with("limits.") == of_limits);
            let used = |name| status.used.entries().get(name).map_or("0", |used| &used.0);
            hard.map(|(name, hard)| format!("{name}: {}/{}", used(name), hard.0)).collect::<Vec<_>>().join(", ")
        };
        cells![table::name(metadata), usage(false), usage(true), table::age(metadata, now)]
    }
}

fn is_standard(name: &str) -> bool {
    name != "storage" && resource_name::is_standard(name)
}

fn check_amounts(amounts: &BTreeMap<String, ApiQuantity>, list: &str, report: &mut Report) {
    for (name, amount) in amounts {
        let path = Path::new(list).key(name);
        report.check(&path, name, resource_name::any);
        if !name.contains('/') && !is_standard(name) {
            report.invalid(&path, name, "must be a standard resource for quota");
        }
        resource_name::check_amount(name, Quantity::of(amount), &path, report);
    }
}

fn check_scopes(spec: &ResourceQuotaSpec, report: &mut Report) {
    const MISFIT: &str = "unsupported scope applied to resource";
    let (scopes, path) =
        (BTreeSet::from_iter(spec.scopes.items().iter().map(String::as_str)), Path::new("spec.scopes"));
    if !scopes.iter().all(|scope| is_scope(scope)) {
        report.invalid(&path, &spec.scopes, "unsupported scope");
    }
    if !fit_resources(&scopes, spec) {
        report.invalid(&path, &spec.scopes, MISFIT);
    }
    if conflict(&scopes) {
        report.invalid(&path, &spec.scopes, "conflicting scopes");
    }

    let Some(selector) = &spec.scope_selector else { return };
    let (expressions, path) = (selector.match_expressions.items(), Path::new("spec.scopeSelector.matchExpressions"));
    let scopes = expressions.iter().map(|expression| expression.scope_name.as_str()).collect();
    if !fit_resources(&scopes, spec) {
        report.invalid(&path, selector, MISFIT);
    }
    expressions.iter().for_each(|expression| check_expression(expression, &path, report));
    if conflict(&scopes) {
        report.invalid(&path, &spec.scopes, "conflicting scopes");
    }
}

fn is_scope(name: &str) -> bool {
    SCOPES.iter().any(|(scope, ..)| *scope == name)
}

fn fit_resources(scopes: &BTreeSet<&str>, spec: &ResourceQuotaSpec) -> bool {
    SCOPES.iter().filter(|(scope, ..)| scopes.contains(scope)).all(|(.., resources)| {
        spec.hard.entries().keys().all(|name| !is_standard(name) || resources.contains(&name.as_str()))
    })
}

fn conflict(scopes: &BTreeSet<&str>) -> bool {
    let opposites = [["BestEffort", "NotBestEffort"], ["Terminating", "NotTerminating"]];
    opposites.iter().any(|pair| pair.iter().all(|scope| scopes.contains(scope)))
}

fn check_expression(expression: &ScopedResourceSelectorRequirement, path: &Path, report: &mut Report) {
    let ScopedResourceSelectorRequirement { scope_name, operator, values } = expression;
    match SCOPES.iter().find(|(scope, ..)| scope == scope_name) {
        None => report.invalid(&path.child("scopeName"), scope_name, "unsupported scope"),
        Some((_, false, _)) if operator != "Exists" => {
            let rule = "must be 'Exists' when scope is any of ResourceQuotaScopeTerminating, \
                        ResourceQuotaScopeNotTerminating, ResourceQuotaScopeBestEffort, ResourceQuotaScopeNotBestEffort \
                        or ResourceQuotaScopeCrossNamespacePodAffinity";
            report.invalid(&path.child("operator"), operator, rule);
        }
        Some(_) => {}
    }
    match (operator.as_str(), values.items()) {
        ("In" | "NotIn", []) => {
            let rule = "must be at least one value when `operator` is 'In' or 'NotIn' for scope selector";
            report.required(&path.child("values"), rule);
        }
        ("Exists" | "DoesNotExist", [_, ..]) => {
            let rule = "must be no value when `operator` is 'Exist' or 'DoesNotExist' for scope selector";
            report.invalid(&path.child("values"), values, rule);
        }
        ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => {}
        _ => report.invalid(&path.child("operator"), operator, "not a valid selector operator"),
    }
}
