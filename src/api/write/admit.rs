//! Puts a write to admission: first to the built-in plugins, and then to the tenant's webhooks and policies.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::{Call, DeleteOptions, edit};
use crate::admission::{self, Attributes, Operation};
use crate::api::Resource;
use crate::api::extension::{Extensions, Review};
use crate::kinds::defaults;
use crate::status::{Result, Status};

impl Call {
    fn extensions(&self) -> Option<Arc<Extensions>> {
        if self.options.admitted { None } else { Extensions::of(&self.cluster) }
    }

    /// Mutating admission, on an object of the kind `form`.
    pub async fn mutate(&self, form: &Resource, attributes: &Attributes<'_>, object: &mut Value) -> Result<()> {
        self.mutate_builtin(form, attributes, object).await?;
        if let Some(extensions) = self.extensions() {
            Box::pin(extensions.mutate(&Review::of_write(self, form, attributes), object)).await?;
        }
        self.drop_repeated_owners(object);
        Ok(())
    }

    pub async fn mutate_builtin(&self, form: &Resource, attributes: &Attributes<'_>, object: &mut Value) -> Result<()> {
        // Pods can be evicted from a namespace that is going, as they can be deleted.
        if object.is_null() || self.subresource == "eviction" {
            return Ok(());
        }
        let mutated = admission::mutate(attributes, object).await?;
        let is_new_pod = attributes.is(Operation::Create, "pods");
        if (is_new_pod && self.cluster.backend.complete_pod(&self.cluster, object)) || mutated {
            edit::settle(form, object).map_err(Status::internal)?;
        }
        Ok(())
    }

    /// Validating admission, on the finished object.
    pub async fn admit(&self, form: &Resource, attributes: &Attributes<'_>, object: &Value) -> Result<()> {
        self.cluster.backend.authorize_write(attributes, Some(object))?;
        admission::validate(attributes, Some(object)).await?;
        let Some(extensions) = self.extensions() else { return Ok(()) };
        Box::pin(extensions.validate(&Review::of_write(self, form, attributes), object)).await
    }

    pub(super) async fn admit_deletion(&self, attributes: &Attributes<'_>, options: &DeleteOptions) -> Result<()> {
        self.cluster.backend.authorize_write(attributes, None)?;
        admission::validate(attributes, None).await?;
        let Some(extensions) = self.extensions() else { return Ok(()) };
        let review = Review::of_deletion(self, attributes, options);
        Box::pin(extensions.mutate(&review, &mut Value::Null)).await?;
        Box::pin(extensions.validate(&review, &Value::Null)).await
    }

    fn drop_repeated_owners(&self, object: &mut Value) {
        let Some(Value::Array(owners)) = defaults::get_mut(object, "metadata.ownerReferences") else { return };
        let (mut seen, mut repeated) = (HashSet::new(), Vec::new());
        owners.retain(|owner| {
            let is_new = seen.insert(owner.to_string());
            repeated.extend((!is_new).then(|| defaults::text(owner, "uid").to_owned()));
            is_new
        });
        self.warnings.add((!repeated.is_empty()).then(|| {
            format!(
                ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, and \
                 may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed: {}",
                repeated.join(", ")
            )
        }));
    }
}
