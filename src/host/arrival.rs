//! Prepares the image of a tenant that is being cloned or restored, so that the reconciler puts it on the host. Nothing
//! here does I/O.

use serde_json::{Value, json};

use super::kind::{Api, Kind};
use super::names::Tenant;
use super::record::{COPIES, Home, Record, Source};
use super::translate::{goes_to_host, values_at};
use super::{Host, imports, ingress_class, mirror};
use crate::kinds::defaults;
use crate::kinds::pod::has_ended;
use crate::status::Result;
use crate::store::{Image, Object};

/// The field manager of what the host reports about pods.
pub(super) const KUBELET: &str = "kubelet";

/// The tenant keeps whatever the host still has of it, and the rest is made again. What another installation has
/// is left alone, unless the tenant is to `take_over`.
pub fn restored(image: &mut Image, has_host: bool, take_over: bool) -> Result<()> {
    if !has_host {
        return imports::let_all_go(image);
    }
    for stored in image.list(COPIES) {
        let record: Record = stored.record()?;
        let due =
            record.due || matches!(record.source.kind, Kind::Pod | Kind::Service | Kind::NetworkPolicy | Kind::Claim);
        image.put_record(stored.key(), &Record { due, restored: true, adopts: take_over, ..record })?;
    }
    if let Some(home) = image.get(&Home::key()).map(|home| home.record::<Home>()).transpose()? {
        image.put_record(&Home::key(), &Home { adopts: take_over, ..home })?;
    }
    // An Ingress with no record was off the host, and may have been for a class of the tenant's own that has gone.
    let had_host = image.get(&Home::key()).is_some();
    make_anew(image, |object| !had_host || object.key().resource() != Api::INGRESSES.storage)
}

/// For an image that has no records. Returns what the clone cannot share with its source.
pub fn cloned(host: &Host, image: &mut Image) -> Result<Vec<String>> {
    image.remove(|object| {
        mirror::is_marked(object) || (object.key().resource() == Api::PODS.storage && object.meta().is_deleting())
    });
    let (mut unshared, mut kept_off) = (Vec::new(), Vec::new());
    for ingress in image.list(Api::INGRESSES.storage) {
        let value = ingress.view()?;
        let hosts: Vec<_> = values_at(&value, "spec.rules.host").into_iter().filter_map(Value::as_str).collect();
        if !hosts.is_empty() && !ingress_class::of(&value).is_tenants_own(|key| image.get(key).cloned()) {
            let (path, hosts) = (ingress.key().path(), hosts.join(", "));
            unshared.push(format!("the Ingress {path} is not served until it has other host names than {hosts}"));
            kept_off.push(ingress.key().clone());
        }
    }
    let claims = image.list(Api::CLAIMS.storage);
    unshared.extend(claims.iter().map(|claim| format!("the claim {} gets a new volume", claim.key().path())));
    unshared.extend(host.clone_imports(image)?);
    make_anew(image, |object| !kept_off.contains(object.key()))?;
    Ok(unshared)
}

impl Host {
    /// Drops the records of a tenant that lived in a host namespace which is not its own here, and says so.
    pub fn disown_other_home(&self, tenant: Tenant, image: &mut Image) -> Result<Option<String>> {
        let home = image.get(&Home::key()).map(|home| home.record::<Home>()).transpose()?;
        let (Some(Home { namespace, .. }), wanted) = (home, self.wanted_home(tenant)) else { return Ok(None) };
        if namespace == wanted.namespace {
            // Another installation may have had another name for this host.
            return Ok(image.put_record(&Home::key(), &wanted).map(|()| None)?);
        }
        image.remove(|object| object.key().resource() == COPIES || *object.key() == Home::key());
        Ok(Some(format!(
            "it lived in the host namespace {namespace}, which this server does not use, so its claims get new volumes"
        )))
    }
}

/// Takes from each object that has no record what a host gave it, and makes it due if it `is_wanted` there.
pub(super) fn make_anew(image: &mut Image, is_wanted: impl Fn(&Object) -> bool) -> Result<()> {
    let objects = image.objects().filter_map(|object| Some((Kind::of(object.key().resource())?, object.clone())));
    for (kind, object) in objects.filter(|(kind, _)| !kind.is_on_demand()).collect::<Vec<_>>() {
        let (source, mut value) = (Source::of(kind, &object), object.view::<Value>()?);
        let stays_off = mirror::is_built_in(object.key())
            || mirror::is_marked(&object)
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
            Kind::Ingress => defaults::put(&mut value, "status", json!({"loadBalancer": {}})),
            Kind::Claim => {
                defaults::remove(&mut value, "spec.volumeName");
                defaults::put(&mut value, "status", json!({"phase": "Pending"}));
            }
            _ => {}
        }
        image.put(object.key(), &value)?;
        if is_wanted(&object) {
            image.put_record(&source.record_key(), &Record::due(&source))?;
        }
    }
    Ok(())
}

/// A node that the tenant itself named is kept.
pub(super) fn unplace_pod(pod: &mut Value) {
    let names_node =
        |entry: &&Value| entry["manager"] != KUBELET && entry["fieldsV1"]["f:spec"]["f:nodeName"].is_object();
    if !values_at(pod, "metadata.managedFields").iter().any(names_node) {
        defaults::remove(pod, "spec.nodeName");
    }
    // No pod can be created with these.
    defaults::remove(pod, "spec.ephemeralContainers");
    let mut status = json!({"phase": "Pending"});
    defaults::copy(&mut status, "qosClass", &pod["status"]);
    defaults::put(pod, "status", status);
}

pub(super) fn unplace_service(service: &mut Value) {
    if defaults::text(service, "spec.clusterIP") != "None" {
        defaults::remove_all(service, "spec", &["clusterIP", "clusterIPs"]);
    }
    defaults::remove(service, "spec.healthCheckNodePort");
    defaults::each(service, "spec.ports").for_each(|port| drop(defaults::remove(port, "nodePort")));
    defaults::put(service, "status", json!({"loadBalancer": {}}));
}
