//! Validates updates to a PersistentVolumeClaim and to its status.

use k8s_openapi::api::core::v1::{PersistentVolumeClaimSpec, PersistentVolumeClaimStatus};

use super::{CLASS_ANNOTATION, VolumeClaim, storage};
use crate::kinds::optional::{OptionalMap, OptionalText};
use crate::kinds::{names, resource_name};
use crate::schema::field::{Path, Report};
use crate::schema::quantity::Quantity;

const RESIZE_STATES: &[&str] = &[
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
    "NodeResizePending",
];

pub fn changes(claim: &VolumeClaim, old: &VolumeClaim, report: &mut Report) {
    let annotated = |claim: &VolumeClaim| claim.metadata.annotations.entries().get(CLASS_ANNOTATION).cloned();
    let (annotation, old_annotation) = (annotated(claim), annotated(old));
    // A claim without a class may be given one, and the annotation's class may move to the field.
    let gains_class = old.spec.storage_class_name.is_none()
        && (old_annotation.is_none() || old_annotation == claim.spec.storage_class_name);
    if !(gains_class && annotation.is_none()) {
        let path = Path::new("metadata.annotations").child(CLASS_ANNOTATION);
        report.immutable(&path, annotation.text(), old_annotation.text());
    }
    if with_allowed_changes(old, &claim.spec, gains_class) != claim.spec {
        report.forbidden(
            &Path::new("spec"),
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims",
        );
    }
    if request(&claim.spec) < request(&old.spec) && request(&claim.spec) <= storage(&old.status.capacity) {
        report.forbidden(&Path::new("spec.resources.requests.storage"), "field can not be less than status.capacity");
    }
    report.immutable(&Path::new("volumeMode"), &claim.spec.volume_mode, &old.spec.volume_mode);

    let attributes = &claim.spec.volume_attributes_class_name;
    if *attributes != old.spec.volume_attributes_class_name
        && attributes.given().is_none()
        && old.status.current_volume_attributes_class_name.is_some()
    {
        let what = if attributes.is_some() { "empty string" } else { "nil" };
        let rule = format!("update to {what} is forbidden when status.currentVolumeAttributesClassName is not nil");
        report.forbidden(&Path::new("spec.volumeAttributesClassName"), rule);
    }
}

fn request(spec: &PersistentVolumeClaimSpec) -> Quantity {
    spec.resources.as_ref().map_or(Quantity::ZERO, |resources| storage(&resources.requests))
}

/// The old spec, with those of the new one's changes that are allowed.
fn with_allowed_changes(
    old: &VolumeClaim,
    new: &PersistentVolumeClaimSpec,
    gains_class: bool,
) -> PersistentVolumeClaimSpec {
    let mut spec = old.spec.clone();
    if spec.volume_name.given().is_none() {
        spec.volume_name.clone_from(&new.volume_name);
    }
    if gains_class {
        spec.storage_class_name.clone_from(&new.storage_class_name);
    }
    let is_bound = old.status.phase.text() == "Bound";
    if is_bound {
        spec.volume_attributes_class_name.clone_from(&new.volume_attributes_class_name);
    }
    let size = new.resources.as_ref().and_then(|resources| resources.requests.entries().get("storage"));
    if let Some(size) = size.filter(|_| is_bound || request(new) == request(&old.spec)) {
        let requests = spec.resources.get_or_insert_default().requests.get_or_insert_default();
        requests.insert("storage".to_owned(), size.clone());
    }
    spec
}

pub fn status(status: &PersistentVolumeClaimStatus, report: &mut Report) {
    for (name, amount) in status.capacity.entries() {
        report.basic_amount(&Path::new("status.capacity").key(name), Quantity::of(amount));
    }
    let path = Path::new("status.allocatedResourceStatuses");
    for (name, state) in status.allocated_resource_statuses.entries() {
        check_resource(name, &path, report);
        if !RESIZE_STATES.contains(&state.as_str()) {
            report.not_supported(&path, name, RESIZE_STATES);
        }
    }
    let path = Path::new("status.allocatedResources");
    for (name, amount) in status.allocated_resources.entries() {
        if check_resource(name, &path, report) {
            report.basic_amount(&path.key(name), Quantity::of(amount));
        }
    }
}

/// Returns whether a claim can have the resource.
fn check_resource(name: &str, path: &Path, report: &mut Report) -> bool {
    let before = report.errors.len();
    report.check(path, name, names::qualified_name);
    if report.errors.len() == before && resource_name::is_native(name) {
        report.one_of(path, name, &["storage"]);
    }
    report.errors.len() == before
}
