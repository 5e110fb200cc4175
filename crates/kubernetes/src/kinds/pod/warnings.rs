//! Warnings about pod specs that are valid but probably mistaken.

mod overlaps;

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Container, PodSpec, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::check::scheduling::pod_affinity_terms;
use super::containers;
use super::profiles::{CONTAINER_APP_ARMOR, CONTAINER_SECCOMP, POD_SECCOMP, Profile};
use super::resources::{ResourceAmounts, Side, amounts};
use crate::kinds::optional::{OptionalList, OptionalMap, OptionalText};
use crate::kinds::{address, claim, names, node_selector};
use crate::schema::field::{Path, Report};

const SECCOMP_IS_A_FIELD: &str = r#"non-functional in v1.27+; use the "seccompProfile" field instead"#;
const NO_SELECTOR: &str = "a null labelSelector results in matching no pod";

/// `used_in` says where the name ends up.
pub fn of_name(metadata: &ObjectMeta, used_in: &str, report: &mut Report) {
    let faults = names::dns_label(metadata.name.text());
    if !faults.is_empty() {
        report.warn(format!(
            "metadata.name: this is used in {used_in}, which can result in surprising behavior; a DNS label is recommended: [{}]",
            faults.join(" ")
        ));
    }
}

/// `root` is the path of the template, or the default path for a pod.
pub fn all(metadata: &ObjectMeta, spec: &PodSpec, root: &Path, report: &mut Report) {
    let path = root.child("spec");
    node_choice(spec, &path, report);
    annotations(metadata, spec, root, report);
    for (path, volume) in spec.volumes.at(&path.child("volumes")) {
        retired_drivers(volume, &path, report);
        overlaps::of_files(volume, report);
    }
    repeats(spec, &path, report);
    fractional_bytes(&amounts(spec.overhead.entries()), &path.child("overhead"), report);
    for (path, container) in containers::at(spec, &path) {
        for side in [Side::Limits, Side::Requests] {
            fractional_bytes(
                &side.of(container.resources.as_ref()),
                &path.child("resources").child(side.field()),
                report,
            );
        }
        hidden_variables(&container, &path, report);
    }
    overlaps::of_ports(spec, &path, report);
    if spec.termination_grace_period_seconds.is_some_and(i64::is_negative) {
        report.warn(format!(
            "{path}.terminationGracePeriodSeconds: must be >= 0; negative values are invalid and will be treated as 1"
        ));
    }
    for (path, _) in pod_affinity_terms(spec, &path).into_iter().filter(|(_, term)| term.label_selector.is_none()) {
        report.warn(format!("{path}.labelSelector: {NO_SELECTOR}"));
    }
    let nameservers = spec.dns_config.as_ref().map_or(&[][..], |config| config.nameservers.items());
    for (path, server) in nameservers.at(&path.child("dnsConfig.nameservers")) {
        address::warn_of_ip(server, &path, report);
    }
    for (path, alias) in spec.host_aliases.at(&path.child("hostAliases")) {
        address::warn_of_ip(&alias.ip, &path.child("ip"), report);
    }
}

fn node_choice(spec: &PodSpec, path: &Path, report: &mut Report) {
    for key in spec.node_selector.entries().keys() {
        if let Some(advice) = node_selector::retired_label(key) {
            report.warn(format!("{path}.nodeSelector[{key}]: {advice}"));
        }
    }
    if let Some(affinity) = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()) {
        let path = path.child("affinity.nodeAffinity");
        if let Some(required) = &affinity.required_during_scheduling_ignored_during_execution {
            let list = path.child("requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
            required
                .node_selector_terms
                .at(&list)
                .for_each(|(path, term)| node_selector::warn_of_term(term, &path, report));
        }
        let list = path.child("preferredDuringSchedulingIgnoredDuringExecution");
        for (path, preferred) in affinity.preferred_during_scheduling_ignored_during_execution.at(&list) {
            node_selector::warn_of_term(&preferred.preference, &path.child("preference"), report);
        }
    }
    for (path, constraint) in spec.topology_spread_constraints.at(&path.child("topologySpreadConstraints")) {
        if let Some(advice) = node_selector::retired_label(&constraint.topology_key) {
            report.warn(format!("{path}.topologyKey: {} is {advice}", constraint.topology_key));
        }
        if constraint.label_selector.is_none() {
            report.warn(format!("{path}.labelSelector: {NO_SELECTOR}"));
        }
    }
}

