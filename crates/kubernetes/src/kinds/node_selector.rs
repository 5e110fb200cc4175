//! Validates node selectors, and warns of deprecated node labels.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::optional::{OptionalList, OptionalMap};
use super::{metadata, names};
use crate::schema::field::{Path, Report};
use crate::schema::selector::Labeled;

pub fn check(selector: &NodeSelector, path: &Path, report: &mut Report) {
    let list = path.child("nodeSelectorTerms");
    if selector.node_selector_terms.is_empty() {
        report.required(&list, "must have at least one node selector term");
    }
    for (path, term) in selector.node_selector_terms.at(&list) {
        check_preference(term, &path, report);
        for (path, requirement) in term.match_expressions.at(&path.child("matchExpressions")) {
            for (path, value) in requirement.values.at(&path.child("values")) {
                report.check(&path, value, names::label_value);
            }
        }
    }
}

/// A term that is only preferred may name values that no label can have.
pub fn check_preference(term: &NodeSelectorTerm, path: &Path, report: &mut Report) {
    for (path, NodeSelectorRequirement { key, operator, values }) in
        term.match_expressions.at(&path.child("matchExpressions"))
    {
        match (operator.as_str(), values.items()) {
            ("Gt" | "Lt", [_]) => {}
            ("Gt" | "Lt", _) => {
                report
                    .required(&path.child("values"), "must be specified single value when `operator` is 'Lt' or 'Gt'");
            }
            (operator, values) => metadata::selector_operator(operator, values, &path, report),
        }
        report.check(&path.child("key"), key, names::qualified_name);
    }
    for (path, requirement) in term.match_fields.at(&path.child("matchFields")) {
        field_requirement(requirement, &path, report);
    }
}

fn field_requirement(
    NodeSelectorRequirement { key, operator, values }: &NodeSelectorRequirement,
    path: &Path,
    report: &mut Report,
) {
    let list = path.child("values");
    if !matches!(operator.as_str(), "In" | "NotIn") {
        report.invalid(&path.child("operator"), operator, "not a valid selector operator");
    } else if values.items().len() != 1 {
        report.required(&list, "must be only one value when `operator` is 'In' or 'NotIn' for node field selector");
    }
    if key == "metadata.name" {
        values.at(&list).for_each(|(path, name)| report.check(&path, name, names::dns_subdomain));
    } else {
        report.invalid(&path.child("key"), key, "not a valid field selector key");
    }
}

/// The warning for a node label that is no longer set.
pub fn retired_label(key: &str) -> Option<&'static str> {
    Some(match key {
        "beta.kubernetes.io/arch" => r#"deprecated since v1.14; use "kubernetes.io/arch" instead"#,
        "beta.kubernetes.io/os" => r#"deprecated since v1.14; use "kubernetes.io/os" instead"#,
        "beta.kubernetes.io/instance-type" => {
            r#"deprecated since v1.17; use "node.kubernetes.io/instance-type" instead"#
        }
        "failure-domain.beta.kubernetes.io/region" => {
            r#"deprecated since v1.17; use "topology.kubernetes.io/region" instead"#
        }
        "failure-domain.beta.kubernetes.io/zone" => {
            r#"deprecated since v1.17; use "topology.kubernetes.io/zone" instead"#
        }
        "app.kubernetes.io/created-by" => "deprecated since v1.9",
        "scheduler.alpha.kubernetes.io/preferAvoidPods" => "deprecated since v1.22; use Taints and Tolerations instead",
        "node-role.kubernetes.io/master" => r#"use "node-role.kubernetes.io/control-plane" instead"#,
        _ => return None,
    })
}

pub fn warn_of_key(key: &str, path: &Path, report: &mut Report) {
    report.warnings.extend(retired_label(key).map(|advice| format!("{path}: {advice}")));
}

fn warn_of_expression(key: &str, expression: &Path, report: &mut Report) {
    report.warnings.extend(retired_label(key).map(|advice| format!("{expression}.key: {key} is {advice}")));
}

/// Warns of retired labels in a label selector of nodes.
pub fn warn_of_selector(selector: &LabelSelector, path: &Path, report: &mut Report) {
    for (path, expression) in selector.match_expressions.at(&path.child("matchExpressions")) {
        warn_of_expression(&expression.key, &path, report);
    }
    for key in selector.match_labels.entries().keys() {
        warn_of_key(key, &path.child("matchLabels").child(key), report);
    }
}

/// Warns of retired labels, and of values that no label can have.
pub fn warn_of_term(term: &NodeSelectorTerm, path: &Path, report: &mut Report) {
    for (path, expression) in term.match_expressions.at(&path.child("matchExpressions")) {
        warn_of_expression(&expression.key, &path, report);
        for (path, value) in expression.values.at(&path.child("values")) {
            names::label_value(value)
                .iter()
                .for_each(|fault| report.warn(format!("{path}: {value} is invalid, {fault}")));
        }
    }
}

/// Whether a term selects the node of this name and these labels. An empty term selects none.
pub fn selects(term: &NodeSelectorTerm, name: &str, labels: &impl Labeled) -> bool {
    let (expressions, fields) = (term.match_expressions.items(), term.match_fields.items());
    !(expressions.is_empty() && fields.is_empty())
        && expressions.iter().all(|requirement| holds(requirement, labels.label(&requirement.key)))
        && fields.iter().all(|requirement| holds(requirement, Some(name)))
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.items();
    let is_listed = values.iter().any(|listed| Some(listed.as_str()) == value);
    let order = || Some(value?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}
