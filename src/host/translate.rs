//! From a tenant's object to the host's. Nothing here does I/O.
//!
//! Whatever names another object is given that object's host name, whatever selects is confined to the tenant, and what
//! is not known is refused.

mod claim;
pub mod data;
mod difference;
mod ingress;
mod network;
pub mod pod;
mod selectors;

use std::net::SocketAddr;

use serde_json::{Map, Value, json};
use uuid::Uuid;

pub use self::difference::{difference, merge_patch};
use super::isolation::metadata;
use super::isolation::network::Surroundings;
use super::kind::Kind;
use super::names::{self, Tenant};
use super::record::Source;
use super::settings::HostSettings;
use crate::api::base::ServiceAddresses;
use crate::isolation::Isolation;
use crate::kinds::defaults;
use crate::schema::field::{Path, Report};
use crate::status::{Result, Status, Subject};
use crate::store::Store;

/// All that a translation depends on, besides its object.
pub struct Context<'a> {
    pub installation: Uuid,
    pub tenant: Tenant<'a>,
    pub store: &'a Store,
    /// The tenant's namespace.
    pub namespace: &'a str,
    /// The host's namespace.
    pub home: &'a str,
    pub settings: &'a HostSettings,
    /// The tenant's, with the config's defaults.
    pub isolation: Isolation,
    /// The DNS address is the tenant's own, once it has one.
    pub services: ServiceAddresses,
    /// The shared DNS port.
    pub dns: SocketAddr,
    pub dns_ports: DnsPorts,
    pub host: &'a (dyn HostFacts + Sync),
}

/// Where the tenant's DNS queries arrive, once the host has translated the Service's address.
#[derive(Clone, Copy)]
pub struct DnsPorts {
    pub own: Option<u16>,
    /// Whether any of its pods may ask at the shared port.
    pub shared: bool,
}

impl DnsPorts {
    pub const SHARED: Self = Self { own: None, shared: true };
}

/// What is known of the host without asking it.
pub trait HostFacts {
    /// Whether the host has this class or node, and shows it to tenants.
    fn shows(&self, resource: &str, name: &str) -> bool;
    /// The name of a runtime class that it shows, and that has this handler.
    fn runtime_class_of(&self, _handler: &str) -> Option<String> {
        None
    }
    /// Whether the host has given this address to a live pod of the tenant.
    fn has_pod_at(&self, tenant: Uuid, address: std::net::IpAddr) -> bool;
    /// Whether its kubelets check that a pod could have pulled an image that they have already.
    fn checks_cached_images(&self) -> bool;
    /// What the fence of the tenant with this name is open to.
    fn surroundings(&self, tenant: &str) -> Surroundings;
}

impl Context<'_> {
    /// The host name of an object in the same namespace.
    fn name(&self, name: &str) -> Value {
        self.tenant.object(self.namespace, name, "").as_str().into()
    }

    /// Translates the names at a path, which passes through lists.
    fn rename(&self, object: &mut Value, path: &str) {
        defaults::walk(object, path, &mut |name| {
            if let Some(own) = name.as_str().filter(|own| !own.is_empty()) {
                *name = self.name(own);
            }
        });
    }

    /// A host object with no content yet, marked with whose it is.
    pub fn shell(&self, source: &Source, uid: &str) -> Value {
        let mut labels = self.namespace_scope();
        labels.insert(names::INSTALLATION_LABEL.to_owned(), json!(self.installation));
        labels.insert(names::TENANT_LABEL.to_owned(), json!(self.tenant.name));
        let annotations = json!({names::NAME_ANNOTATION: source.name, names::UID_ANNOTATION: uid});
        let metadata = json!({"name": source.host_name(self.tenant), "labels": labels, "annotations": annotations});
        json!({"apiVersion": source.kind.api().api_version(), "kind": source.kind.api().kind, "metadata": metadata})
    }

    pub fn tenant_scope(&self) -> Map<String, Value> {
        Map::from_iter([(names::TENANT_UID_LABEL.to_owned(), json!(self.tenant.uid))])
    }

    fn namespace_scope(&self) -> Map<String, Value> {
        let mut labels = self.tenant_scope();
        labels.insert(names::NAMESPACE_LABEL.to_owned(), json!(self.namespace));
        labels
    }
}

