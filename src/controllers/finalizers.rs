//! Reading and removing finalizers.

use serde_json::Value;

use crate::api::Client;
use crate::status::{Optional, Result};
use crate::store::{Meta, Object};
use crate::unstructured;

pub fn has(meta: &Meta, finalizer: &str) -> bool {
    meta.finalizers.iter().any(|own| own == finalizer)
}

/// Returns a mutation that removes a finalizer from the list at `path`.
pub fn without(path: &'static str, finalizer: &'static str) -> impl Fn(&mut Value) -> Result<()> + Sync {
    move |object| {
        unstructured::retain(object, path, |name| name != finalizer);
        Ok(())
    }
}

/// Removes a finalizer from an object. It is not an error if the object is already gone.
pub async fn remove(client: &Client, object: &Object, finalizer: &'static str) -> Result<()> {
    client.update(object, "", without("metadata.finalizers", finalizer)).await.optional().map(drop)
}
