//! Rewrites the dump of a tenant that is being cloned or restored, so that the reconciler puts it on the host. Nothing
//! here does I/O.

use k8s_openapi::api::core::v1::ServiceSpec;
use k8s_openapi::api::networking::v1::IngressSpec;
use serde_json::{Value, json};

use super::config::HostConfig;
use super::kind::{Api, Kind};
use super::names::Tenant;
use super::origin::{KUBELET, is_built_in, is_from_host};
use super::record::{COPIES, HostNamespace, Source, SyncRecord};
use super::translate::goes_to_host;
use super::view::{self, meta};
use super::{finalizer, ingress_class};
use crate::kinds::optional::{OptionalList, OptionalText};
use crate::kinds::pod::has_ended;
use crate::status::Result;
use crate::store::{Dump, Object};
use crate::unstructured;

/// The tenant keeps whatever the host still has of it, and the rest is made again. What another installation has
/// is left alone, unless the tenant is to `take_over`.
pub fn restored(image: &mut Dump, has_host: bool, take_over: bool) -> Result<()> {
    if !has_host {
        return remove_import_finalizers(image);
    }
    for stored in image.list(COPIES) {
        let record: SyncRecord = stored.record()?;
        let pending_create = record.pending_create
            || matches!(record.source.kind, Kind::Pod | Kind::Service | Kind::NetworkPolicy | Kind::Claim);
        image.put_record(stored.key(), &SyncRecord { pending_create, restored: true, adopts: take_over, ..record })?;
    }
    if let Some(host_namespace) =
        image.get(&HostNamespace::key()).map(|host_namespace| host_namespace.record::<HostNamespace>()).transpose()?
    {
        image.put_record(&HostNamespace::key(), &HostNamespace { adopts: take_over, ..host_namespace })?;
    }
    // An Ingress with no record was off the host, and may have been for a class of the tenant's own that has gone.
    let had_host = image.get(&HostNamespace::key()).is_some();
    reset_unrecorded(image, |object| !had_host || object.key().resource() != Api::INGRESSES.storage)
}

/// For an image that has no records. Returns what the clone cannot share with its source.
pub fn cloned(config: &HostConfig, image: &mut Dump) -> Result<Vec<String>> {
    image.remove(|object| {
        is_from_host(object) || (object.key().resource() == Api::PODS.storage && object.meta().is_deleting())
    });
    let (mut unshared, mut kept_off) = (Vec::new(), Vec::new());
    for ingress in image.list(Api::INGRESSES.storage) {
        let value = ingress.view()?;
        let rules = view::spec::<IngressSpec>(&value).rules;
        let hosts: Vec<_> = rules.items().iter().filter_map(|rule| rule.host.as_deref()).collect();
        if !hosts.is_empty() && !ingress_class::of(&value).is_tenants_own(|key| image.get(key).cloned()) {
            let (path, hosts) = (ingress.key().path(), hosts.join(", "));
            unshared.push(format!("the Ingress {path} is not served until it has other host names than {hosts}"));
            kept_off.push(ingress.key().clone());
        }
    }
    let claims = image.list(Api::CLAIMS.storage);
    unshared.extend(claims.iter().map(|claim| format!("the claim {} gets a new volume", claim.key().path())));
    unshared.extend(clone_imports(config, image)?);
    reset_unrecorded(image, |object| !kept_off.contains(object.key()))?;
    Ok(unshared)
}

