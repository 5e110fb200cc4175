//! Validates an update to a pod's spec, of which only a few fields are mutable.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::{Affinity, NodeAffinity, NodeSelectorTerm, PodSpec, Toleration};
use serde::Serialize;
use serde_json::json;

use super::within;
use crate::kinds::optional::{OptionalList, OptionalMap, OptionalText};
use crate::schema::field::{Path, Report};

const MUTABLE: &str = "`spec.containers[*].image`,`spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,\
    `spec.tolerations` (only additions to existing tolerations),\
    `spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)";

pub fn spec(new: &PodSpec, old: &PodSpec, report: &mut Report) {
    let path = Path::new("spec");
    for (list, new, old) in [
        ("containers", &new.containers[..], &old.containers[..]),
        ("initContainers", new.init_containers.items(), old.init_containers.items()),
    ] {
        if new.len() != old.len() {
            return report.forbidden(&path.child(list), "pod updates may not add or remove containers");
        }
    }
    if !deadline(new.active_deadline_seconds, old.active_deadline_seconds, report) {
        return;
    }
    tolerations(new.tolerations.items(), old.tolerations.items(), report);
    let old_gates: HashSet<_> = old.scheduling_gates.items().iter().map(|gate| &gate.name).collect();
    for (path, gate) in new.scheduling_gates.at(&path.child("schedulingGates")) {
        if !old_gates.contains(&gate.name) {
            let fault = format!("only deletion is allowed, but found new scheduling gate '{}'", gate.name);
            report.forbidden(&path.child("name"), fault);
        }
    }

    let is_gated = !old_gates.is_empty();
    if is_gated {
        narrowing(new, old, report);
    }
    let (new, old) = (fixed_part(new, is_gated), fixed_part(old, is_gated));
    if new != old {
        report.forbidden(
            &path,
            format!("pod updates may not change fields other than {MUTABLE}\n{}", changes(&old, &new)),
        );
    }
}

fn fixed_part(spec: &PodSpec, is_gated: bool) -> PodSpec {
    let mut spec = PodSpec { active_deadline_seconds: None, tolerations: None, scheduling_gates: None, ..spec.clone() };
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        container.image = None;
    }
    if is_gated {
        forget_node_choice(&mut spec);
    }
    spec
}

/// Clears the node selector and the node affinity, for comparing the rest.
pub fn forget_node_choice(spec: &mut PodSpec) {
    spec.node_selector = None;
    spec.affinity = Some(Affinity { node_affinity: None, ..spec.affinity.take().unwrap_or_default() });
}

/// What differs, as a JSON patch.
fn changes<T: Serialize>(old: &T, new: &T) -> String {
    json_patch::diff(&json!(old), &json!(new)).to_string()
}

/// Returns whether the rest of the update is worth checking.
fn deadline(new: Option<i64>, old: Option<i64>, report: &mut Report) -> bool {
    let path = Path::new("spec.activeDeadlineSeconds");
    let before = report.errors.len();
    within(new, 0, i32::MAX, &path, report);
    if report.errors.len() > before {
        return false;
    }
    match (new, old) {
        (Some(new), Some(old)) if new > old => {
            report.invalid(&path, new, "must be less than or equal to previous value");
            return false;
        }
        (None, Some(_)) => report.invalid(&path, new, "must not update from a positive integer to nil value"),
        _ => {}
    }
    true
}

fn tolerations(new: &[Toleration], old: &[Toleration], report: &mut Report) {
    fn identity(it: &Toleration) -> [&str; 4] {
        [it.key.text(), it.operator.text(), it.value.text(), it.effect.text()]
    }
    let kept: HashSet<_> = new.iter().map(identity).collect();
    if !old.iter().all(|old| kept.contains(&identity(old))) {
        let why = "existing toleration can not be modified except its tolerationSeconds";
        report.forbidden(&Path::new("spec.tolerations"), why);
    }
}

/// While a pod has scheduling gates, its node selector and affinity may be narrowed.
fn narrowing(new: &PodSpec, old: &PodSpec, report: &mut Report) {
    let selector = new.node_selector.entries();
    if old.node_selector.entries().iter().any(|(key, value)| selector.get(key) != Some(value)) {
        let fault = "only additions to spec.nodeSelector are allowed (no mutations or deletions)";
        report.invalid(&Path::new("spec.nodeSelector"), &new.node_selector, fault);
    }

    let (new, old) = (required_terms(new), required_terms(old));
    let list = Path::new("spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms");
    if !old.is_empty() && new.len() != old.len() {
        return report.invalid(&list, new, "no additions/deletions to non-empty NodeSelectorTerms list are allowed");
    }
    for ((path, new), old) in new.at(&list).zip(old) {
        // An empty term matches no node, so adding to it would widen the choice.
        let is_narrower = *old != NodeSelectorTerm::default()
            && new.match_expressions.items().starts_with(old.match_expressions.items())
            && new.match_fields.items().starts_with(old.match_fields.items());
        if new != old && !is_narrower {
            report.invalid(&path, new, "only additions are allowed (no mutations or deletions)");
        }
    }
}

fn required_terms(spec: &PodSpec) -> &[NodeSelectorTerm] {
    match spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()) {
        Some(NodeAffinity { required_during_scheduling_ignored_during_execution: Some(required), .. }) => {
            &required.node_selector_terms
        }
        _ => &[],
    }
}

pub fn ephemeral_containers(new: &PodSpec, old: &PodSpec, report: &mut Report) {
    let by_name: HashMap<_, _> = new.ephemeral_containers.items().iter().map(|it| (&it.name, it)).collect();
    for old in old.ephemeral_containers.items() {
        let fault = match by_name.get(&old.name) {
            None => "removed\n".to_owned(),
            Some(new) if *new != old => format!("changed\n{}", changes(old, new)),
            Some(_) => continue,
        };
        let why = format!("existing ephemeral containers {:?} may not be {fault}", old.name);
        report.forbidden(&Path::new("spec.ephemeralContainers"), why);
    }
}
