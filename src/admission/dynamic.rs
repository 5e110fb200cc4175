//! Dynamic admission: a tenant's own webhooks and validating policies, and the operator's hooks.

use std::sync::Arc;

use serde_json::Value;

use super::hooks;
use super::policy::{self, BINDINGS, BoundPolicy, POLICIES};
use super::review::Review;
use super::webhooks::{self, MUTATING, VALIDATING, Webhook};
use crate::cluster::{AdmissionPlugin, Cluster};
use crate::status::Result;

/// A tenant's webhooks and policies, in the order in which they apply.
pub struct DynamicAdmission {
    mutating: Vec<Arc<Webhook>>,
    policies: Vec<BoundPolicy>,
    validating: Vec<Arc<Webhook>>,
}

impl DynamicAdmission {
    /// `None` for a tenant that has none, which costs it one lookup.
    pub fn of(cluster: &Cluster) -> Option<Arc<Self>> {
        let store = &cluster.store;
        let has = |plugin| cluster.installation.options.plugins.has(plugin);
        let webhooks = |plugin, resource| if has(plugin) { Webhook::all(store, resource) } else { Vec::new() };
        let own = store.derived(&[MUTATING, VALIDATING, POLICIES, BINDINGS], || Self {
            mutating: webhooks(AdmissionPlugin::MutatingAdmissionWebhook, MUTATING),
            policies: if has(AdmissionPlugin::ValidatingAdmissionPolicy) {
                BoundPolicy::all(store)
            } else {
                Vec::new()
            },
            validating: webhooks(AdmissionPlugin::ValidatingAdmissionWebhook, VALIDATING),
        });
        (!(own.mutating.is_empty() && own.policies.is_empty() && own.validating.is_empty())).then_some(own)
    }

    pub fn has_webhook(&self, name: &str) -> bool {
        self.mutating.iter().chain(&self.validating).any(|hook| hook.name == name)
    }
}

/// Whether any webhook, policy or hook applies to the tenant's writes, beside the built-in plugins.
pub(crate) fn has_any(cluster: &Cluster) -> bool {
    !cluster.hooks.is_empty() || DynamicAdmission::of(cluster).is_some()
}

/// Calls the tenant's mutating webhooks and then the operator's. `object` is null for a deletion.
pub async fn mutate(review: &Review<'_>, object: &mut Value) -> Result<()> {
    if let Some(own) = DynamicAdmission::of(review.context.cluster) {
        webhooks::mutate(&own.mutating, review, object).await?;
    }
    hooks::mutate(review, object).await
}

/// Evaluates the tenant's policies, and calls its validating webhooks and then the operator's.
pub async fn validate(review: &Review<'_>, object: &Value) -> Result<()> {
    if let Some(own) = DynamicAdmission::of(review.context.cluster) {
        policy::validate(&own.policies, review, object).await?;
        webhooks::validate(&own.validating, review, object).await?;
    }
    hooks::validate(review, object).await
}
