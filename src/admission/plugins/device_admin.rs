//! Administrative access to devices is only for the namespaces that are labelled for it.

use serde_json::Value;

use super::Plugin;
use crate::cluster::{Attributes, Operation};
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status, Subject};
use crate::store::Key;
use crate::unstructured::get;

const GROUP: &str = "resource.k8s.io";
const LABEL: &str = "resource.kubernetes.io/admin-access";
const REQUESTS: &str = "spec.devices.requests";
const RESULTS: &str = "status.allocation.devices.results";

pub struct DeviceAdmin;

impl Plugin for DeviceAdmin {
    fn applies(&self, attributes: &Attributes) -> bool {
        attributes.group == GROUP && matches!(attributes.resource, "resourceclaims" | "resourceclaimtemplates")
    }

    fn validate(&self, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let Some(object) = object else { return Ok(()) };
        let (kind, claim) = match attributes.resource {
            "resourceclaims" => ("ResourceClaim", object),
            _ => ("ResourceClaimTemplate", &object["spec"]),
        };
        let granted = |claim| first_marked(claim, RESULTS, "adminAccess");
        let wanted = match attributes.operation {
            Operation::Create => first_marked(claim, REQUESTS, "exactly.adminAccess"),
            _ => granted(claim).filter(|_| attributes.old.and_then(granted).is_none()),
        };
        let Some(path) = wanted else { return Ok(()) };
        let namespace = attributes.store.peek(&Key::new("namespaces", "", attributes.key.namespace()));
        if namespace.is_some_and(|namespace| namespace.meta().labels.get(LABEL) == Some("true")) {
            return Ok(());
        }
        let mut report = Report::default();
        let rule = format!("admin access to devices requires the `{LABEL}: true` label on the containing namespace");
        report.forbidden(&path.child("adminAccess"), rule);
        Err(Status::invalid(Subject { group: GROUP, kind, name: attributes.key.name() }, &report.errors))
    }
}

/// The first item of `list` whose `flag` is true.
fn first_marked(claim: &Value, list: &str, flag: &str) -> Option<Path> {
    let index = get(claim, list)?.as_array()?.iter().position(|item| get(item, flag) == Some(&Value::Bool(true)))?;
    Some(Path::new(list).index(index))
}
