//! Validates a container's `volumeMounts` and `volumeDevices`.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Container, VolumeMount};

use super::{PodContext, files};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::volume_driver::steps_back;
use crate::schema::field::{Path, Report};

/// The entries seen so far in either `volumeMounts` or `volumeDevices`.
struct Uses<'a> {
    list: &'static str,
    place_field: &'static str,
    volumes: HashSet<&'a str>,
    places: HashSet<&'a str>,
}

impl<'a> Uses<'a> {
    fn new(list: &'static str, place_field: &'static str, uses: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let (volumes, places) = uses.unzip();
        Self { list, place_field, volumes, places }
    }

    /// Adds an entry, which must not conflict with an earlier one or with any in the `other` list.
    fn add(
        &mut self,
        (volume, place): (&'a str, &'a str),
        other: &Self,
        pod: &PodContext,
        path: &Path,
        report: &mut Report,
    ) {
        let (name_path, place_path) = (path.child("name"), path.child(self.place_field));
        report.require(&name_path, volume);
        if !pod.volumes.contains_key(volume) {
            report.not_found(&name_path, volume);
        }
        report.require(&place_path, place);
        if !self.places.insert(place) {
            report.invalid(&place_path, place, "must be unique");
        }
        if other.volumes.contains(volume) {
            report.invalid(&name_path, volume, format!("must not already exist in {}", other.list));
        }
        if other.places.contains(place) {
            report.invalid(&place_path, place, format!("must not already exist as a path in {}", other.list));
        }
    }
}

pub fn of_container(container: &Container, pod: &PodContext, path: &Path, report: &mut Report) {
    let devices = container.volume_devices.items().iter().map(|device| (&*device.name, &*device.device_path));
    let mut devices = Uses::new("volumeDevices", "devicePath", devices);
    let mut mounts = Uses::new("volumeMounts", "mountPath", std::iter::empty());
    let is_privileged = container.security_context.as_ref().is_some_and(|context| context.privileged == Some(true));

    let list = path.child(mounts.list);
    for (path, mount) in container.volume_mounts.at(&list) {
        mounts.add((&mount.name, &mount.mount_path), &devices, pod, &path, report);
        mounts.volumes.insert(&mount.name);
        if let (Some(_), Some(expression)) = (mount.sub_path.given(), mount.sub_path_expr.given()) {
            report.invalid(&path.child("subPathExpr"), expression, "subPathExpr and subPath are mutually exclusive");
        }
        options(mount, is_privileged, &list, report);
    }

    devices = Uses::new(devices.list, devices.place_field, std::iter::empty());
    for (path, device) in container.volume_devices.at(&path.child(devices.list)) {
        devices.add((&device.name, &device.device_path), &mounts, pod, &path, report);
        if !device.name.is_empty() && !devices.volumes.insert(&device.name) {
            report.invalid(&path.child("name"), &device.name, "must be unique");
        }
        let volume = pod.volumes.get(device.name.as_str());
        if volume.is_some_and(|volume| volume.persistent_volume_claim.is_none() && volume.ephemeral.is_none()) {
            let fault = "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode";
            report.invalid(&path.child("name"), &device.name, fault);
        }
        if steps_back(&device.device_path) {
            report.invalid(&path.child("devicePath"), &device.device_path, "can not contain backsteps ('..')");
        }
    }
}

/// Kubernetes reports these under the list of mounts, with no index.
fn options(mount: &VolumeMount, is_privileged: bool, list: &Path, report: &mut Report) {
    report.check_given(&list.child("subPath"), mount.sub_path.text(), files::descending_path);
    report.check_given(&list.child("subPathExpr"), mount.sub_path_expr.text(), files::descending_path);
    let propagation = mount.mount_propagation.as_deref().unwrap_or("None");
    let path = list.child("mountPropagation");
    report.one_of(&path, propagation, &["Bidirectional", "HostToContainer", "None"]);
    if propagation == "Bidirectional" && !is_privileged {
        report.forbidden(&path, "Bidirectional mount propagation is available only to privileged containers");
    }

    let Some(mode) = mount.recursive_read_only.as_deref() else { return };
    let path = list.child("recursiveReadOnly");
    report.one_of(&path, mode, &["Disabled", "Enabled", "IfPossible"]);
    if matches!(mode, "Enabled" | "IfPossible") {
        if mount.read_only != Some(true) {
            report.forbidden(&path, "may only be specified when readOnly is true");
        }
        if propagation != "None" {
            report.forbidden(&path, "may only be specified when mountPropagation is None or not specified");
        }
    }
}
