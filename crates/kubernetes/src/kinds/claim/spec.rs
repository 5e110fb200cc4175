//! Defaults and validates a PersistentVolumeClaim's spec, in a claim or in a template.

use k8s_openapi::api::core::v1::PersistentVolumeClaimSpec;
use serde_json::Value;

use super::storage;
use crate::kinds::optional::{OptionalList, OptionalMap, OptionalText};
use crate::kinds::{metadata, names};
use crate::schema::field::{Path, Report};
use crate::schema::quantity::Quantity;
use crate::unstructured;

pub const VOLUME_MODES: &[&str] = &["Block", "Filesystem"];
const ONE_POD: &str = "ReadWriteOncePod";
const ACCESS_MODES: &[&str] = &["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", ONE_POD];

pub fn set_spec_defaults(spec: &mut Value) {
    unstructured::set(spec, "volumeMode", "Filesystem");
    unstructured::round_amounts(spec, &["resources.requests", "resources.limits"]);
}

/// Makes `dataSource` and `dataSourceRef` say the same where only one is set.
pub(super) fn pair_data_sources(spec: &mut Value, had_source: bool) {
    // The feature gate for cross-namespace data sources is off by default.
    if !had_source && !unstructured::text(spec, "dataSourceRef.namespace").is_empty() {
        unstructured::remove(spec, "dataSourceRef");
    }
    match (unstructured::get(spec, "dataSource").cloned(), unstructured::get(spec, "dataSourceRef").cloned()) {
        (Some(source), None) => match (unstructured::text(&source, "apiGroup"), unstructured::text(&source, "kind")) {
            ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot") => {
                unstructured::put(spec, "dataSourceRef", source);
            }
            _ if had_source => unstructured::put(spec, "dataSourceRef", source),
            // The older field has always ignored any other source.
            _ => drop(unstructured::remove(spec, "dataSource")),
        },
        (None, Some(mut source)) if unstructured::text(&source, "namespace").is_empty() => {
            unstructured::remove(&mut source, "namespace");
            unstructured::put(spec, "dataSource", source);
        }
        _ => {}
    }
}

pub fn validate_spec(spec: &PersistentVolumeClaimSpec, path: &Path, report: &mut Report) {
    if spec.access_modes.items().is_empty() {
        report.required(&path.child("accessModes"), "at least 1 access mode is required");
    }
    metadata::label_selector(spec.selector.as_ref(), &path.child("selector"), report);
    check_access_modes(spec.access_modes.items(), &path.child("accessModes"), report);
    let size = spec.resources.as_ref().and_then(|resources| resources.requests.entries().get("storage"));
    let size_path = path.child("resources").key("storage");
    match size {
        None => report.required(&size_path, ""),
        Some(size) if Quantity::of(size) <= Quantity::ZERO => {
            report.invalid(&size_path, size, "must be greater than zero")
        }
        Some(_) => {}
    }
    report.check_given(&path.child("storageClassName"), spec.storage_class_name.text(), names::dns_subdomain);
    report.one_of_present(&path.child("volumeMode"), &spec.volume_mode, VOLUME_MODES);
    data_sources(spec, path, report);
    let attributes = spec.volume_attributes_class_name.text();
    report.check_given(&path.child("volumeAttributesClassName"), attributes, names::dns_subdomain);
}

pub fn check_access_modes(modes: &[String], path: &Path, report: &mut Report) {
    modes.iter().for_each(|mode| report.one_of(path, mode, ACCESS_MODES));
    let is_shared = |mode: &String| mode != ONE_POD && ACCESS_MODES.contains(&mode.as_str());
    if modes.iter().any(|mode| mode == ONE_POD) && modes.iter().any(is_shared) {
        report.forbidden(path, "may not use ReadWriteOncePod with other access modes");
    }
}

fn data_sources(spec: &PersistentVolumeClaimSpec, path: &Path, report: &mut Report) {
    let source = spec.data_source.as_ref().map(|source| (&source.api_group, &source.kind, &source.name));
    let reference = spec.data_source_ref.as_ref().map(|source| (&source.api_group, &source.kind, &source.name));
    for (field, source) in [("dataSource", source), ("dataSourceRef", reference)] {
        let Some((group, kind, name)) = source else { continue };
        let path = path.child(field);
        report.require(&path.child("name"), name);
        report.require(&path.child("kind"), kind);
        if group.given().is_none() && kind != "PersistentVolumeClaim" {
            report.invalid(&path, kind, "must be 'PersistentVolumeClaim' when referencing the default apiGroup");
        }
        report.check_given(&path.child("apiGroup"), group.text(), names::dns_subdomain);
    }
    let namespace = spec.data_source_ref.as_ref().map_or("", |source| source.namespace.text());
    report.check_given(&path.child("dataSourceRef.namespace"), namespace, names::dns_label);
    if source.is_some() && !namespace.is_empty() {
        report.invalid(path, &spec.data_source, "may not be specified when dataSourceRef.namespace is specified");
    } else if source.is_some() && reference.is_some() && source != reference {
        report.invalid(path, &spec.data_source, "must match dataSourceRef");
    }
}

pub fn warn_of_spec(spec: &PersistentVolumeClaimSpec, path: &Path, report: &mut Report) {
    let Some(resources) = &spec.resources else { return };
    for (side, size) in [("requests", storage(&resources.requests)), ("limits", storage(&resources.limits))] {
        if !size.is_whole() {
            report.warn(format!(
                "{path}.resources.{side}[storage]: fractional byte value \"{size}\" is invalid, must be an integer"
            ));
        }
    }
}
