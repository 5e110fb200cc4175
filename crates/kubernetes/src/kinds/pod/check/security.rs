//! Validates security contexts, and the host namespaces that a pod uses.

use std::collections::HashSet;
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{AppArmorProfile, PodSpec, SeccompProfile, SecurityContext, Sysctl};
use regex::Regex;

use super::{files, forbid_set, windows, within};
use crate::kinds::optional::OptionalList;
use crate::kinds::pod::containers;
use crate::kinds::pod::profiles::{LONGEST_APP_ARMOR_NAME, Profile};
use crate::schema::field::{Path, Report};

const LONGEST_SYSCTL: usize = 253;
const SYSCTL_PATTERN: &str = r"^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[\./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$";
const IPC_SYSCTLS: &[&str] = &[
    "kernel.sem",
    "kernel.shm",
    "kernel.shmall",
    "kernel.shmmax",
    "kernel.shmmni",
    "kernel.shm_rmid_forced",
    "kernel.msg",
    "kernel.msgmax",
    "kernel.msgmnb",
    "kernel.msgmni",
];

pub fn of_pod(spec: &PodSpec, spec_path: &Path, report: &mut Report) {
    user_namespace(spec, spec_path, report);
    let Some(context) = &spec.security_context else { return };
    let path = spec_path.child("securityContext");
    id(context.fs_group, &path.child("fsGroup"), report);
    id(context.run_as_user, &path.child("runAsUser"), report);
    id(context.run_as_group, &path.child("runAsGroup"), report);
    for (path, group) in context.supplemental_groups.at(&path.child("supplementalGroups")) {
        id(Some(*group), &path, report);
    }
    if spec.share_process_namespace == Some(true) && spec.host_pid == Some(true) {
        let fault = "ShareProcessNamespace and HostPID cannot both be enabled";
        report.invalid(&path.child("shareProcessNamespace"), true, fault);
    }
    sysctls(context.sysctls.items(), spec, &path.child("sysctls"), report);
    for (field, policy, supported) in [
        ("fsGroupChangePolicy", &context.fs_group_change_policy, &["Always", "OnRootMismatch"][..]),
        ("supplementalGroupsPolicy", &context.supplemental_groups_policy, &["Merge", "Strict"]),
        ("seLinuxChangePolicy", &context.se_linux_change_policy, &["Recursive"]),
    ] {
        if let Some(policy) = policy {
            report.one_of(&path.child(field), policy, supported);
        }
    }
    seccomp(context.seccomp_profile.as_ref(), &path, report);
    windows::options(context.windows_options.as_ref(), &path, report);
    app_armor(context.app_armor_profile.as_ref(), &path, report);
}

pub fn of_container(context: &SecurityContext, spec: &PodSpec, path: &Path, report: &mut Report) {
    id(context.run_as_user, &path.child("runAsUser"), report);
    id(context.run_as_group, &path.child("runAsGroup"), report);
    if let Some(mount) = &context.proc_mount {
        report.one_of(&path.child("procMount"), mount, &["Default", "Unmasked"]);
        if mount == "Unmasked" && spec.host_users != Some(false) {
            report.invalid(&path.child("procMount"), mount, "`hostUsers` must be false to use `Unmasked`");
        }
    }
    seccomp(context.seccomp_profile.as_ref(), path, report);
    if context.allow_privilege_escalation == Some(false) {
        let mut added = context.capabilities.iter().flat_map(|capabilities| capabilities.add.items());
        let escalations = [
            ("`privileged` to true", context.privileged == Some(true)),
            ("`capabilities.Add` CAP_SYS_ADMIN", added.any(|name| name == "CAP_SYS_ADMIN")),
        ];
        for (what, _) in escalations.iter().filter(|(_, is_set)| *is_set) {
            report.invalid(path, context, format!("cannot set `allowPrivilegeEscalation` to false and {what}"));
        }
    }
    windows::options(context.windows_options.as_ref(), path, report);
    app_armor(context.app_armor_profile.as_ref(), path, report);
}

