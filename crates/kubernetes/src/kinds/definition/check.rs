//! The rules for a CustomResourceDefinition, outside its versions.

mod version;

use std::collections::HashSet;

use k8s_openapi::api::admissionregistration::v1::{ServiceReference, WebhookClientConfig};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceConversion, CustomResourceDefinitionStatus,
};

use super::status::{APPROVAL, Approval};
use super::{Definition, Names, Spec, is_reserved};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::{admission, names};
use crate::schema::field::{Path, Report};

pub fn definition(definition: &Definition, old: Option<&Definition>, report: &mut Report) {
    let spec = &definition.spec;
    let expected = format!("{}.{}", spec.names.plural, spec.group);
    for (field, name) in [("name", &definition.metadata.name), ("generateName", &definition.metadata.generate_name)] {
        if old.is_none() && name.given().is_some_and(|name| name != expected) {
            report.invalid(&Path::new("metadata").child(field), name, r#"must be spec.names.plural+"."+spec.group"#);
        }
    }
    if old.is_none_or(|old| old.spec != *spec) {
        check_spec(spec, report);
    }
    if let Some(old) = old {
        check_change(spec, old, report);
    }
    check_stored_versions(spec, definition.status.stored_versions.items(), report);
    check_approval(definition, old, report);
}

pub fn status(status: &CustomResourceDefinitionStatus, report: &mut Report) {
    status.accepted_names.iter().for_each(|names| check_names(names, &Path::new("status.acceptedNames"), report));
}

fn check_spec(spec: &Spec, report: &mut Report) {
    let group = Path::new("spec.group");
    if report.require(&group, &spec.group) && report.check_joined(&group, &spec.group, names::dns_subdomain) {
        if !spec.group.contains('.') {
            report.invalid(&group, &spec.group, "should be a domain with at least one dot");
        } else if is_reserved(&spec.group) {
            report.invalid(&group, &spec.group, "lodger.dev and its subdomains are reserved for Lodger's own records");
        }
    }
    report.required_one_of(&Path::new("spec.scope"), &spec.scope, &["Cluster", "Namespaced"]);
    let (names, path) = (&spec.names, Path::new("spec.names"));
    for (field, name) in [
        ("plural", names.plural.as_str()),
        ("singular", names.singular.text()),
        ("kind", &names.kind),
        ("listKind", names.list_kind.text()),
    ] {
        report.require(&path.child(field), name);
    }
    check_names(names, &path, report);
    if spec.preserve_unknown_fields {
        let rule =
            "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead";
        report.invalid(&Path::new("spec.preserveUnknownFields"), true, rule);
    }
    version::check_all(spec.versions(), report);
    check_conversion(&spec.conversion, report);
}

fn check_names(names: &Names, path: &Path, report: &mut Report) {
    for (field, name) in [("plural", names.plural.as_str()), ("singular", names.singular.text())] {
        if !name.is_empty() {
            report.check_joined(&path.child(field), name, names::dns_1035_label);
        }
    }
    for (field, kind) in [("kind", names.kind.as_str()), ("listKind", names.list_kind.text())] {
        report.check_given(&path.child(field), kind, names::kind);
    }
    if !names.kind.is_empty() && names.kind == names.list_kind.text() {
        report.invalid(&path.child("listKind"), &names.kind, "kind and listKind may not be the same");
    }
    for (field, list) in [("shortNames", &names.short_names), ("categories", &names.categories)] {
        for (path, name) in list.at(&path.child(field)) {
            report.check_joined(&path, name, names::dns_1035_label);
        }
    }
}

fn check_change(spec: &Spec, old: &Definition, report: &mut Report) {
    report.immutable(&Path::new("spec.group"), &spec.group, &old.spec.group);
    report.immutable(&Path::new("spec.names.plural"), &spec.names.plural, &old.spec.names.plural);
    if super::status::is_established(&old.status) {
        report.immutable(&Path::new("spec.scope"), &spec.scope, &old.spec.scope);
        report.immutable(&Path::new("spec.names.kind"), &spec.names.kind, &old.spec.names.kind);
    }
}

fn check_conversion(conversion: &CustomResourceConversion, report: &mut Report) {
    report.required_one_of(&Path::new("spec.conversion.strategy"), &conversion.strategy, &["None", "Webhook"]);
    let client = conversion.webhook.as_ref().and_then(|webhook| webhook.client_config.as_ref());
    let versions = conversion.webhook.as_ref().map_or(&[][..], |webhook| &webhook.conversion_review_versions);
    let [client_path, versions_path] =
        ["webhookClientConfig", "conversionReviewVersions"].map(|field| Path::new("spec.conversion").child(field));
    if conversion.strategy != "Webhook" {
        for (path, is_set) in [(client_path, client.is_some()), (versions_path, !versions.is_empty())] {
            if is_set {
                report.forbidden(&path, "should not be set when strategy is not set to Webhook");
            }
        }
        return;
    }
    if let Some(client) = client.cloned() {
        let service = client.service.map(|service| ServiceReference {
            name: service.name,
            namespace: service.namespace,
            path: service.path,
            port: service.port,
        });
        admission::check_client(
            &WebhookClientConfig { ca_bundle: None, service, url: client.url },
            &client_path,
            report,
        );
    } else {
        report.required(&client_path, "required when strategy is set to Webhook");
    }
    let mut seen = HashSet::new();
    for (path, version) in versions.at(&versions_path) {
        if seen.insert(version.as_str()) {
            report.check(&path, version, names::dns_1035_label);
        } else {
            report.invalid(&path, version, "duplicate version");
        }
    }
    if versions.is_empty() {
        report.required(&versions_path, "");
    } else if !seen.contains("v1") && !seen.contains("v1beta1") {
        report.invalid(&versions_path, versions, "must include at least one of v1, v1beta1");
    }
}

fn check_stored_versions(spec: &Spec, stored: &[String], report: &mut Report) {
    let path = Path::new("status.storedVersions");
    if stored.is_empty() {
        return report.invalid(&path, (), "must have at least one stored version");
    }
    let (listed, known): (HashSet<_>, HashSet<_>) =
        (stored.iter().collect(), spec.versions().iter().map(|version| &version.name).collect());
    for version in spec.versions().iter().filter(|version| version.storage && !listed.contains(&version.name)) {
        report.invalid(&path, stored, format!("must have the storage version {}", version.name));
    }
    for (path, name) in stored.at(&path).filter(|(_, name)| !known.contains(name)) {
        let rule = format!(
            "missing from spec.versions; {name} was previously a storage version, and must remain in spec.versions \
             until a storage migration ensures no data remains persisted in {name} and removes {name} from \
             status.storedVersions"
        );
        report.invalid(&path, name, rule);
    }
}

fn check_approval(definition: &Definition, old: Option<&Definition>, report: &mut Report) {
    fn annotation(definition: &Definition) -> &str {
        definition.metadata.annotations.as_ref().and_then(|all| all.get(APPROVAL)).map_or("", String::as_str)
    }
    let of = |definition: &Definition| Approval::of(&definition.spec.group, annotation(definition));
    let (path, text) = (Path::new("metadata.annotations").key(APPROVAL), annotation(definition));
    match of(definition).filter(|approval| old.and_then(of) != Some(*approval)) {
        Some(approval @ Approval::Missing) => report.required(&path, approval.message(text)),
        Some(approval @ Approval::Invalid) => report.invalid(&path, text, approval.message(text)),
        _ => {}
    }
}
