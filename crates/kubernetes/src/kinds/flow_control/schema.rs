//! FlowSchemas.

use jiff::Timestamp;
use k8s_openapi::api::flowcontrol::v1::{
    FlowSchemaSpec, NonResourcePolicyRule, PolicyRulesWithSubjects, ResourcePolicyRule, ServiceAccountSubject, Subject,
};
use serde_json::{Value, json};

use super::{CATCH_ALL, EXEMPT, Status, check_status};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::table::{self, AGE, NAME, cells};
use crate::kinds::view::Object;
use crate::kinds::{Column, Kind, Policy, Write, metadata, names};
use crate::schema::field::{Path, Report};
use crate::unstructured;

const LAST_PRECEDENCE: i32 = 10_000;
const VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];

type FlowSchema = Object<FlowSchemaSpec, Status>;

pub struct FlowSchemas;

impl Kind for FlowSchemas {
    type View = FlowSchema;

    const POLICY: Policy = super::POLICY;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("PriorityLevel", "The level of the requests that it matches."),
        Column::text("MatchingPrecedence", "Its place in the order of matching."),
        Column::text("DistinguisherMethod", "What tells its flows apart."),
        AGE,
        Column::text("MissingPL", "Whether its level is missing."),
    ];

    fn set_defaults(schema: &mut Value) {
        unstructured::set_if_zero(schema, "spec.matchingPrecedence", 1000);
    }

    fn prepare(schema: &mut Value, old: Option<&Value>, write: &Write) {
        metadata::restore_on_status(schema, old, write);
    }

    fn validate(schema: &FlowSchema, _: Option<&FlowSchema>, write: &Write, report: &mut Report) {
        if write.is_status() {
            return check_status(&schema.status, report);
        }
        let name = schema.metadata.name.text();
        check_spec(&schema.spec, name, report);
        if fixed_spec(name).is_some_and(|fixed| fixed != json!(schema.spec)) {
            report.invalid(&Path::new("spec"), &schema.spec, format!("spec of '{name}' must equal the fixed value"));
        }
    }

    fn cells(schema: &FlowSchema, now: Timestamp) -> Vec<Value> {
        let dangling = schema.status.conditions.items().iter().find(|condition| condition.type_.text() == "Dangling");
        cells![
            table::name(&schema.metadata),
            schema.spec.priority_level_configuration.name.as_str(),
            schema.spec.matching_precedence,
            schema.spec.distinguisher_method.as_ref().map_or("<none>", |method| &method.type_),
            table::age(&schema.metadata, now),
            dangling.map_or("?", |condition| condition.status.text()),
        ]
    }
}

fn fixed_spec(name: &str) -> Option<Value> {
    let (precedence, groups): (_, &[&str]) = match name {
        EXEMPT => (1, &["system:masters"]),
        CATCH_ALL => (LAST_PRECEDENCE, &["system:unauthenticated", "system:authenticated"]),
        _ => return None,
    };
    let subjects: Vec<_> = groups.iter().map(|group| json!({"kind": "Group", "group": {"name": group}})).collect();
    let all = ["*"];
    let mut spec = json!({
        "priorityLevelConfiguration": {"name": name},
        "matchingPrecedence": precedence,
        "rules": [{
            "subjects": subjects,
            "resourceRules": [{"verbs": all, "apiGroups": all, "resources": all, "namespaces": all, "clusterScope": true}],
            "nonResourceRules": [{"verbs": all, "nonResourceURLs": all}],
        }],
    });
    if name == CATCH_ALL {
        unstructured::put(&mut spec, "distinguisherMethod.type", "ByUser");
    }
    Some(spec)
}

fn check_spec(spec: &FlowSchemaSpec, name: &str, report: &mut Report) {
    let (precedence, path) = (spec.matching_precedence.unwrap_or(0), Path::new("spec.matchingPrecedence"));
    match precedence {
        ..=0 => report.invalid(&path, precedence, "must be a positive value"),
        1 if name != EXEMPT => report.invalid(&path, 1, "only the schema named 'exempt' may have matchingPrecedence 1"),
        1..=LAST_PRECEDENCE => {}
        _ => report.invalid(&path, precedence, format!("must not be greater than {LAST_PRECEDENCE}")),
    }
    let methods = ["ByNamespace", "ByUser"];
    if let Some(method) = spec.distinguisher_method.as_ref().filter(|method| !methods.contains(&method.type_.as_str()))
    {
        report.not_supported(&Path::new("spec.distinguisherMethod.type"), method, &methods);
    }
    let path = Path::new("spec.priorityLevelConfiguration.name");
    match spec.priority_level_configuration.name.as_str() {
        "" => report.required(&path, "must reference a priority level"),
        level => report.check(&path, level, names::dns_subdomain),
    }
    spec.rules.at(&Path::new("spec.rules")).for_each(|(path, rule)| check_rule(rule, &path, report));
}

