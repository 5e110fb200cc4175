//! Validates an embedded resource within a custom object.

use serde_json::{Value, json};

use crate::kinds::{Policy, metadata, names};
use crate::schema::field::{Path, Report};
use crate::schema::structural::Node;
use crate::unstructured;

const POLICY: Policy = Policy { check_name: names::path_segment_name, ..Policy::UNCHECKED_FINALIZERS };

pub fn check(root: &Node, object: &Value, report: &mut Report) {
    root.walk(object, &Path::default(), &mut |node, value, path| {
        if node.is_embedded() && value.is_object() {
            check_type(value, path, report);
            value.get("metadata").into_iter().for_each(|metadata| check_metadata(metadata, path, report));
        }
    });
}

fn check_type(object: &Value, path: &Path, report: &mut Report) {
    for field in ["apiVersion", "kind"] {
        let path = path.child(field);
        match object.get(field).map(|value| (value, value.as_str())) {
            None => report.required(&path, ""),
            Some((value, None)) => report.invalid(&path, value, "must be a string"),
            Some((_, Some(""))) => report.invalid(&path, "", "must not be empty"),
            Some((_, Some(kind))) if field == "kind" => report.check(&path, kind, names::kind),
            Some((_, Some(text))) if text.matches('/').count() > 1 => {
                report.invalid(&path, text, format!("unexpected GroupVersion string: {text}"));
            }
            Some(_) => {}
        }
    }
}

fn check_metadata(metadata: &Value, path: &Path, report: &mut Report) {
    let (mut object, mut faults) = (json!({"metadata": metadata}), Report::default());
    // An embedded resource needs no name.
    unstructured::set_if_zero(&mut object, "metadata.name", "unnamed");
    metadata::validate(
        &object,
        None,
        !unstructured::text(&object, "metadata.namespace").is_empty(),
        &POLICY,
        &mut faults,
    );
    for fault in faults.errors {
        report.add(fault.fault, &path.child(fault.path.as_str()), fault.value, fault.detail);
    }
}
