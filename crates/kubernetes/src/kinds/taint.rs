//! Checks taints, and matches them with tolerations.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::names;
use super::optional::{OptionalList, OptionalText};
use super::pod::check::scheduling::TAINT_EFFECTS;
use crate::schema::field::{Fault, Path, Report};

pub const NO_SCHEDULE: &str = "NoSchedule";
pub const NO_EXECUTE: &str = "NoExecute";
pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

pub fn check(taints: &[Taint], list: &Path, report: &mut Report) {
    let mut seen = HashSet::new();
    for (path, taint) in taints.at(list) {
        report.check(&path.child("key"), &taint.key, names::qualified_name);
        let faults = names::label_value(taint.value.text());
        if !faults.is_empty() {
            report.invalid(&path.child("value"), &taint.value, faults.join(";"));
        }
        report.required_one_of(&path.child("effect"), &taint.effect, TAINT_EFFECTS);
        if !seen.insert((&taint.key, &taint.effect)) {
            let shown = serde_json::to_string(taint).ok();
            report.add(Fault::Duplicate, &path, shown, "taints must be unique by key and effect pair");
        }
    }
}

pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    toleration.effect.given().is_none_or(|effect| effect == taint.effect)
        && toleration.key.given().is_none_or(|key| key == taint.key)
        && (toleration.operator.text() == "Exists" || toleration.value.text() == taint.value.text())
}

/// The taints of an effect that none of the tolerations tolerates.
pub fn untolerated<'a>(
    taints: &'a [Taint],
    effect: &'a str,
    tolerations: &'a [Toleration],
) -> impl Iterator<Item = &'a Taint> {
    taints.iter().filter(move |taint| taint.effect == effect && !tolerations.iter().any(|own| tolerates(own, taint)))
}
