//! An Ingress whose class the tenant has made is for a controller of the tenant's own, and stays off the host.

use std::sync::Arc;

use serde_json::Value;

use super::kind::Api;
use super::mirror;
use crate::kinds::defaults;
use crate::store::{Key, Object};

/// The older way to name a class.
pub const ANNOTATION: &str = "kubernetes.io/ingress.class";

/// `find` gives the tenant's object with a key.
pub fn is_tenants_own(ingress: &Value, find: impl Fn(&Key) -> Option<Arc<Object>>) -> bool {
    let annotated = || ingress["metadata"]["annotations"][ANNOTATION].as_str();
    let name = defaults::get(ingress, "spec.ingressClassName").and_then(Value::as_str).or_else(annotated);
    let class = name.and_then(|name| find(&Key::new(Api::INGRESS_CLASSES.storage, "", name)));
    class.is_some_and(|class| !mirror::is_marked(&class))
}
