//! An Ingress whose class the tenant has made is for a controller of the tenant's own, and stays off the host.

use std::sync::Arc;

use serde_json::Value;

use super::kind::Api;
use super::mirror;
use crate::kinds::defaults;
use crate::store::{Key, Object};

/// The older way to name a class.
pub const ANNOTATION: &str = "kubernetes.io/ingress.class";

/// The class that an Ingress names, if any.
pub struct ClassName(Option<String>);

pub fn of(ingress: &Value) -> ClassName {
    let annotated = || ingress["metadata"]["annotations"][ANNOTATION].as_str();
    ClassName(
        defaults::get(ingress, "spec.ingressClassName").and_then(Value::as_str).or_else(annotated).map(String::from),
    )
}

pub fn of_stored(ingress: &Object) -> Arc<ClassName> {
    ingress.memo(|ingress| of(&ingress.view().unwrap_or_default()))
}

impl ClassName {
    /// `find` gives the tenant's object with a key.
    pub fn is_tenants_own(&self, find: impl Fn(&Key) -> Option<Arc<Object>>) -> bool {
        let class = self.0.as_ref().and_then(|name| find(&Key::new(Api::INGRESS_CLASSES.storage, "", name)));
        class.is_some_and(|class| !mirror::is_marked(&class))
    }
}
