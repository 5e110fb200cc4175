//! The annotations of a pod that mean something to the API server.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{PodSpec, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{files, scheduling, windows};
use crate::kinds::optional::{OptionalMap, OptionalText};
use crate::kinds::pod::containers;
use crate::kinds::pod::profiles::{CONTAINER_APP_ARMOR, CONTAINER_SECCOMP, POD_SECCOMP, Profile};
use crate::schema::field::{Path, Report};

const MIRROR: &str = "kubernetes.io/config.mirror";
const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerations";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Whether this is the mirror pod of a kubelet's static pod.
pub fn is_mirror(metadata: &ObjectMeta) -> bool {
    metadata.annotations.entries().contains_key(MIRROR)
}

pub fn values(metadata: &ObjectMeta, spec: &PodSpec, path: &Path, report: &mut Report) {
    let mut container_names: Option<HashSet<_>> = None;
    for (key, value) in metadata.annotations.entries() {
        if key == MIRROR && spec.node_name.given().is_none() {
            report.invalid(&path.key(key), value, "must set spec.nodeName if mirror pod annotation is set");
        } else if key == TOLERATIONS && !value.is_empty() {
            match serde_json::from_str::<Option<Vec<Toleration>>>(value) {
                Ok(tolerations) => scheduling::tolerations(&tolerations.unwrap_or_default(), &path.child(key), report),
                Err(error) => report.invalid(path, key, error.to_string()),
            }
        } else if key == DELETION_COST && !is_cost(value) {
            report.invalid(&path.key(key), value, "must be a 32bit integer");
        } else if key == POD_SECCOMP || key.starts_with(CONTAINER_SECCOMP) {
            match Profile::from_seccomp_annotation(value) {
                Some(profile) => {
                    report.check(&path.child(key), profile.file.unwrap_or_default(), files::descending_path)
                }
                None => report.invalid(&path.child(key), value, "must be a valid seccomp profile"),
            }
        } else if let Some(container) = key.strip_prefix(CONTAINER_APP_ARMOR) {
            let names =
                container_names.get_or_insert_with(|| containers::all(spec).map(|it| it.name.clone()).collect());
            if !names.contains(container) {
                report.invalid(&path.key(key), container, "container not found");
            }
            if !value.is_empty() && Profile::from_app_armor_annotation(value).is_none() {
                report.invalid(&path.key(key), value, format!("invalid AppArmor profile name: {value:?}"));
            }
        }
    }
}

fn is_cost(text: &str) -> bool {
    text.parse::<i32>().is_ok() && (text == "0" || !text.starts_with(['+', '0']))
}

pub fn changes(metadata: &ObjectMeta, old: &ObjectMeta, report: &mut Report) {
    let (new, old) = (metadata.annotations.entries(), old.annotations.entries());
    let altered =
        old.iter().filter(|(key, value)| new.get(*key) != Some(value)).map(|(key, _)| (key, "remove or update"));
    let added = new.keys().filter(|key| !old.contains_key(*key)).map(|key| (key, "add"));
    for (key, verb) in altered.chain(added) {
        let fixed = match key.as_str() {
            MIRROR => "mirror pod annotation",
            _ if key.starts_with(CONTAINER_APP_ARMOR) => "AppArmor annotations",
            _ => continue,
        };
        report.forbidden(&Path::new("metadata.annotations").key(key), format!("may not {verb} {fixed}"));
    }
}

/// Where a profile is given by both an annotation and a field, they must say the same.
pub fn agreement(metadata: &ObjectMeta, spec: &PodSpec, path: &Path, report: &mut Report) {
    let annotations = metadata.annotations.entries();
    if annotations.is_empty() {
        return;
    }
    let mut compare = |key: &str, field: Option<Profile>, is_seccomp: bool, path: &Path| {
        let Some((annotation, field)) = annotations.get(key).zip(field) else { return };
        let (name, path, annotated) = if is_seccomp {
            ("seccomp", path.child("securityContext.seccompProfile"), Profile::from_seccomp_annotation(annotation))
        } else {
            ("apparmor", path.child("securityContext.appArmorProfile"), Profile::from_app_armor_annotation(annotation))
        };
        match annotated.filter(|annotated| annotated.kind == field.kind) {
            None if matches!(field.kind, "Localhost" | "RuntimeDefault" | "Unconfined") => {
                report.forbidden(&path.child("type"), format!("{name} type in annotation and field must match"));
            }
            Some(annotated) if annotated.file.is_some() && annotated.file != field.file => {
                let fault = format!("{name} profile in annotation and field must match");
                report.forbidden(&path.child("localhostProfile"), fault);
            }
            _ => {}
        }
    };
    let of_pod = spec.security_context.as_ref();
    compare(POD_SECCOMP, of_pod.and_then(|it| it.seccomp_profile.as_ref()).map(Profile::from), true, path);
    for (path, container) in containers::at(spec, path) {
        let own = container.security_context.as_ref();
        let seccomp = own.and_then(|it| it.seccomp_profile.as_ref());
        compare(&[CONTAINER_SECCOMP, &container.name].concat(), seccomp.map(Profile::from), true, &path);
        if !windows::is_windows(spec) {
            let inherited = of_pod.and_then(|it| it.app_armor_profile.as_ref());
            let app_armor = own.and_then(|it| it.app_armor_profile.as_ref()).or(inherited);
            compare(&[CONTAINER_APP_ARMOR, &container.name].concat(), app_armor.map(Profile::from), false, &path);
        }
    }
}