/// A user's or a group's number.
pub fn id(id: Option<i64>, path: &Path, report: &mut Report) {
    within(id, 0, i32::MAX, path, report);
}

fn user_namespace(spec: &PodSpec, path: &Path, report: &mut Report) {
    const WHY: &str = "when `hostUsers` is false";
    if spec.host_users != Some(false) {
        return;
    }
    let shared = [("hostNetwork", spec.host_network), ("HostPID", spec.host_pid), ("HostIPC", spec.host_ipc)];
    forbid_set(&shared.map(|(field, flag)| (field, flag == Some(true))), path, WHY, report);
    for (path, container) in containers::at(spec, path) {
        forbid_set(&[("volumeDevices", !container.volume_devices.items().is_empty())], &path, WHY, report);
    }
}

fn sysctls(sysctls: &[Sysctl], spec: &PodSpec, list: &Path, report: &mut Report) {
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(SYSCTL_PATTERN).expect("the pattern is valid"));
    let mut seen = HashSet::new();
    for (path, Sysctl { name, .. }) in sysctls.at(list) {
        let path = path.child("name");
        if name.is_empty() {
            report.required(&path, "");
        } else if name.len() > LONGEST_SYSCTL || !NAME.is_match(name) {
            let fault = format!("must have at most {LONGEST_SYSCTL} characters and match regex {SYSCTL_PATTERN}");
            report.invalid(&path, name, fault);
        } else if !seen.insert(name) {
            report.duplicate(&path, name);
        }
        let dotted = name.replace('/', ".");
        if spec.host_network == Some(true) && dotted.starts_with("net.") {
            report.invalid(&path, name, "may not be specified when 'hostNetwork' is true");
        }
        if spec.host_ipc == Some(true) && (IPC_SYSCTLS.contains(&dotted.as_str()) || dotted.starts_with("fs.mqueue.")) {
            report.invalid(&path, name, "may not be specified when 'hostIPC' is true");
        }
    }
}

fn profile_type(profile: Profile, field: &str, context: &Path, report: &mut Report) {
    let path = context.child(field).child("type");
    if profile.kind.is_empty() {
        report.required(&path, format!("type is required when {field} is set"));
    } else {
        report.one_of(&path, profile.kind, &["Localhost", "RuntimeDefault", "Unconfined"]);
    }
}

fn seccomp(profile: Option<&SeccompProfile>, context: &Path, report: &mut Report) {
    let Some(profile) = profile.map(Profile::from) else { return };
    profile_type(profile, "seccompProfile", context, report);
    let path = context.child("seccompProfile.localhostProfile");
    match (profile.kind, profile.file) {
        ("Localhost", None) => report.required(&path, "must be set when seccomp type is Localhost"),
        ("Localhost", Some(file)) => report.check(&path, file, files::descending_path),
        (_, Some(_)) => report.invalid(&path, profile, "can only be set when seccomp type is Localhost"),
        (_, None) => {}
    }
}

fn app_armor(profile: Option<&AppArmorProfile>, context: &Path, report: &mut Report) {
    let Some(profile) = profile.map(Profile::from) else { return };
    profile_type(profile, "appArmorProfile", context, report);
    let path = context.child("appArmorProfile.localhostProfile");
    match (profile.kind, profile.file) {
        ("Localhost", None | Some("")) => report.required(&path, "must be set when AppArmor type is Localhost"),
        ("Localhost", Some(name)) => {
            if name.trim() != name {
                report.invalid(&path, name, "must not be padded with whitespace");
            }
            report.max_bytes(&path, name, LONGEST_APP_ARMOR_NAME);
        }
        ("RuntimeDefault" | "Unconfined", Some(name)) => {
            report.invalid(&path, name, "can only be set when AppArmor type is Localhost");
        }
        _ => {}
    }
}
