//! PersistentVolumeClaims.

use serde_json::Value;

use super::pass_spec;
use crate::host::context::{Context, refuse};
use crate::kinds::claim::CLASS_ANNOTATION;
use crate::schema::field::{Path, Report};
use crate::unstructured;

const PASSED: [&str; 7] = [
    "accessModes",
    "resources",
    "storageClassName",
    "volumeMode",
    "volumeAttributesClassName",
    "dataSource",
    "dataSourceRef",
];

/// The volume is left out: which one the copy names is settled when it is made.
pub fn translate(context: &Context, claim: &Value, copy: &mut Value, report: &mut Report) {
    pass_spec(claim, copy, &PASSED, &["volumeName"], report);
    if let Some(class) = claim["metadata"]["annotations"].get(CLASS_ANNOTATION) {
        unstructured::put(copy, "spec.storageClassName", class.clone());
    }
    for field in ["spec.dataSource", "spec.dataSourceRef"] {
        let Some(source) = unstructured::get_mut(copy, field) else { continue };
        let is_own_claim = source["kind"] == "PersistentVolumeClaim"
            && ["apiGroup", "namespace"].iter().all(|part| unstructured::text(source, part).is_empty());
        if !is_own_claim {
            refuse(report, &Path::new(field), "only a claim in the same namespace can be a source");
        }
        context.rename(source, "name");
    }
}
