//! Field sets across the versions of an API.
//!
//! An entry names fields as its own version does. Among built-in kinds only the autoscaler's versions disagree. Fields
//! that a custom resource's conversion webhook moves are not followed.

use std::borrow::Cow;

use super::set::FieldSet;

/// The path to a struct, and the name of its field in `autoscaling/v1` and in `autoscaling/v2`.
const AUTOSCALER_FIELDS: [(&[&str], &str, &str); 2] = [
    (&["spec"], "targetCPUUtilizationPercentage", "metrics"),
    (&["status"], "currentCPUUtilizationPercentage", "currentMetrics"),
];

/// The fields of `set`, which version `from` names, under the names of version `to`.
pub fn translate<'a>(set: &'a FieldSet, from: &str, to: &str) -> Cow<'a, FieldSet> {
    let mut set = Cow::Borrowed(set);
    for (parent, v1, v2) in AUTOSCALER_FIELDS {
        match (from, to) {
            ("autoscaling/v1", "autoscaling/v2") => set.to_mut().rename(parent, v1, v2),
            ("autoscaling/v2", "autoscaling/v1") => set.to_mut().rename(parent, v2, v1),
            _ => {}
        }
    }
    set
}

/// Ownership does not carry over from one group to another, not even between the two Event APIs.
pub fn same_group(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|api_version| api_version.split_once('/').map(|(group, _)| group));
    one == other
}
