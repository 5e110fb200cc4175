//! The finalizer on imported objects. It keeps a deleted one visible for as long as the host's own finalizers keep its
//! host object.

use serde_json::Value;

use super::view::meta;
use crate::store::Object;
use crate::unstructured;

const FINALIZER: &str = "lodger.dev/host-copy";

/// Gives an object the finalizer, unless it is being deleted.
pub fn add(object: &mut Value) {
    if !meta(object).is_deleting() && !unstructured::each(object, "metadata.finalizers").any(|own| own == FINALIZER) {
        unstructured::push(object, "metadata.finalizers", FINALIZER);
    }
}

pub fn remove(object: &mut Value) {
    unstructured::retain(object, "metadata.finalizers", |own| own != FINALIZER);
}

pub fn is_on(object: &Object) -> bool {
    object.meta().finalizers.iter().any(|own| own == FINALIZER)
}

/// Whether an object is being deleted, and has none of the tenant's own finalizers, which keep the host object too.
pub fn is_last(object: &Object) -> bool {
    object.meta().is_deleting() && object.meta().finalizers.iter().all(|own| own == FINALIZER)
}