/// The host's copy of an object, or nothing if it stays off the host.
pub fn translate(context: &Context, source: &Source, object: &Value) -> Result<Option<Value>> {
    if !goes_to_host(source.kind, object) {
        return Ok(None);
    }
    let mut copy = context.shell(source, defaults::text(object, "metadata.uid"));
    let mut report = Report::default();
    let write = match source.kind {
        Kind::Pod => pod::translate,
        Kind::Tokens => return Err(Status::internal("tokens are issued, not translated")),
        Kind::Fence | Kind::Quota => return Err(Status::internal("a barrier is a copy of nothing")),
        Kind::Imported(_) | Kind::MadeSecret => return Err(Status::internal("an import goes by its declaration")),
        Kind::ConfigMap => data::config_map,
        Kind::Secret => data::secret,
        Kind::Service => network::service,
        Kind::EndpointSlice => network::endpoint_slice,
        Kind::NetworkPolicy => network::policy,
        Kind::Claim => claim::translate,
        Kind::Ingress => ingress::translate,
        Kind::Budget => data::budget,
    };
    write(context, object, &mut copy, &mut report);
    if matches!(source.kind, Kind::Service | Kind::Claim) {
        metadata::pass(&context.isolation, object, &mut copy);
    }
    conclude(source, &report).map(|()| Some(copy))
}

pub fn conclude(source: &Source, report: &Report) -> Result<()> {
    let api = source.kind.api();
    match report.errors.as_slice() {
        [] => Ok(()),
        errors => Err(Status::invalid(Subject { group: api.group(), kind: api.kind, name: &source.name }, errors)),
    }
}

pub fn goes_to_host(kind: Kind, object: &Value) -> bool {
    match kind {
        Kind::Service => defaults::text(object, "spec.type") != "ExternalName",
        Kind::EndpointSlice => network::is_hand_written(object),
        _ => true,
    }
}

/// The ConfigMaps and Secrets that an object's copy names.
pub fn dependencies(kind: Kind, object: &Value) -> Vec<Source> {
    let namespace = defaults::text(object, "metadata.namespace");
    let named = match kind {
        Kind::Pod => pod::references(object),
        Kind::Ingress => ingress::references(object),
        _ => Vec::new(),
    };
    // A name that no object can have is left dangling on the host, as it is in the tenant.
    let possible =
        named.iter().filter(|(kind, name)| kind.is_on_demand() && crate::schema::names::dns_subdomain(name).is_empty());
    let mut sources: Vec<_> = possible.map(|(kind, name)| Source::new(*kind, namespace, name, "")).collect();
    sources.sort();
    sources.dedup();
    sources
}

/// Every value at a dotted path, which passes through lists.
pub fn values_at<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().flat_map(|item| values_at(item, path)).collect(),
        _ if path.is_empty() => vec![value],
        _ => {
            let (name, rest) = path.split_once('.').unwrap_or((path, ""));
            value.get(name).map_or_else(Vec::new, |field| values_at(field, rest))
        }
    }
}

pub fn refuse(report: &mut Report, path: &Path, why: &str) {
    report.forbidden(path, format!("not available on this shared host: {why}"));
}

/// Copies the `passed` fields of `spec`, and refuses any other that the caller has not `handled`.
fn pass_spec(object: &Value, copy: &mut Value, passed: &[&str], handled: &[&str], report: &mut Report) {
    for (field, value) in object.get("spec").and_then(Value::as_object).into_iter().flatten() {
        if passed.contains(&field.as_str()) {
            defaults::merge(copy, "spec", [(field.clone(), value.clone())]);
        } else if !handled.contains(&field.as_str()) {
            refuse(report, &Path::new("spec").child(field), "it could reach what is not the tenant's");
        }
    }
}

#[cfg(test)]
mod tests;
