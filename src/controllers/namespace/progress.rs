//! The content that remains in a terminating namespace, and the conditions that report it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::status::Status;
use crate::store::Object;

/// Listing more failures would only make the Namespace object large.
const MAX_FAILURES_LISTED: usize = 10;

#[derive(Default)]
pub struct DeletionProgress {
    /// Kubernetes counts nothing until the pods are gone.
    pub waits_for_pods: bool,
    /// The aggregated group versions that may have objects but are unavailable.
    undiscovered: Vec<String>,
    /// Objects by `plural.group`.
    resources: BTreeMap<String, usize>,
    finalizers: BTreeMap<String, usize>,
    /// The first message for each resource.
    failures: BTreeMap<String, String>,
}

impl DeletionProgress {
    pub fn of(left: &[Arc<Object>], failures: &[Status]) -> Self {
        let waits_for_pods = left.iter().any(|object| object.key().resource() == "pods");
        let mut progress = Self { waits_for_pods, ..Self::default() };
        for object in left.iter().filter(|_| !waits_for_pods) {
            progress.count(object.key().resource(), object.meta().finalizers.iter().map(AsRef::as_ref));
        }
        for failure in failures {
            let resource = failure.details.as_ref().map(|details| details.kind.clone()).unwrap_or_default();
            progress.note_failure(resource, failure);
        }
        progress
    }

    pub fn note_failure(&mut self, resource: String, failure: &Status) {
        let listed = self.failures.entry(resource).or_insert_with(|| failure.message.clone());
        // Keeps the message that sorts first, so that the condition does not depend on the order in which deletions
        // end.
        *listed = failure.message.clone().min(std::mem::take(listed));
    }

    pub fn note_undiscovered(&mut self, group_versions: Vec<String>) {
        self.undiscovered = group_versions;
        self.undiscovered.sort();
    }

    pub fn count<'a>(&mut self, resource: &str, finalizers: impl Iterator<Item = &'a str>) {
        let resource = if resource.contains('.') { resource.to_owned() } else { format!("{resource}.") };
        *self.resources.entry(resource).or_default() += 1;
        finalizers.for_each(|finalizer| *self.finalizers.entry(finalizer.to_owned()).or_default() += 1);
    }

    pub fn is_done(&self) -> bool {
        !self.waits_for_pods && self.resources.is_empty() && self.failures.is_empty() && self.undiscovered.is_empty()
    }

    /// The messages match kube-controller-manager's exactly. Otherwise the two would keep overwriting each other.
    pub fn conditions(&self) -> [Value; 5] {
        let list_counts = |opening: &str, counts: &BTreeMap<String, usize>, link: &str| {
            let mut parts: Vec<_> =
                counts.iter().map(|(name, count)| format!("{name} {link} {count} resource instances")).collect();
            parts.sort();
            (!parts.is_empty()).then(|| format!("{opening}: {}", parts.join(", ")))
        };
        let listed: Vec<_> = self.failures.values().take(MAX_FAILURES_LISTED).map(String::as_str).collect();
        let failed = (!listed.is_empty()).then(|| {
            format!("Failed to delete all resource types, {} remaining: {}", self.failures.len(), listed.join(", "))
        });
        let stale: Vec<_> =
            self.undiscovered.iter().map(|own| format!("{own}: stale GroupVersion discovery: {own}")).collect();
        let undiscovered = (!stale.is_empty()).then(|| {
            let opening = format!("Discovery failed for some groups, {} failing", stale.len());
            format!("{opening}: unable to retrieve the complete list of server APIs: {}", stale.join(", "))
        });
        let remaining = list_counts("Some resources are remaining", &self.resources, "has");
        let finalizing = list_counts("Some content in the namespace has finalizers remaining", &self.finalizers, "in");
        [
            condition(
                "DeletionDiscoveryFailure",
                ["ResourcesDiscovered", "All resources successfully discovered"],
                Some("DiscoveryFailed").zip(undiscovered),
            ),
            condition(
                "DeletionGroupVersionParsingFailure",
                ["ParsedGroupVersions", "All legacy kube types successfully parsed"],
                None,
            ),
            condition(
                "DeletionContentFailure",
                ["ContentDeleted", "All content successfully deleted, may be waiting on finalization"],
                Some("ContentDeletionFailed").zip(failed),
            ),
            condition(
                "ContentRemaining",
                ["ContentRemoved", "All content successfully removed"],
                Some("SomeResourcesRemain").zip(remaining),
            ),
            condition(
                "FinalizersRemaining",
                ["ContentHasNoFinalizers", "All content-preserving finalizers finished"],
                Some("SomeFinalizersRemain").zip(finalizing),
            ),
        ]
    }
}

/// `healthy` and `problem` are each a reason and a message.
fn condition(name: &str, healthy: [&str; 2], problem: Option<(&str, String)>) -> Value {
    let (status, [reason, message]) = match &problem {
        Some((reason, message)) => ("True", [*reason, message.as_str()]),
        None => ("False", healthy),
    };
    json!({"type": format!("Namespace{name}"), "status": status, "reason": reason, "message": message})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unstructured::text;

    fn troubles(progress: &DeletionProgress) -> Vec<String> {
        let raised = progress.conditions().into_iter().filter(|condition| condition["status"] == "True");
        raised.map(|condition| text(&condition, "message").to_owned()).collect()
    }

    #[test]
    fn what_is_left_is_counted_by_resource_and_by_finalizer() {
        let mut progress = DeletionProgress::default();
        assert!(progress.is_done() && troubles(&progress).is_empty());
        progress.count("secrets", ["a.io/x"].into_iter());
        progress.count("deployments.apps", ["a.io/x", "b.io/y"].into_iter());
        assert!(!progress.is_done());
        assert_eq!(
            troubles(&progress),
            [
                "Some resources are remaining: deployments.apps has 1 resource instances, secrets. has 1 resource instances",
                "Some content in the namespace has finalizers remaining: a.io/x in 2 resource instances, b.io/y in 1 \
                 resource instances",
            ]
        );
    }

    #[test]
    fn a_failure_reads_the_same_in_any_order() {
        for messages in [["a", "b"], ["b", "a"]] {
            let progress = DeletionProgress::of(&[], &messages.map(Status::bad_request));
            assert!(!progress.is_done());
            assert_eq!(troubles(&progress), ["Failed to delete all resource types, 1 remaining: a"]);
        }
    }
}
