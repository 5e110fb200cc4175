//! ConfigMaps, Secrets and disruption budgets.

use serde_json::{Value, json};

use super::selectors::pods_here;
use crate::host::context::Context;
use crate::schema::field::Report;
use crate::unstructured;

/// The types that the kubelet and ingress controllers go by. Any other goes down as Opaque: the host would put a token
/// of its own into a service account's, and would honour a bootstrap token.
const KEPT_TYPES: [&str; 3] = ["kubernetes.io/dockercfg", "kubernetes.io/dockerconfigjson", "kubernetes.io/tls"];

pub fn config_map(_: &Context, object: &Value, copy: &mut Value, _: &mut Report) {
    unstructured::copy(copy, "data", object);
    unstructured::copy(copy, "binaryData", object);
}

pub fn secret(_: &Context, object: &Value, copy: &mut Value, _: &mut Report) {
    unstructured::copy(copy, "data", object);
    unstructured::put(copy, "type", KEPT_TYPES.into_iter().find(|kept| object["type"] == *kept).unwrap_or("Opaque"));
}

/// Host pods have no owner with a size, by which the host could work out a share of them, so it gets the number that the tenant's
/// own controller has worked out.
pub fn budget(context: &Context, object: &Value, copy: &mut Value, _: &mut Report) {
    let whole = |field| unstructured::get(object, field).and_then(Value::as_i64);
    let mut spec = json!({"minAvailable": whole("spec.minAvailable").or(whole("status.desiredHealthy")).unwrap_or(0)});
    if let Some(selector) = unstructured::get(object, "spec.selector") {
        spec["selector"] = pods_here(context, selector);
    }
    unstructured::copy(&mut spec, "unhealthyPodEvictionPolicy", &object["spec"]);
    unstructured::put(copy, "spec", spec);
}
