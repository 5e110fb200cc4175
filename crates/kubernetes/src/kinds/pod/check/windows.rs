//! Validates Windows options, and the fields that `spec.os` forbids.

use k8s_openapi::api::core::v1::{PodSpec, WindowsSecurityContextOptions};

use super::forbid_set;
use crate::kinds::names;
use crate::kinds::pod::containers;
use crate::schema::field::{Path, Report};

pub const NOT_ON_WINDOWS: &str = "cannot be set for a windows pod";

const LONGEST_CREDENTIAL_SPEC_KIB: usize = 64;
const DOMAIN_LENGTH_BOUND: usize = 256;
const LONGEST_USER: usize = 104;
const NOT_IN_USER_NAMES: &str = r#""/\:;|=,+*?<>@[]"#;

pub fn is_windows(spec: &PodSpec) -> bool {
    spec.os.as_ref().is_some_and(|os| os.name == "windows")
}

pub fn of_pod(spec: &PodSpec, path: &Path, report: &mut Report) {
    host_processes(spec, path, report);
    match spec.os.as_ref().map(|os| os.name.as_str()) {
        None => {}
        Some("") => report.required(&path.child("os.name"), ""),
        Some("linux") => on_linux(spec, path, report),
        Some("windows") => on_windows(spec, path, report),
        Some(other) => report.not_supported(&path.child("os"), other, &["linux", "windows"]),
    }
}

fn on_linux(spec: &PodSpec, path: &Path, report: &mut Report) {
    let mut forbid = |path: &Path, is_set| {
        let why = "windows options cannot be set for a linux pod";
        forbid_set(&[("securityContext.windowsOptions", is_set)], path, why, report);
    };
    forbid(path, spec.security_context.as_ref().is_some_and(|context| context.windows_options.is_some()));
    for (path, container) in containers::at(spec, path) {
        forbid(&path, container.security_context.as_ref().is_some_and(|context| context.windows_options.is_some()));
    }
}

fn on_windows(spec: &PodSpec, path: &Path, report: &mut Report) {
    let of_spec = [
        ("hostUsers", spec.host_users.is_some()),
        ("hostPID", spec.host_pid == Some(true)),
        ("hostIPC", spec.host_ipc == Some(true)),
        ("shareProcessNamespace", spec.share_process_namespace.is_some()),
    ];
    forbid_set(&of_spec, path, NOT_ON_WINDOWS, report);
    if let Some(context) = &spec.security_context {
        let fields = [
            ("appArmorProfile", context.app_armor_profile.is_some()),
            ("seLinuxOptions", context.se_linux_options.is_some()),
            ("seccompProfile", context.seccomp_profile.is_some()),
            ("fsGroup", context.fs_group.is_some()),
            ("fsGroupChangePolicy", context.fs_group_change_policy.is_some()),
            ("sysctls", context.sysctls.is_some()),
            ("runAsUser", context.run_as_user.is_some()),
            ("runAsGroup", context.run_as_group.is_some()),
            ("supplementalGroups", context.supplemental_groups.is_some()),
            ("supplementalGroupsPolicy", context.supplemental_groups_policy.is_some()),
            ("seLinuxChangePolicy", context.se_linux_change_policy.is_some()),
        ];
        forbid_set(&fields, &path.child("securityContext"), NOT_ON_WINDOWS, report);
    }
    for (path, container) in containers::at(spec, path) {
        let Some(context) = &container.security_context else { continue };
        let fields = [
            ("appArmorProfile", context.app_armor_profile.is_some()),
            ("seLinuxOptions", context.se_linux_options.is_some()),
            ("seccompProfile", context.seccomp_profile.is_some()),
            ("capabilities", context.capabilities.is_some()),
            ("readOnlyRootFilesystem", context.read_only_root_filesystem.is_some()),
            ("privileged", context.privileged.is_some()),
            ("allowPrivilegeEscalation", context.allow_privilege_escalation.is_some()),
            ("procMount", context.proc_mount.is_some()),
            ("runAsUser", context.run_as_user.is_some()),
            ("runAsGroup", context.run_as_group.is_some()),
        ];
        forbid_set(&fields, &path.child("securityContext"), NOT_ON_WINDOWS, report);
    }
}

