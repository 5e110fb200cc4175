//! ConfigMaps, and the rules that Secrets share with them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::optional::OptionalMap;
use super::table::{self, AGE, NAME, cells};
use super::{Column, Kind, Policy, Write, names};
use crate::schema::field::{Path, Report};

pub(super) const MAX_DATA_BYTES: usize = 1024 * 1024;

pub struct ConfigMaps;

impl Kind for ConfigMaps {
    type View = ConfigMap;

    const POLICY: Policy = Policy::DEFAULT;
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Data", "The number of keys."), AGE];

    fn validate(map: &ConfigMap, old: Option<&ConfigMap>, _: &Write, report: &mut Report) {
        let (data, binary_data) = (map.data.entries(), map.binary_data.entries());
        if let Some(old) = old.filter(|old| old.immutable == Some(true)) {
            let changes = [
                ("immutable", map.immutable != old.immutable),
                ("data", data != old.data.entries()),
                ("binaryData", binary_data != old.binary_data.entries()),
            ];
            forbid_changes(&changes, report);
        }
        for key in data.keys() {
            check_key("data", key, report);
            if binary_data.contains_key(key) {
                report.invalid(&Path::new("data").key(key), key, "duplicate of key present in binaryData");
            }
        }
        binary_data.keys().for_each(|key| check_key("binaryData", key, report));
        let sizes = data.values().map(String::len).chain(binary_data.values().map(|bytes| bytes.0.len()));
        if sizes.sum::<usize>() > MAX_DATA_BYTES {
            report.too_long(&Path::default().key(""), MAX_DATA_BYTES);
        }
    }

    fn cells(map: &ConfigMap, now: Timestamp) -> Vec<Value> {
        let keys = map.data.entries().len() + map.binary_data.entries().len();
        cells![table::name(&map.metadata), keys, table::age(&map.metadata, now)]
    }
}

pub(super) fn check_key(field: &str, key: &str, report: &mut Report) {
    for fault in names::config_key(key) {
        report.invalid(&Path::new(field).key(key), key, fault);
    }
}

/// Reports each field of an immutable object that has changed.
pub(super) fn forbid_changes(changes: &[(&str, bool)], report: &mut Report) {
    for (field, _) in changes.iter().filter(|(_, has_changed)| *has_changed) {
        report.forbidden(&Path::new(field), "field is immutable when `immutable` is set");
    }
}
