//! Validates a PersistentVolume's source. The rules that it shares with a pod's volume are in [`volume_driver`].

use k8s_openapi::api::core::v1::{CSIPersistentVolumeSource, PersistentVolumeSpec};
use serde_json::{Value, json};

use crate::kinds::optional::OptionalText;
use crate::kinds::{names, volume_driver};
use crate::schema::field::{Path, Report};
use crate::unstructured;

/// Of several sources, the earliest here is checked and the others are refused.
const SOURCES: &str = "hostPath gcePersistentDisk awsElasticBlockStore glusterfs flocker nfs rbd quobyte cephfs iscsi \
                       cinder fc flexVolume azureFile vsphereVolume photonPersistentDisk portworxVolume azureDisk \
                       scaleIO local storageos csi";

pub fn set_defaults(spec: &mut Value) {
    for (driver, source) in spec.as_object_mut().into_iter().flatten() {
        volume_driver::set_defaults(driver, source);
    }
}

pub fn check(spec: &PersistentVolumeSpec, name: &str, spec_path: &Path, report: &mut Report) {
    let fields = json!(spec);
    let present: Vec<_> = SOURCES.split_whitespace().filter_map(|driver| Some((driver, fields.get(driver)?))).collect();
    if present.is_empty() {
        report.required(spec_path, "must specify a volume type");
    }
    for (index, (driver, source)) in present.into_iter().enumerate() {
        // Kubernetes lets a flexVolume stand beside an earlier source, and spells two fields differently here.
        if index > 0 && driver != "flexVolume" {
            let path = spec_path.child(if driver == "cephfs" { "cephFS" } else { driver });
            report.forbidden(&path, "may not specify more than 1 volume type");
        } else {
            let path = spec_path.child(if driver == "gcePersistentDisk" { "persistentDisk" } else { driver });
            volume_driver::check(driver, source, &path, report);
            check_own_fields(driver, spec, name, spec_path, report);
        }
    }
}

/// The rules that a pod's volume does not have.
fn check_own_fields(driver: &str, spec: &PersistentVolumeSpec, name: &str, spec_path: &Path, report: &mut Report) {
    use PersistentVolumeSpec as Spec;
    let path = spec_path.child(driver);
    let secret_namespace = path.child("secretRef.namespace");
    match (driver, spec) {
        ("csi", Spec { csi: Some(source), .. }) => check_csi(source, &path, report),
        ("local", Spec { local: Some(source), .. }) => {
            if report.require(&path.child("path"), &source.path) && volume_driver::steps_back(&source.path) {
                report.invalid(&path.child("path"), &source.path, "must not contain '..'");
            }
            if spec.node_affinity.is_none() {
                report.required(&spec_path.child("nodeAffinity"), "Local volume requires node affinity");
            }
        }
        ("glusterfs", Spec { glusterfs: Some(source), .. }) => match source.endpoints_namespace.as_deref() {
            Some("") => {
                let rule = "if the endpointnamespace is set, it must be a valid namespace name";
                report.invalid(&path.child("endpointsNamespace"), "", rule);
            }
            _ => report.check_present(&path.child("endpointsNamespace"), &source.endpoints_namespace, names::dns_label),
        },
        ("iscsi", Spec { iscsi: Some(source), .. }) => {
            if source.initiator_name.is_some() && name.len() + source.target_portal.len() > 63 {
                report.invalid(&path.child("targetportal"), &source.target_portal, volume_driver::LONG_ISCSI_NAME);
            }
            if let Some(secret) = &source.secret_ref {
                report.require(&path.child("secretRef.name"), secret.name.text());
            }
        }
        ("azureFile", Spec { azure_file: Some(source), .. }) if source.secret_namespace.as_deref() == Some("") => {
            report.required(&path.child("secretNamespace"), "");
        }
        ("cinder", Spec { cinder: Some(source), .. }) => {
            source.secret_ref.iter().for_each(|secret| _ = report.require(&secret_namespace, secret.namespace.text()));
        }
        ("storageos", Spec { storageos: Some(source), .. }) => {
            source.secret_ref.iter().for_each(|secret| _ = report.require(&secret_namespace, secret.namespace.text()));
        }
        _ => {}
    }
}

fn check_csi(source: &CSIPersistentVolumeSource, path: &Path, report: &mut Report) {
    report.driver_name(&path.child("driver"), &source.driver);
    report.require(&path.child("volumeHandle"), &source.volume_handle);
    let secrets = [
        ("controllerPublishSecretRef", &source.controller_publish_secret_ref),
        ("controllerExpandSecretRef", &source.controller_expand_secret_ref),
        ("nodePublishSecretRef", &source.node_publish_secret_ref),
        ("nodeExpandSecretRef", &source.node_expand_secret_ref),
    ];
    for (field, secret) in secrets {
        let Some(secret) = secret else { continue };
        report.check_required(&path.child(field).child("name"), secret.name.text(), names::dns_subdomain);
        report.check_required(&path.child(field).child("namespace"), secret.namespace.text(), names::dns_label);
    }
}

/// Whether the volume may have mount options in an annotation. Any may have them in its spec.
pub fn takes_mount_options(spec: &PersistentVolumeSpec) -> bool {
    let others = ["csi", "fc", "flexVolume", "flocker", "hostPath", "local", "portworxVolume", "scaleIO", "storageos"];
    let fields = json!(spec);
    SOURCES.split_whitespace().any(|driver| fields.get(driver).is_some() && !others.contains(&driver))
}

/// A CSI volume may gain the secret that it needs to grow.
pub fn has_changed(spec: &PersistentVolumeSpec, old: &PersistentVolumeSpec) -> bool {
    const EXPANSION_SECRET: &str = "csi.controllerExpandSecretRef";
    let (mut fields, old) = (json!(spec), json!(old));
    if unstructured::get(&old, EXPANSION_SECRET).is_none() {
        unstructured::remove(&mut fields, EXPANSION_SECRET);
    }
    SOURCES.split_whitespace().any(|driver| fields.get(driver) != old.get(driver))
}

pub fn warn(spec: &PersistentVolumeSpec, report: &mut Report) {
    let retired = [
        ("cephfs", spec.cephfs.is_some(), 28, 31),
        ("photonPersistentDisk", spec.photon_persistent_disk.is_some(), 11, 16),
        ("scaleIO", spec.scale_io.is_some(), 16, 22),
        ("storageOS", spec.storageos.is_some(), 22, 25),
        ("glusterfs", spec.glusterfs.is_some(), 25, 26),
        ("rbd", spec.rbd.is_some(), 28, 31),
    ];
    for (field, _, deprecated, removed) in retired.iter().filter(|(_, is_used, ..)| *is_used) {
        report.warn(format!("spec.{field}: deprecated in v1.{deprecated}, non-functional in v1.{removed}+"));
    }
}
