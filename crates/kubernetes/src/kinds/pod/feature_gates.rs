//! Drops the pod fields whose feature gate is off in a default Kubernetes 1.34.

use std::collections::HashSet;

use serde_json::Value;

use super::containers;
use crate::unstructured::{each, get, get_mut, is_zero, remove, text, walk};

pub const CONTAINER_STATUS_LISTS: [&str; 3] =
    ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];

pub fn drop_from_spec(spec: &mut Value) {
    remove(spec, "hostnameOverride");
    walk(spec, "volumes.projected.sources", &mut |source| {
        remove(source, "clusterTrustBundle");
        remove(source, "podCertificate");
    });
    drop_image_volumes(spec);
    containers::change_all(spec, |container| {
        remove(container, "restartPolicyRules");
        walk(container, "env.valueFrom", &mut |source| drop(remove(source, "fileKeyRef")));
        if remove(container, "lifecycle.stopSignal").is_some() && is_zero(&container["lifecycle"]) {
            remove(container, "lifecycle");
        }
    });
    for list in ["initContainers", "containers", "ephemeralContainers"] {
        for container in each(spec, list) {
            if list != "initContainers" || text(container, "restartPolicy") != "Always" {
                remove(container, "restartPolicy");
            }
        }
    }
}

pub fn drop_from_status(status: &mut Value) {
    remove(status, "extendedResourceClaimStatus");
    for list in CONTAINER_STATUS_LISTS {
        each(status, list).for_each(|container| drop(remove(container, "allocatedResourcesStatus")));
    }
}

/// Drops image volumes, and their mounts with them.
fn drop_image_volumes(spec: &mut Value) {
    let is_image = |volume: &Value| get(volume, "image").is_some();
    let names: HashSet<_> =
        each(spec, "volumes").filter(|volume| is_image(volume)).map(|volume| text(volume, "name").to_owned()).collect();
    if !names.is_empty() {
        drop_items(spec, "volumes", is_image);
        containers::change_all(spec, |container| {
            drop_items(container, "volumeMounts", |mount| names.contains(text(mount, "name")));
        });
    }
}

fn drop_items(object: &mut Value, list: &str, unwanted: impl Fn(&Value) -> bool) {
    let Some(Value::Array(items)) = get_mut(object, list) else { return };
    items.retain(|item| !unwanted(item));
    if items.is_empty() {
        remove(object, list);
    }
}