/// Takes from each object that has no record what a host gave it, and marks it as a pending create if it `is_wanted` there.
pub fn reset_unrecorded(image: &mut Dump, is_wanted: impl Fn(&Object) -> bool) -> Result<()> {
    let objects = image.objects().filter_map(|object| Some((Kind::of(object.key().resource())?, object.clone())));
    for (kind, object) in objects.filter(|(kind, _)| !kind.is_on_demand()).collect::<Vec<_>>() {
        let (source, mut value) = (Source::of(kind, &object), object.view::<Value>()?);
        let stays_off = is_built_in(object.key())
            || is_from_host(&object)
            || object.meta().is_deleting()
            || !goes_to_host(kind, &value)
            || (kind == Kind::Pod && has_ended(&value))
            || (kind == Kind::Ingress && ingress_class::of(&value).is_tenants_own(|key| image.get(key).cloned()));
        if stays_off || image.get(&source.record_key()).is_some() {
            continue;
        }
        match kind {
            Kind::Pod => unplace_pod(&mut value),
            Kind::Service => unplace_service(&mut value),
            Kind::Ingress => unstructured::put(&mut value, "status", json!({"loadBalancer": {}})),
            Kind::Claim => {
                unstructured::remove(&mut value, "spec.volumeName");
                unstructured::put(&mut value, "status", json!({"phase": "Pending"}));
            }
            _ => {}
        }
        image.put(object.key(), &value)?;
        if is_wanted(&object) {
            image.put_record(&source.record_key(), &SyncRecord::pending(&source))?;
        }
    }
    Ok(())
}

/// A node that the tenant itself named is kept.
pub fn unplace_pod(pod: &mut Value) {
    if !meta(pod).is_set_by_other_than(KUBELET, &["spec", "nodeName"]) {
        unstructured::remove(pod, "spec.nodeName");
    }
    // No pod can be created with these.
    unstructured::remove(pod, "spec.ephemeralContainers");
    let mut status = json!({"phase": "Pending"});
    unstructured::copy(&mut status, "qosClass", &pod["status"]);
    unstructured::put(pod, "status", status);
}

pub fn unplace_service(service: &mut Value) {
    if view::spec::<ServiceSpec>(service).cluster_ip.text() != "None" {
        unstructured::remove_all(service, "spec", &["clusterIP", "clusterIPs"]);
    }
    unstructured::remove(service, "spec.healthCheckNodePort");
    unstructured::each(service, "spec.ports").for_each(|port| drop(unstructured::remove(port, "nodePort")));
    unstructured::put(service, "status", json!({"loadBalancer": {}}));
}

/// Drops the records of a tenant that lived in a host namespace which is not its own here, and says so.
pub fn disown_other_namespace(config: &HostConfig, tenant: Tenant, image: &mut Dump) -> Result<Option<String>> {
    let host_namespace =
        image.get(&HostNamespace::key()).map(|host_namespace| host_namespace.record::<HostNamespace>()).transpose()?;
    let (Some(HostNamespace { namespace, .. }), wanted) = (host_namespace, config.namespace_for(tenant)) else {
        return Ok(None);
    };
    if namespace == wanted.namespace {
        // Another installation may have had another name for this host.
        return Ok(image.put_record(&HostNamespace::key(), &wanted).map(|()| None)?);
    }
    image.remove(|object| object.key().resource() == COPIES || *object.key() == HostNamespace::key());
    Ok(Some(format!(
        "it lived in the host namespace {namespace}, which this server does not use, so its claims get new volumes"
    )))
}
/// On a server with no host, nothing would ever remove the finalizer of imported objects.
fn remove_import_finalizers(image: &mut Dump) -> Result<()> {
    for object in Vec::from_iter(image.objects().filter(|object| finalizer::is_on(object)).cloned()) {
        let mut value = object.view()?;
        finalizer::remove(&mut value);
        image.put(object.key(), &value)?;
    }
    Ok(())
}

/// Drops what the host said of the source's objects, and returns what the clone cannot share with it.
fn clone_imports(config: &HostConfig, image: &mut Dump) -> Result<Vec<String>> {
    let mut unshared = Vec::new();
    for declaration in config.settings.imports.all() {
        for object in image.list(declaration.api.storage).iter().filter(|object| finalizer::is_on(object)) {
            let mut value: Value = object.view()?;
            unstructured::remove(&mut value, "status");
            image.put(object.key(), &value)?;
            let names: Vec<_> = declaration.host_names(&value).iter().map(ToString::to_string).collect();
            if !names.is_empty() {
                let source = Source::of(Kind::Imported(declaration.api), object);
                image
                    .put_record(&source.record_key(), &SyncRecord { kept_off: true, ..SyncRecord::settled(&source) })?;
                let (kind, path, names) = (declaration.api.kind, object.key().path(), names.join(", "));
                unshared.push(format!("the {kind} {path} is not served until it has other host names than {names}"));
            }
        }
    }
    Ok(unshared)
}
