//! The rules for the versions of a CustomResourceDefinition.

use std::collections::HashSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceSubresourceScale, SelectableField,
};

use crate::kinds::definition::VersionSpec;
use crate::kinds::names;
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::schema::field::{Path, Report};
use crate::schema::structural::Node;

const COLUMN_TYPES: &[&str] = &["boolean", "date", "integer", "number", "string"];
const COLUMN_FORMATS: &[&str] = &["byte", "date", "date-time", "double", "float", "int32", "int64", "password"];
const MAX_SELECTABLE_FIELDS: usize = 8;
/// A write to `scale` creates the objects along its path, so the path's depth must be bounded.
const MAX_SCALE_STEPS: usize = 32;
const MAX_WARNING_BYTES: usize = 256;

pub fn check_all(versions: &[VersionSpec], report: &mut Report) {
    let list = Path::new("spec.versions");
    if versions.iter().map(|version| &version.name).collect::<HashSet<_>>().len() < versions.len() {
        report.invalid(&list, versions, "must contain unique version names");
    }
    if versions.iter().filter(|version| version.storage).count() != 1 {
        report.invalid(&list, versions, "must have exactly one version marked as storage version");
    }
    if let Some(first) = versions.first().filter(|first| !first.name.is_empty()) {
        report.check_joined(&Path::new("spec.version"), &first.name, names::dns_1035_label);
    }
    // Kubernetes reports an error in a field that all versions share once, under the field's old top-level name.
    let shared = |same: fn(&VersionSpec, &VersionSpec) -> bool| versions.iter().all(|other| same(&versions[0], other));
    let one_schema = shared(|a, b| a.schema == b.schema);
    let one_scale = shared(|a, b| a.subresources == b.subresources);
    let one_table = shared(|a, b| a.additional_printer_columns == b.additional_printer_columns);
    let one_selection = one_schema && shared(|a, b| a.selectable_fields == b.selectable_fields);
    let any_status = versions.iter().any(|version| version.subresources.status.is_some());
    for (index, version) in versions.iter().enumerate() {
        let path = list.index(index);
        let place = |is_shared, field| if is_shared { Path::new("spec").child(field) } else { path.child(field) };
        report.check_joined(&path.child("name"), &version.name, names::dns_1035_label);
        check_deprecation(version, &path.child("deprecationWarning"), report);
        if let Some(scale) = &version.subresources.scale {
            check_scale(scale, &place(one_scale, "subresources.scale"), report);
        }
        for (path, column) in version.additional_printer_columns.at(&place(one_table, "additionalPrinterColumns")) {
            check_column(column, &path, report);
        }
        let schema =
            place(one_schema, if one_schema { "validation.openAPIV3Schema" } else { "schema.openAPIV3Schema" });
        let Some(open_api) = version.schema.open_api() else {
            report.required(&path.child("schema.openAPIV3Schema"), "");
            continue;
        };
        match Node::parse(open_api) {
            Err(error) => report.invalid(&schema, "", error.to_string()),
            Ok(root) => {
                if index == 0 || !one_schema {
                    root.check(
                        if one_schema { any_status } else { version.subresources.status.is_some() },
                        &schema,
                        report,
                    );
                }
                check_selectable(&version.selectable_fields, &root, &place(one_selection, "selectableFields"), report);
            }
        }
    }
}

fn check_deprecation(version: &VersionSpec, path: &Path, report: &mut Report) {
    let Some(warning) = &version.deprecation_warning else { return };
    let rule = match warning.find(char::is_control) {
        _ if !version.deprecated => "can only be set for deprecated versions".to_owned(),
        _ if warning.is_empty() => "must not be an empty string".to_owned(),
        _ if warning.len() > MAX_WARNING_BYTES => format!("must be <= {MAX_WARNING_BYTES} characters long"),
        Some(at) => {
            format!("must only contain printable UTF-8 characters; non-printable character found at index {at}")
        }
        None => return,
    };
    report.invalid(path, warning, rule);
}

/// Returns whether the path is well-formed.
fn check_json_path(text: &str, path: &Path, report: &mut Report) -> bool {
    if report.require(path, text) && !text.starts_with('.') {
        report.invalid(path, text, "must be a simple json path starting with .");
    }
    text.starts_with('.')
}

fn check_scale(scale: &CustomResourceSubresourceScale, path: &Path, report: &mut Report) {
    let mut check = |field, text: &str, parents: &[&str], under| {
        let path = path.child(field);
        if check_json_path(text, &path, report) && !parents.iter().any(|parent| text.starts_with(parent)) {
            report.invalid(&path, text, format!("should be a json path under {under}"));
        } else if text.matches('.').count() > MAX_SCALE_STEPS {
            report.invalid(&path, text, format!("may not have more than {MAX_SCALE_STEPS} steps"));
        }
    };
    check("specReplicasPath", &scale.spec_replicas_path, &[".spec."], ".spec");
    check("statusReplicasPath", &scale.status_replicas_path, &[".status."], ".status");
    if let Some(text) = scale.label_selector_path.given() {
        check("labelSelectorPath", text, &[".spec.", ".status."], "either .spec or .status");
    }
}

fn check_column(column: &CustomResourceColumnDefinition, path: &Path, report: &mut Report) {
    let one_of = |words: &[&str]| format!("must be one of {}", words.join(","));
    report.require(&path.child("name"), &column.name);
    if column.type_.is_empty() {
        report.required(&path.child("type"), one_of(COLUMN_TYPES));
    }
    for (field, text, known) in
        [("type", &*column.type_, COLUMN_TYPES), ("format", column.format.text(), COLUMN_FORMATS)]
    {
        if !text.is_empty() && !known.contains(&text) {
            report.invalid(&path.child(field), text, one_of(known));
        }
    }
    check_json_path(&column.json_path, &path.child("JSONPath"), report);
}

fn check_selectable(fields: &[SelectableField], root: &Node, list: &Path, report: &mut Report) {
    let mut seen = HashSet::new();
    for (path, SelectableField { json_path: text }) in fields.at(list) {
        let path = path.child("jsonPath");
        match root.resolve(text, false) {
            _ if text.is_empty() => report.required(&path, ""),
            Err(error) => report.invalid(&path, text, format!("is an invalid path: {error}")),
            Ok(found) => {
                if found.keys.first().is_some_and(|first| first == "metadata") {
                    report.invalid(&path, text, "must not point to fields in metadata");
                }
                if !["string", "boolean", "integer"].contains(&found.node.kind()) {
                    let rule = "must point to a field of type string, boolean or integer. Enum string fields and \
                                strings with formats are allowed.";
                    report.invalid(&path, text, rule);
                }
                report.unique(&path, text, &mut seen);
            }
        }
    }
    report.max_items(list, seen.len(), MAX_SELECTABLE_FIELDS);
}
