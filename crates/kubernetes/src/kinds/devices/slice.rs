//! ResourceSlices, in which a driver lists its devices.

use std::sync::LazyLock;

use jiff::Timestamp;
use k8s_openapi::api::resource::v1::{Device, DeviceAttribute, ResourceSlice, ResourceSliceSpec};
use regex::Regex;
use serde_json::Value;

use super::{MAX_ITEMS, check_attribute_name, check_pool_name, distinct, each};
use crate::kinds::optional::{OptionalList, OptionalMap, OptionalText};
use crate::kinds::table::{self, AGE, NAME, cells, selectable};
use crate::kinds::{Column, Kind, Policy, SelectableField, Write, names, node_selector};
use crate::schema::field::{Path, Report};
use crate::unstructured;

const MAX_VALUE_BYTES: usize = 64;
const GATED_DEVICE_FIELDS: &[&str] = &[
    "allNodes",
    "allowMultipleAllocations",
    "bindingConditions",
    "bindingFailureConditions",
    "bindsToNode",
    "consumesCounters",
    "nodeName",
    "nodeSelector",
    "taints",
];

static SEMANTIC_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    let number = "(0|[1-9][0-9]*)";
    let tag = format!("({number}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)");
    let build = "[0-9A-Za-z-]+";
    Regex::new(&format!(r"^{number}(\.{number}){{2}}(-{tag}(\.{tag})*)?(\+{build}(\.{build})*)?$"))
        .expect("the pattern is well formed")
});

pub struct ResourceSlices;

impl Kind for ResourceSlices {
    type View = ResourceSlice;

    const POLICY: Policy = Policy { generation_follows: &["spec"], ..super::POLICY };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Node", "The node that has the devices."),
        Column::text("Driver", "Their driver."),
        Column::text("Pool", "The pool that they belong to."),
        AGE,
    ];
    const FIELDS: &'static [SelectableField] =
        &[selectable!("spec.nodeName", "/spec/nodeName"), selectable!("spec.driver", "/spec/driver")];

    fn prepare(slice: &mut Value, _: Option<&Value>, _: &Write) {
        unstructured::remove_all(slice, "spec", &["perDeviceNodeSelection", "sharedCounters"]);
        unstructured::remove_all(slice, "spec.devices", GATED_DEVICE_FIELDS);
        unstructured::walk(slice, "spec.devices.capacity", &mut |capacities| {
            for capacity in capacities.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
                unstructured::remove(capacity, "requestPolicy");
            }
        });
    }

    fn validate(
        ResourceSlice { spec, .. }: &ResourceSlice,
        old: Option<&ResourceSlice>,
        _: &Write,
        report: &mut Report,
    ) {
        let (driver, pool) = (Path::new("spec.driver"), Path::new("spec.pool"));
        report.driver_name(&driver, &spec.driver);
        check_pool_name(&spec.pool.name, &pool.child("name"), report);
        if spec.pool.resource_slice_count <= 0 {
            report.invalid(
                &pool.child("resourceSliceCount"),
                spec.pool.resource_slice_count,
                "must be greater than zero",
            );
        }
        if spec.pool.generation < 0 {
            report.invalid(&pool.child("generation"), spec.pool.generation, "must be greater than or equal to zero");
        }
        if let Some(old) = old {
            report.immutable(&pool.child("name"), &spec.pool.name, &old.spec.pool.name);
            report.immutable(&driver, &spec.driver, &old.spec.driver);
            report.immutable(&Path::new("spec.nodeName"), &spec.node_name, &old.spec.node_name);
        }
        check_nodes(spec, report);
        each(spec.devices.items(), 128, &Path::new("spec.devices"), report, check_device);
        distinct(spec.devices.items(), Some("name"), |device| &device.name, &Path::new("spec.devices"), report);
    }

    fn cells(ResourceSlice { metadata, spec }: &ResourceSlice, now: Timestamp) -> Vec<Value> {
        cells![table::name(metadata), spec.node_name.text(), &*spec.driver, &*spec.pool.name, table::age(metadata, now)]
    }
}

fn check_nodes(spec: &ResourceSliceSpec, report: &mut Report) {
    let path = Path::new("spec");
    match spec.node_name.as_deref() {
        Some("") => report.invalid(&path.child("nodeName"), "", "must be either unset or set to a non-empty string"),
        _ => report.check_present(&path.child("nodeName"), &spec.node_name, names::dns_subdomain),
    }
    if let Some(selector) = &spec.node_selector {
        node_selector::check(selector, &path.child("nodeSelector"), report);
        let terms = &selector.node_selector_terms;
        if terms.len() != 1 {
            report.invalid(
                &path.child("nodeSelector.nodeSelectorTerms"),
                terms,
                "must have exactly one node selector term",
            );
        }
    }
    if spec.all_nodes == Some(false) {
        report.invalid(&path.child("allNodes"), false, "must be either unset or set to true");
    }
    let ways = [
        ("`nodeName`", spec.node_name.given().is_some()),
        ("`nodeSelector`", spec.node_selector.is_some()),
        ("`allNodes`", spec.all_nodes == Some(true)),
    ];
    let used: Vec<_> = ways.iter().filter(|(_, is_used)| *is_used).map(|(field, _)| *field).collect();
    let rule = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required";
    match used.len() {
        0 => report.required(&path, rule),
        1 => {}
        _ => report.invalid(&path, format!("{{{}}}", used.join(", ")), format!("{rule}, but multiple fields are set")),
    }
}

fn check_device(device: &Device, path: &Path, report: &mut Report) {
    report.check(&path.child("name"), &device.name, names::dns_label);
    let count = device.attributes.entries().len() + device.capacity.entries().len();
    if count > MAX_ITEMS {
        report.invalid(
            path,
            count,
            format!("the total number of attributes and capacities must not exceed {MAX_ITEMS}"),
        );
    }
    for (name, attribute) in device.attributes.entries() {
        let path = path.child("attributes").key(name);
        check_attribute_name(name, &path, report);
        check_attribute(attribute, &path, report);
    }
    for name in device.capacity.entries().keys() {
        check_attribute_name(name, &path.child("capacity").key(name), report);
    }
}

fn check_attribute(attribute: &DeviceAttribute, path: &Path, report: &mut Report) {
    let DeviceAttribute { bool, int, string, version } = attribute;
    report.max_bytes(&path.child("string"), string.text(), MAX_VALUE_BYTES);
    if version.as_ref().is_some_and(|version| !SEMANTIC_VERSION.is_match(version)) {
        report.invalid(&path.child("version"), version, "must be a string compatible with semver.org spec 2.0.0");
    }
    report.max_bytes(&path.child("version"), version.text(), MAX_VALUE_BYTES);
    match [bool.is_some(), int.is_some(), string.is_some(), version.is_some()].iter().filter(|is_set| **is_set).count()
    {
        0 => report.required(path, "exactly one value must be specified"),
        1 => {}
        _ => report.invalid(path, attribute, "exactly one value must be specified"),
    }
}
