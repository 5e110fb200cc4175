//! Namespaces.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NamespaceSpec, NamespaceStatus};
use serde_json::{Value, json};

use super::optional::{OptionalList, OptionalText};
use super::table::{self, AGE, NAME, cells, selectable};
use super::view::Object;
use super::{Column, Kind, Policy, SelectableField, Subresource, Write, metadata, names};
use crate::schema::field::{Path, Report};
use crate::unstructured;

/// The finalizer that keeps a namespace until its content has been deleted.
pub const FINALIZER: &str = "kubernetes";

type Namespace = Object<NamespaceSpec, NamespaceStatus>;

pub struct Namespaces;

impl super::DeleteStrategy for Namespaces {
    fn precondition_failure(&self, field: &str, wanted: &str, actual: &str) -> Option<String> {
        Some(format!("Precondition failed: {field} in precondition: {wanted}, {field} in object meta: {actual}"))
    }

    fn mark(&self, marked: &mut Value, old: &Value, _: Timestamp) {
        unstructured::put(marked, "status.phase", "Terminating");
        unstructured::copy(marked, "metadata.deletionGracePeriodSeconds", old);
    }

    fn blocks_removal(&self, namespace: &Value) -> bool {
        unstructured::get(namespace, "spec.finalizers").is_some_and(|finalizers| !unstructured::is_zero(finalizers))
    }
}

impl Kind for Namespaces {
    type View = Namespace;

    const POLICY: Policy = Policy { check_name: names::label_name, returns_deleted_object: true, ..Policy::DEFAULT };
    const DELETION: &'static dyn super::DeleteStrategy = &Self;
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Status", "Active or Terminating."), AGE];
    const FIELDS: &'static [SelectableField] = &[selectable!("status.phase", "/status/phase")];

    fn set_defaults(namespace: &mut Value) {
        label_with_name(namespace);
        unstructured::set_if_zero(namespace, "status.phase", "Active");
    }

    fn prepare(namespace: &mut Value, old: Option<&Value>, write: &Write) {
        match (old, write.subresource) {
            (None, _) => {
                // A generated name is not known when defaults are set.
                label_with_name(namespace);
                unstructured::put(namespace, "status", json!({"phase": "Active"}));
                unstructured::set(namespace, "spec.finalizers", json!([]));
                if let Some(Value::Array(finalizers)) = unstructured::get_mut(namespace, "spec.finalizers")
                    && !finalizers.iter().any(|name| name == FINALIZER)
                {
                    finalizers.push(FINALIZER.into());
                }
            }
            (Some(old), Some(Subresource::Finalize)) => unstructured::copy(namespace, "status", old),
            (Some(old), _) => unstructured::copy(namespace, "spec", old),
        }
    }

    fn validate(namespace: &Namespace, _: Option<&Namespace>, write: &Write, report: &mut Report) {
        let list = Path::new("spec.finalizers");
        for (path, name) in namespace.spec.finalizers.at(&list) {
            report.check(if write.subresource.is_some() { &path } else { &list }, name, metadata::finalizer_name);
        }
        let (phase, when) = if namespace.metadata.deletion_timestamp.is_some() {
            ("Terminating", "not empty")
        } else {
            ("Active", "empty")
        };
        if write.is_status() && namespace.status.phase.text() != phase {
            let rule = format!("may only be '{phase}' if `deletionTimestamp` is {when}");
            report.invalid(&Path::new("status.Phase"), &namespace.status.phase, rule);
        }
    }

    fn cells(namespace: &Namespace, now: Timestamp) -> Vec<Value> {
        cells![table::name(&namespace.metadata), namespace.status.phase.text(), table::age(&namespace.metadata, now)]
    }
}

fn label_with_name(namespace: &mut Value) {
    let name = unstructured::text(namespace, "metadata.name");
    let label = (!name.is_empty()).then(|| ("kubernetes.io/metadata.name".to_owned(), name.into()));
    unstructured::merge(namespace, "metadata.labels", label);
}