fn host_processes(spec: &PodSpec, path: &Path, report: &mut Report) {
    let of_pod = spec.security_context.as_ref().and_then(|context| context.windows_options.as_ref()?.host_process);
    let (mut any, mut all) = (false, true);
    for (path, container) in containers::at(spec, path) {
        let own =
            container.security_context.as_ref().and_then(|context| context.windows_options.as_ref()?.host_process);
        if let Some((own, of_pod)) = own.zip(of_pod).filter(|(own, of_pod)| own != of_pod) {
            let fault = format!("pod hostProcess value must be identical if both are specified, was {of_pod}");
            report.invalid(&path.child("securityContext.windowsOptions.hostProcess"), own, fault);
        }
        let is_host_process = own.or(of_pod) == Some(true);
        any |= is_host_process;
        all &= is_host_process;
    }
    if any && !all {
        let fault = "If pod contains any hostProcess containers then all containers must be HostProcess containers";
        report.invalid(path, "", fault);
    }
    if any && spec.host_network != Some(true) {
        let fault = "hostNetwork must be true if pod contains any hostProcess containers";
        report.invalid(&path.child("hostNetwork"), false, fault);
    }
}

pub fn options(options: Option<&WindowsSecurityContextOptions>, context: &Path, report: &mut Report) {
    let Some(options) = options else { return };
    let path = context.child("windowsOptions");
    if let Some(name) = &options.gmsa_credential_spec_name {
        report.check(&path.child("gmsaCredentialSpecName"), name, names::dns_subdomain);
    }
    if let Some(spec) = &options.gmsa_credential_spec {
        let path = path.child("gmsaCredentialSpec");
        if spec.is_empty() {
            report.invalid(&path, spec, "gmsaCredentialSpec cannot be an empty string");
        } else if spec.len() > LONGEST_CREDENTIAL_SPEC_KIB * 1024 {
            report.invalid(
                &path,
                spec,
                format!("gmsaCredentialSpec size must be under {LONGEST_CREDENTIAL_SPEC_KIB} KiB"),
            );
        }
    }
    if let Some(name) = &options.run_as_user_name {
        report.check(&path.child("runAsUserName"), name, account_name);
    }
}

/// `user` or `domain\user`.
fn account_name(name: &str) -> Vec<String> {
    let (domain, user) = name.split_once('\\').map_or((None, name), |(domain, user)| (Some(domain), user));
    let malformed = [
        (name.is_empty(), "be an empty string"),
        (name.bytes().any(|byte| byte.is_ascii_control()), "contain control characters"),
        (user.contains('\\'), "contain more than one backslash"),
    ];
    if let Some((_, fault)) = malformed.iter().find(|(applies, _)| *applies) {
        return vec![format!("runAsUserName cannot {fault}")];
    }
    let faults = [
        (
            domain.is_some_and(|domain| domain.len() >= DOMAIN_LENGTH_BOUND),
            format!("Domain length must be under {DOMAIN_LENGTH_BOUND} characters"),
        ),
        (domain.is_some_and(|domain| !is_domain(domain)), "Domain doesn't match the NetBios nor the DNS format".into()),
        (user.is_empty(), "User cannot be empty".into()),
        (user.len() > LONGEST_USER, format!("User length must not be longer than {LONGEST_USER} characters")),
        (
            !user.is_empty() && user.trim_matches(['.', ' ']).is_empty(),
            "User cannot contain only periods or spaces".into(),
        ),
        (
            user.contains(|letter| NOT_IN_USER_NAMES.contains(letter)),
            format!("User cannot contain the following characters: {NOT_IN_USER_NAMES}"),
        ),
    ];
    faults.into_iter().filter(|(applies, _)| *applies).map(|(_, fault)| format!("runAsUserName's {fault}")).collect()
}

fn is_domain(domain: &str) -> bool {
    let is_netbios = (1..=15).contains(&domain.chars().count())
        && !domain.starts_with('.')
        && !domain.contains(['/', ':', '*', '?', '"', '<', '>', '|']);
    is_netbios || domain.split('.').all(|label| names::dns_label(&label.to_ascii_lowercase()).is_empty())
}