fn check_rule(rule: &PolicyRulesWithSubjects, path: &Path, report: &mut Report) {
    if rule.subjects.is_empty() {
        report.required(&path.child("subjects"), "subjects must contain at least one value");
    }
    rule.subjects.at(&path.child("subjects")).for_each(|(path, subject)| check_subject(subject, &path, report));
    if rule.resource_rules.items().is_empty() && rule.non_resource_rules.items().is_empty() {
        report.required(path, "at least one of resourceRules and nonResourceRules has to be non-empty");
    }
    rule.resource_rules.at(&path.child("resourceRules")).for_each(|(path, rule)| check_resources(rule, &path, report));
    rule.non_resource_rules
        .at(&path.child("nonResourceRules"))
        .for_each(|(path, rule)| check_urls(rule, &path, report));
}

fn check_subject(subject: &Subject, path: &Path, report: &mut Report) {
    let members = [
        ("Group", "group", subject.group.as_ref().map(|group| &group.name)),
        ("ServiceAccount", "serviceAccount", subject.service_account.as_ref().map(|account| &account.name)),
        ("User", "user", subject.user.as_ref().map(|user| &user.name)),
    ];
    let kinds = members.map(|(kind, ..)| kind);
    if !kinds.contains(&subject.kind.as_str()) {
        return report.not_supported(&path.child("kind"), &subject.kind, &kinds);
    }
    for (kind, field, name) in members {
        let path = path.child(field);
        match (kind == subject.kind, name) {
            (true, None) => report.required(&path, format!("{field} is required when subject kind is '{kind}'")),
            (true, Some(name)) => _ = report.require(&path.child("name"), name),
            (false, Some(_)) => {
                report.forbidden(&path, format!("{field} is forbidden when subject kind is not '{kind}'"))
            }
            (false, None) => {}
        }
    }
    if let Some(account) = subject.service_account.as_ref().filter(|_| subject.kind == "ServiceAccount") {
        check_account(account, &path.child("serviceAccount"), report);
    }
}

fn check_account(account: &ServiceAccountSubject, path: &Path, report: &mut Report) {
    if account.name != "*" {
        report.check_given(&path.child("name"), &account.name, names::dns_subdomain);
    }
    match account.namespace.as_str() {
        "" => report.required(&path.child("namespace"), "must specify namespace for service account"),
        namespace => report.check(&path.child("namespace"), namespace, names::dns_label),
    }
}

/// Checks a list that needs an item, and in which `*` must stand alone. Returns whether it names things one by one.
fn check_list(list: &[String], path: &Path, things: &str, if_empty: &str, report: &mut Report) -> bool {
    if list.is_empty() {
        report.required(path, if_empty);
    }
    report.lone_wildcard(path, list, things);
    !list.iter().any(|item| item == "*")
}

fn check_verbs(verbs: &[String], rule: &Path, report: &mut Report) {
    let path = rule.child("verbs");
    if check_list(verbs, &path, "verbs", "verbs must contain at least one value", report)
        && !verbs.iter().all(|verb| VERBS.contains(&verb.as_str()))
    {
        report.not_supported(&path, verbs, VERBS);
    }
}

fn check_resources(rule: &ResourcePolicyRule, path: &Path, report: &mut Report) {
    check_verbs(&rule.verbs, path, report);
    for (field, list, thing) in
        [("apiGroups", &rule.api_groups, "api group"), ("resources", &rule.resources, "resource")]
    {
        let if_empty = format!("resource rules must supply at least one {thing}");
        check_list(list, &path.child(field), &format!("{thing}s"), &if_empty, report);
    }
    let (namespaces, path) = (rule.namespaces.items(), path.child("namespaces"));
    let if_empty = "resource rules that are not cluster scoped must supply at least one namespace";
    let is_needed = rule.cluster_scope != Some(true) || !namespaces.is_empty();
    if is_needed && check_list(namespaces, &path, "namespaces", if_empty, report) {
        for (path, namespace) in namespaces.at(&path) {
            for fault in names::dns_label(namespace) {
                report.invalid(
                    &path,
                    namespace,
                    format!("each member of this list must be '*' or a DNS-1123 label; {fault}"),
                );
            }
        }
    }
}

fn check_urls(rule: &NonResourcePolicyRule, path: &Path, report: &mut Report) {
    check_verbs(&rule.verbs, path, report);
    let (urls, path) = (&rule.non_resource_urls, path.child("nonResourceURLs"));
    if check_list(urls, &path, "non-resource URLs", "nonResourceURLs must contain at least one value", report) {
        for (path, url) in urls.at(&path) {
            let rules = [
                (url.is_empty(), "must not be empty"),
                (!url.starts_with('/'), "must start with slash"),
                (url.contains(' '), "must not contain white-space"),
                (url.contains("//"), "must not contain double slash"),
                (url.strip_suffix("/*").unwrap_or(url).contains('*'), "wildcard can only do suffix matching"),
            ];
            if let Some((_, rule)) = rules.iter().find(|(is_broken, _)| *is_broken) {
                report.invalid(&path, url, *rule);
            }
        }
    }
}
