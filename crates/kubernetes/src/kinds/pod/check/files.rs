//! Volumes whose files come from API objects, and the rules for file paths.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{
    DownwardAPIVolumeFile, KeyToPath, PodSpec, ProjectedVolumeSource, ServiceAccountTokenProjection,
};

use super::environment::{FIELDS_FOR_FILES, field_reference, resource_reference};
use crate::kinds::optional::OptionalList;
use crate::kinds::volume_driver::steps_back;
use crate::schema::field::{Path, Report};

/// What is wrong with a path that must stay inside its directory.
pub fn descending_path(path: &str) -> Vec<String> {
    let faults = [(path.starts_with('/'), "must be a relative path"), (steps_back(path), "must not contain '..'")];
    faults.iter().filter(|(applies, _)| *applies).map(|(_, fault)| (*fault).to_owned()).collect()
}

/// Names that start with two dots are reserved for the kubelet.
fn file_path(path: &str) -> Vec<String> {
    let mut faults = descending_path(path);
    if path.starts_with("..") && !path.starts_with("../") {
        faults.push("must not start with '..'".to_owned());
    }
    faults
}

pub fn mode(mode: Option<i32>, path: &Path, report: &mut Report) {
    if let Some(mode) = mode.filter(|mode| !(0..=0o777).contains(mode)) {
        report.invalid(path, mode, "must be a number between 0 and 0777 (octal), both inclusive");
    }
}

pub fn keys(items: &[KeyToPath], source: &Path, report: &mut Report) {
    for (path, item) in items.at(&source.child("items")) {
        report.require(&path.child("key"), &item.key);
        report.check_required(&path.child("path"), &item.path, file_path);
        mode(item.mode, &path.child("mode"), report);
    }
}

/// Validates downward API files. Kubernetes reports their errors under the source, with no index.
pub fn downward_api_files(files: &[DownwardAPIVolumeFile], source: &Path, report: &mut Report) {
    for file in files {
        report.check_required(&source.child("path"), &file.path, file_path);
        match (&file.field_ref, &file.resource_field_ref) {
            (Some(field), resource) => {
                field_reference(field, FIELDS_FOR_FILES, &source.child("fieldRef"), report);
                if resource.is_some() {
                    report.invalid(
                        source,
                        "resource",
                        "fieldRef and resourceFieldRef can not be specified simultaneously",
                    );
                }
            }
            (None, Some(resource)) => resource_reference(resource, true, &source.child("resourceFieldRef"), report),
            (None, None) => report.required(source, "one of fieldRef and resourceFieldRef is required"),
        }
        mode(file.mode, &source.child("mode"), report);
    }
}

pub fn projected(volume: &ProjectedVolumeSource, volume_path: &Path, report: &mut Report) {
    mode(volume.default_mode, &volume_path.child("defaultMode"), report);
    // Each file, and the field to report if its path is a duplicate.
    let mut files = Vec::new();
    for (path, source) in volume.sources.at(&volume_path.child("sources")) {
        let secret = source.secret.as_ref().map(|it| ("secret", &it.name, it.items.items()));
        let config_map = source.config_map.as_ref().map(|it| ("configMap", &it.name, it.items.items()));
        for (field, name, items) in secret.into_iter().chain(config_map) {
            report.require(&path.child(field).child("name"), name);
            keys(items, &path.child(field), report);
            files.extend(items.iter().map(|item| (&item.path, name)));
        }
        if let Some(facts) = &source.downward_api {
            downward_api_files(facts.items.items(), &path.child("downwardAPI"), report);
            files.extend(facts.items.items().iter().map(|item| (&item.path, &item.path)));
        }
        if let Some(source) = &source.service_account_token {
            token_lifetime(source, &path.child("serviceAccountToken.expirationSeconds"), report);
            report.check_required(&volume_path.child("path"), &source.path, file_path);
        }
        let set = [
            secret.is_some(),
            config_map.is_some(),
            source.downward_api.is_some(),
            source.service_account_token.is_some(),
        ];
        if set.into_iter().filter(|is_set| *is_set).count() > 1 {
            report.forbidden(&path, "may not specify more than 1 volume type per source");
        }
    }
    let mut seen = HashSet::new();
    for (_, culprit) in files.into_iter().filter(|(file, _)| !file.is_empty() && !seen.insert(*file)) {
        report.invalid(volume_path, culprit, "conflicting duplicate paths");
    }
}

fn token_lifetime(token: &ServiceAccountTokenProjection, path: &Path, report: &mut Report) {
    let seconds = token.expiration_seconds.unwrap_or_default();
    if seconds < 600 {
        report.invalid(path, seconds, "may not specify a duration less than 10 minutes");
    } else if seconds > 1 << 32 {
        report.invalid(path, seconds, "may not specify a duration larger than 2^32 seconds");
    }
}

pub fn forbid_tokens(spec: &PodSpec, path: &Path, report: &mut Report) {
    for (path, volume) in spec.volumes.at(&path.child("volumes")) {
        let Some(projected) = &volume.projected else { continue };
        for (path, source) in projected.sources.at(&path.child("projected.sources")) {
            if source.service_account_token.is_some() {
                let why = "must not be specified when serviceAccountName is not set";
                report.forbidden(&path.child("serviceAccountToken"), why);
            }
        }
    }
}