fn annotations(metadata: &ObjectMeta, spec: &PodSpec, root: &Path, report: &mut Report) {
    let annotations = metadata.annotations.entries();
    if annotations.is_empty() {
        return;
    }
    let mut warn = |key: &str, advice: &str| {
        if annotations.contains_key(key) {
            report.warn(format!("{}: {advice}", root.child("metadata.annotations").key(key)));
        }
    };
    warn(
        "scheduler.alpha.kubernetes.io/critical-pod",
        r#"non-functional in v1.16+; use the "priorityClassName" field instead"#,
    );
    for key in ["security.alpha.kubernetes.io/sysctls", "security.alpha.kubernetes.io/unsafe-sysctls"] {
        warn(key, r#"non-functional in v1.11+; use the "sysctls" field instead"#);
    }
    let of_pod = spec.security_context.as_ref();
    if of_pod.is_none_or(|context| context.seccomp_profile.is_none()) {
        warn(POD_SECCOMP, SECCOMP_IS_A_FIELD);
    }
    let inherited = of_pod.and_then(|context| context.app_armor_profile.as_ref()).map(Profile::from);
    for container in containers::all(spec) {
        let own = container.security_context.as_ref();
        if own.is_none_or(|context| context.seccomp_profile.is_none()) {
            warn(&[CONTAINER_SECCOMP, &container.name].concat(), SECCOMP_IS_A_FIELD);
        }
        let key = [CONTAINER_APP_ARMOR, &container.name].concat();
        let annotated = annotations.get(&key).and_then(|annotation| Profile::app_armor_field_for(annotation));
        // In a pod, the field has by now been filled in from the annotation.
        let has_field = *root != Path::default() && own.is_some_and(|context| context.app_armor_profile.is_some());
        if !has_field && (inherited.is_none() || inherited != annotated) {
            warn(&key, r#"deprecated since v1.30; use the "appArmorProfile" field instead"#);
        }
    }
}

fn retired_drivers(volume: &Volume, path: &Path, report: &mut Report) {
    if volume.git_repo.is_some() {
        report.warn(format!("{path}.gitRepo: deprecated in v1.11, and disabled by default in v1.33+"));
    }
    let drivers = [
        ("photonPersistentDisk", volume.photon_persistent_disk.is_some(), 11, 16),
        ("scaleIO", volume.scale_io.is_some(), 16, 22),
        ("flocker", volume.flocker.is_some(), 22, 25),
        ("storageOS", volume.storageos.is_some(), 22, 25),
        ("quobyte", volume.quobyte.is_some(), 22, 25),
        ("glusterfs", volume.glusterfs.is_some(), 25, 26),
        ("cephfs", volume.cephfs.is_some(), 28, 31),
        ("rbd", volume.rbd.is_some(), 28, 31),
    ];
    for (driver, _, deprecated, removed) in drivers.iter().filter(|driver| driver.1) {
        report.warn(format!("{path}.{driver}: deprecated in v1.{deprecated}, non-functional in v1.{removed}+"));
    }
    if let Some(template) = volume.ephemeral.as_ref().and_then(|source| source.volume_claim_template.as_ref()) {
        claim::warn_of_spec(&template.spec, &path.child("ephemeral.volumeClaimTemplate.spec"), report);
    }
}

fn repeats(spec: &PodSpec, path: &Path, report: &mut Report) {
    let mut seen = HashSet::new();
    for (path, alias) in spec.host_aliases.at(&path.child("hostAliases")).filter(|(_, alias)| !seen.insert(&alias.ip)) {
        report.warn(format!("{path}.ip: duplicate ip {:?}", alias.ip));
    }
    let mut seen = HashSet::new();
    for (path, secret) in spec.image_pull_secrets.at(&path.child("imagePullSecrets")) {
        if !seen.insert(&secret.name) {
            report.warn(format!("{path}.name: duplicate name {:?}", secret.name));
        }
        if secret.name.is_empty() {
            report.warn(format!(r#"{path}.name: invalid empty name """#));
        }
    }
}

fn fractional_bytes(amounts: &ResourceAmounts, list: &Path, report: &mut Report) {
    for name in ["memory", "ephemeral-storage"] {
        if let Some(amount) = amounts.get(name).filter(|amount| !amount.is_whole()) {
            report.warn(format!(r#"{list}[{name}]: fractional byte value "{amount}" is invalid, must be an integer"#));
        }
    }
}

/// Defining a variable again is fine if the new value builds on the old.
fn hidden_variables(container: &Container, path: &Path, report: &mut Report) {
    let mut seen = HashSet::new();
    for (path, variable) in container.env.at(&path.child("env")).filter(|(_, variable)| !seen.insert(&variable.name)) {
        let (value, reference) = (variable.value.text(), format!("$({})", variable.name));
        if value == reference || !value.contains(&reference) {
            let name = &variable.name;
            report
                .warn(format!("{path}: hides previous definition of {name:?}, which may be dropped when using apply"));
        }
    }
}
