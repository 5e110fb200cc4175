//! Puts a write to admission: first to the built-in plugins, then to the tenant's webhooks and policies, and last to
//! the operator's hooks.

use std::collections::HashSet;

use serde_json::Value;

use super::{WriteRequest, DeleteOptions, edit};
use crate::admission::{self, dynamic};
use crate::cluster::{Attributes, Operation, Resource};
use crate::admission::review::Review;
use crate::kinds::defaults;
use crate::status::{Result, Status};

impl WriteRequest {
    fn is_reviewed(&self) -> bool {
        !self.options.admitted && dynamic::has_any(&self.cluster)
    }

    /// Mutating admission, on an object of the kind `form`.
    pub async fn mutate(&self, form: &Resource, attributes: &Attributes<'_>, object: &mut Value) -> Result<()> {
        self.mutate_builtin(form, attributes, object).await?;
        if self.is_reviewed() {
            Box::pin(Review::of_write(self, form, attributes).mutate(object)).await?;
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

    fn authorize_write(&self, attributes: &Attributes<'_>, new: Option<&Value>) -> Result<()> {
        if let Some(management) = &self.cluster.management {
            management.authorize_write(attributes, new)?;
        }
        self.cluster.backend.authorize_write(attributes, new)
    }

    /// Validating admission, on the finished object.
    pub async fn admit(&self, form: &Resource, attributes: &Attributes<'_>, object: &Value) -> Result<()> {
        self.authorize_write(attributes, Some(object))?;
        admission::validate(attributes, Some(object)).await?;
        if self.is_reviewed() {
            Box::pin(Review::of_write(self, form, attributes).validate(object)).await?;
        }
        Ok(())
    }

    pub(super) async fn admit_deletion(&self, attributes: &Attributes<'_>, options: &DeleteOptions) -> Result<()> {
        self.authorize_write(attributes, None)?;
        admission::validate(attributes, None).await?;
        if self.is_reviewed() {
            let review = Review::of_deletion(self, attributes, options);
            Box::pin(review.mutate(&mut Value::Null)).await?;
            Box::pin(review.validate(&Value::Null)).await?;
        }
        Ok(())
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
