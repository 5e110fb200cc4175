//! The Tenant kind.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::hosts::HOST;
use super::ownership::OWNER;
use super::preparation;
use super::spec::TenantSpec;
use crate::api::Resource;
use crate::kinds::{Column, Kind, Policy, SelectableField, Write, defaults, metadata, names, table};
use crate::schema::catalog::{ResourceInfo, SubresourceInfo};
use crate::schema::field::{Path, Report};
use crate::selectable;
use crate::status::{Status, Subject};

pub const API_VERSION: &str = "lodger.dev/v1alpha1";
pub const TENANTS: &str = "tenants.lodger.dev";
/// Keeps a deleted Tenant in sight until all of it is gone.
pub const FINALIZER: &str = "lodger.dev/remove-tenant";
pub const GROUP: &str = "lodger.dev";
const VERSION: &str = "v1alpha1";

pub fn resource() -> Arc<Resource> {
    let subresources = [
        ("diagnosis", "Diagnosis", "get"),
        ("kubeconfig", "KubeconfigRequest", "create"),
        ("revocation", "Revocation", "create"),
        ("rotation", "Rotation", "create"),
        ("status", "Tenant", "get patch update"),
    ];
    served("Tenant", &subresources, schema(), &Tenants)
}

/// A cluster-scoped kind of the management API. A subresource is a name, a kind and verbs.
pub fn served(
    kind: &str,
    subresources: &[(&str, &str, &str)],
    schema: Value,
    strategy: &'static dyn crate::kinds::Strategy,
) -> Arc<Resource> {
    let words = |text: &str| text.split(' ').map(String::from).collect();
    let subresource = |&(name, kind, verbs): &(&str, &str, &str)| SubresourceInfo {
        name: name.to_owned(),
        group: GROUP.to_owned(),
        version: VERSION.to_owned(),
        kind: kind.to_owned(),
        verbs: words(verbs),
    };
    let info = ResourceInfo {
        plural: format!("{}s", kind.to_lowercase()),
        singular: kind.to_lowercase(),
        kind: kind.to_owned(),
        namespaced: false,
        verbs: words("create delete deletecollection get list patch update watch"),
        short_names: Vec::new(),
        categories: Vec::new(),
        storage_version_hash: String::new(),
        subresources: subresources.iter().map(subresource).collect(),
    };
    Arc::new(Resource::custom(GROUP, VERSION, info, schema, strategy))
}

pub fn conditions_schema(description: &str) -> Value {
    let text = json!({"type": "string"});
    let condition = json!({"type": "object", "required": ["type", "status"], "properties": {
        "type": text, "status": text, "reason": text, "message": text,
        "lastTransitionTime": {"type": "string", "format": "date-time"},
        "observedGeneration": {"type": "integer", "format": "int64"},
    }});
    json!({
        "type": "array", "items": condition, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"],
        "description": description,
    })
}

fn schema() -> Value {
    json!({"type": "object", "description": "A Kubernetes cluster of its own, served by Lodger.", "properties": {
        "spec": TenantSpec::schema(),
        "status": {"type": "object", "description": "How the tenant is doing.", "properties": {
            "conditions": conditions_schema("Ready is true once the tenant answers requests and has what it starts with."),
        }},
    }})
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tenant {
    metadata: ObjectMeta,
    spec: Value,
    status: TenantStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TenantStatus {
    conditions: Vec<Condition>,
}

/// For a Tenant that does not come by the write path.
pub fn check(tenant: &Value) -> Result<(), Status> {
    let (name, mut report) = (defaults::text(tenant, "metadata.name"), Report::default());
    metadata::validate(tenant, None, false, &Tenants::POLICY, &mut report);
    TenantSpec::read(&tenant["spec"], &Path::new("spec"), &mut report);
    match report.errors.as_slice() {
        [] => Ok(()),
        errors => Err(Status::invalid(Subject { group: GROUP, kind: "Tenant", name }, errors)),
    }
}

struct Tenants;

impl Kind for Tenants {
    type View = Tenant;

    const POLICY: Policy = Policy { check_name: names::label_name, generation_follows: &["spec"], ..Policy::DEFAULT };
    const COLUMNS: &'static [Column] = &[
        table::NAME,
        Column::text("Status", "Ready, or the reason why not."),
        table::AGE,
        Column::wide("Owner", "Whose it is."),
        Column::wide("Host", "Where its pods run, unless that is the default host."),
        Column::wide("Controllers", "Who runs the workload controllers."),
        Column::wide("Message", "What is wrong, if anything is."),
    ];
    const FIELDS: &'static [SelectableField] = &[selectable!("spec.owner", "/spec/owner")];

    fn set_defaults(tenant: &mut Value) {
        defaults::set(tenant, "spec.controllers", "Builtin");
    }

    /// Replacing a Tenant with a manifest must not lose its owner or its host, nor until it is being deleted the finalizer.
    fn prepare(tenant: &mut Value, old: Option<&Value>, write: &Write) {
        defaults::set_if_zero(tenant, OWNER, old.map_or(write.user.name.as_str(), |old| defaults::text(old, OWNER)));
        old.and_then(|old| defaults::get(old, HOST))
            .into_iter()
            .for_each(|host| defaults::set(tenant, HOST, host.clone()));
        let is_deleting = defaults::get(tenant, "metadata.deletionTimestamp").is_some();
        if !is_deleting && !defaults::each(tenant, "metadata.finalizers").any(|finalizer| finalizer == FINALIZER) {
            defaults::push(tenant, "metadata.finalizers", FINALIZER);
        }
    }

    fn validate(tenant: &Tenant, old: Option<&Tenant>, _: &Write, report: &mut Report) {
        if let Some(old) = old {
            report.immutable(&Path::new("spec.cloneOf"), &tenant.spec["cloneOf"], &old.spec["cloneOf"]);
            let is_preparing = old.status.conditions.iter().any(|own| preparation::goes_on(&own.type_, &own.reason));
            let manifests = &tenant.spec["manifests"];
            if !is_preparing && !defaults::is_zero(manifests) && *manifests != old.spec["manifests"] {
                report.forbidden(&Path::new("spec.manifests"), "they are applied only when the tenant is created");
            }
        }
        let spec = TenantSpec::read(&tenant.spec, &Path::new("spec"), report);
        if let Some(oidc) = spec.as_ref().and_then(|spec| spec.settings.oidc.as_ref()) {
            oidc.validate(&Path::new("spec.oidc"), report);
        }
        metadata::conditions(&tenant.status.conditions, &Path::new("status.conditions"), report);
    }

    fn cells(tenant: &Tenant, now: Timestamp) -> Vec<Value> {
        let trouble = tenant.status.conditions.iter().find(|condition| condition.status != "True");
        let status = match trouble {
            _ if tenant.metadata.deletion_timestamp.is_some() => "Terminating",
            Some(condition) => &condition.reason,
            None if tenant.spec["asleep"] == true => "Asleep",
            None => "Ready",
        };
        let message = trouble.map_or("", |condition| &condition.message);
        vec![
            table::name(&tenant.metadata),
            status.into(),
            table::age(&tenant.metadata, now),
            tenant.spec["owner"].clone(),
            tenant.spec["host"].as_str().unwrap_or_default().into(),
            tenant.spec["controllers"].clone(),
            message.into(),
        ]
    }
}
