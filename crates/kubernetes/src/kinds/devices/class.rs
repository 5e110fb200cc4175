//! DeviceClasses.

use jiff::Timestamp;
use k8s_openapi::api::resource::v1::DeviceClass;
use serde_json::Value;

use super::{MAX_ITEMS, check_opaque, check_selectors, each};
use crate::kinds::optional::OptionalList;
use crate::kinds::table::{self, AGE, NAME, cells};
use crate::kinds::{Column, Kind, Policy, Write};
use crate::schema::field::{Path, Report};
use crate::unstructured;

pub struct Classes;

impl Kind for Classes {
    type View = DeviceClass;

    const POLICY: Policy = Policy { generation_follows: &["spec"], ..super::POLICY };
    const COLUMNS: &'static [Column] = &[NAME, AGE];

    fn prepare(class: &mut Value, _: Option<&Value>, _: &Write) {
        unstructured::remove(class, "spec.extendedResourceName");
    }

    fn validate(class: &DeviceClass, _: Option<&DeviceClass>, _: &Write, report: &mut Report) {
        check_selectors(class.spec.selectors.items(), &Path::new("spec"), report);
        each(class.spec.config.items(), MAX_ITEMS, &Path::new("spec.config"), report, |config, path, report| {
            check_opaque(config.opaque.as_ref(), path, report);
        });
    }

    fn cells(class: &DeviceClass, now: Timestamp) -> Vec<Value> {
        cells![table::name(&class.metadata), table::age(&class.metadata, now)]
    }
}
