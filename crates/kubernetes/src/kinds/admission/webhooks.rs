//! Mutating and validating webhook configurations, which differ only in `reinvocationPolicy`.

use std::collections::HashSet;

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{MatchCondition, NamedRuleWithOperations, WebhookClientConfig};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::expressions::Environment;
use super::{FAILURE_POLICIES, client, matching};
use crate::kinds::optional::OptionalList;
use crate::kinds::table::{self, AGE, NAME, cells};
use crate::kinds::{Column, Kind, Policy, Write, names};
use crate::schema::field::{Path, Report};
use crate::unstructured;

const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];
const SIDE_EFFECTS: [&str; 2] = ["None", "NoneOnDryRun"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Configuration {
    metadata: ObjectMeta,
    webhooks: Option<Vec<Webhook>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: WebhookClientConfig,
    rules: Option<Vec<NamedRuleWithOperations>>,
    match_policy: Option<String>,
    namespace_selector: Option<LabelSelector>,
    object_selector: Option<LabelSelector>,
    match_conditions: Option<Vec<MatchCondition>>,
    failure_policy: Option<String>,
    side_effects: Option<String>,
    timeout_seconds: Option<i32>,
    admission_review_versions: Option<Vec<String>>,
    reinvocation_policy: Option<String>,
}

pub struct Webhooks<const MUTATING: bool>;

impl<const MUTATING: bool> Kind for Webhooks<MUTATING> {
    type View = Configuration;

    const POLICY: Policy = Policy { is_slow_to_validate: true, ..super::POLICY };
    const COLUMNS: &'static [Column] = &[NAME, Column::integer("Webhooks", "The number of webhooks."), AGE];

    fn set_defaults(configuration: &mut Value) {
        for webhook in unstructured::each(configuration, "webhooks") {
            matching::set_defaults(webhook);
            unstructured::set(webhook, "failurePolicy", "Fail");
            unstructured::set(webhook, "timeoutSeconds", 10);
            unstructured::walk(webhook, "clientConfig.service", &mut |service| unstructured::set(service, "port", 443));
            if MUTATING {
                unstructured::set(webhook, "reinvocationPolicy", "Never");
            }
        }
    }

    fn validate(configuration: &Configuration, _: Option<&Configuration>, _: &Write, report: &mut Report) {
        let mut seen = HashSet::new();
        for (path, webhook) in configuration.webhooks.at(&Path::new("webhooks")) {
            check_webhook(webhook, &path, report);
            if !webhook.name.is_empty() {
                report.unique(&path.child("name"), &webhook.name, &mut seen);
            }
        }
    }

    fn cells(configuration: &Configuration, now: Timestamp) -> Vec<Value> {
        let Configuration { metadata, webhooks } = configuration;
        cells![table::name(metadata), webhooks.items().len(), table::age(metadata, now)]
    }
}

fn check_webhook(webhook: &Webhook, path: &Path, report: &mut Report) {
    let (name, name_path) = (&webhook.name, path.child("name"));
    if report.require(&name_path, name)
        && report.check_joined(&name_path, name, names::dns_subdomain)
        && name.split('.').count() < 3
    {
        report.invalid(&name_path, name, "should be a domain with at least three segments separated by dots");
    }
    webhook.rules.at(&path.child("rules")).for_each(|(path, rule)| matching::check_rule(rule, &path, report));
    report.one_of_present(&path.child("failurePolicy"), &webhook.failure_policy, FAILURE_POLICIES);
    let selectors = [&webhook.namespace_selector, &webhook.object_selector];
    matching::check_selection(&webhook.match_policy, selectors, path, report);
    match &webhook.side_effects {
        Some(effects) => report.one_of(&path.child("sideEffects"), effects, &SIDE_EFFECTS),
        None => report.required(&path.child("sideEffects"), format!("must specify one of {}", SIDE_EFFECTS.join(", "))),
    }
    if let Some(seconds @ (..1 | 31..)) = webhook.timeout_seconds {
        report.invalid(&path.child("timeoutSeconds"), seconds, "the timeout value must be between 1 and 30 seconds");
    }
    report.one_of_present(&path.child("reinvocationPolicy"), &webhook.reinvocation_policy, &["IfNeeded", "Never"]);
    client::check(&webhook.client_config, &path.child("clientConfig"), report);
    matching::check_conditions(
        webhook.match_conditions.items(),
        &Environment::of_webhook(),
        &path.child("matchConditions"),
        report,
    );
    check_versions(webhook.admission_review_versions.items(), &path.child("admissionReviewVersions"), report);
}

fn check_versions(versions: &[String], path: &Path, report: &mut Report) {
    let mut seen = HashSet::new();
    for (path, version) in versions.at(path) {
        if seen.insert(version.as_str()) {
            report.check(&path, version, names::dns_1035_label);
        } else {
            report.invalid(&path, version, "duplicate version");
        }
    }
    if versions.is_empty() {
        report.required(path, format!("must specify one of {}", REVIEW_VERSIONS.join(", ")));
    } else if !REVIEW_VERSIONS.iter().any(|version| seen.contains(version)) {
        report.invalid(path, versions, format!("must include at least one of {}", REVIEW_VERSIONS.join(", ")));
    }
}
