//! Field sets across the versions of an API.
//!
//! An entry names fields as its own version does. Nearly always the versions agree; the table holds the built-in
//! fields that differ. Fields that a conversion webhook moves are not followed.

use std::borrow::Cow;

use super::set::FieldSet;

struct Renames {
    versions: [&'static str; 2],
    /// The path to the struct that holds the field, and the field's name in each version.
    fields: &'static [(&'static [&'static str], [&'static str; 2])],
}

const RENAMES: [Renames; 2] = [
    Renames {
        versions: ["v1", "events.k8s.io/v1"],
        fields: &[
            (&[], ["count", "deprecatedCount"]),
            (&[], ["firstTimestamp", "deprecatedFirstTimestamp"]),
            (&[], ["involvedObject", "regarding"]),
            (&[], ["lastTimestamp", "deprecatedLastTimestamp"]),
            (&[], ["message", "note"]),
            (&[], ["reportingComponent", "reportingController"]),
            (&[], ["source", "deprecatedSource"]),
        ],
    },
    Renames {
        versions: ["autoscaling/v1", "autoscaling/v2"],
        fields: &[
            (&["spec"], ["targetCPUUtilizationPercentage", "metrics"]),
            (&["status"], ["currentCPUUtilizationPercentage", "currentMetrics"]),
        ],
    },
];

/// The fields of `set`, which version `from` names, under the names of version `to`.
pub fn translate<'a>(set: &'a FieldSet, from: &str, to: &str) -> Cow<'a, FieldSet> {
    let mut set = Cow::Borrowed(set);
    for Renames { versions, fields } in &RENAMES {
        for &(parent, [first, second]) in *fields {
            if *versions == [from, to] {
                set.to_mut().rename(parent, first, second);
            } else if *versions == [to, from] {
                set.to_mut().rename(parent, second, first);
            }
        }
    }
    set
}
