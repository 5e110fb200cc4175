//! PersistentVolumeClaims.

use serde_json::Value;

use super::{Context, conclude, pass_spec, refuse};
use crate::host::record::Source;
use crate::kinds::defaults;
use crate::schema::field::{Path, Report};
use crate::status::Result;

const PASSED: [&str; 7] = [
    "accessModes",
    "resources",
    "storageClassName",
    "volumeMode",
    "volumeAttributesClassName",
    "dataSource",
    "dataSourceRef",
];

/// The name of a claim's volume comes from the host. `old` is null for a new claim.
pub fn check_volume_name(source: &Source, claim: &Value, old: &Value) -> Result<()> {
    let mut report = Report::default();
    if defaults::text(claim, "spec.volumeName") != defaults::text(old, "spec.volumeName") {
        refuse(&mut report, &Path::new("spec.volumeName"), "the host chooses the volume; name a storage class");
    }
    conclude(source, &report)
}

pub fn translate(context: &Context, claim: &Value, copy: &mut Value, report: &mut Report) {
    pass_spec(claim, copy, &PASSED, &["volumeName"], report);
    for field in ["spec.dataSource", "spec.dataSourceRef"] {
        let Some(source) = defaults::get_mut(copy, field) else { continue };
        let is_own_claim = source["kind"] == "PersistentVolumeClaim"
            && ["apiGroup", "namespace"].iter().all(|part| defaults::text(source, part).is_empty());
        if !is_own_claim {
            refuse(report, &Path::new(field), "only a claim in the same namespace can be a source");
        }
        context.rename(source, "name");
    }
}
