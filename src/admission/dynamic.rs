//! The admission that is configured: a tenant's own webhooks and validating policies, and the operator's hooks.

mod authorizer;
mod connect;
mod evaluation;
mod hooks;
mod matching;
mod policy;
mod review;
mod webhook;

use std::sync::Arc;

use serde_json::Value;

pub(super) use super::connect::admit_connection;
pub(super) use super::review::Review;
pub use super::hooks::{HookSettings, Hooks, HostWrite};
use super::policy::{BINDINGS, BoundPolicy, POLICIES};
use super::webhooks::{Webhook, MUTATING, VALIDATING};
use crate::cluster::Cluster;
use crate::status::Result;

/// All that the tenant has, in the order in which it applies.
pub(super) struct DynamicAdmission {
    mutating: Vec<Arc<Webhook>>,
    policies: Vec<BoundPolicy>,
    validating: Vec<Arc<Webhook>>,
}

impl DynamicAdmission {
    /// Nothing for a tenant that has none, which costs it one lookup.
    pub fn of(cluster: &Cluster) -> Option<Arc<Self>> {
        let store = &cluster.store;
        let own = store.derived(&[MUTATING, VALIDATING, POLICIES, BINDINGS], || Self {
            mutating: Webhook::all(store, MUTATING),
            policies: BoundPolicy::all(store),
            validating: Webhook::all(store, VALIDATING),
        });
        (!(own.mutating.is_empty() && own.policies.is_empty() && own.validating.is_empty())).then_some(own)
    }

    pub fn has_webhook(&self, name: &str) -> bool {
        self.mutating.iter().chain(&self.validating).any(|hook| hook.name == name)
    }
}

/// Whether anything but the built-in plugins could have a say in a tenant's writes.
pub(super) fn has_any(cluster: &Cluster) -> bool {
    !cluster.hooks.is_empty() || DynamicAdmission::of(cluster).is_some()
}

impl Review<'_> {
    /// `object` is null for a deletion.
    pub async fn mutate(&self, object: &mut Value) -> Result<()> {
        if let Some(own) = DynamicAdmission::of(&self.context.cluster) {
            webhook::mutate(&own.mutating, self, object).await?;
        }
        self.context.cluster.hooks.mutate(self, object).await
    }

    pub async fn validate(&self, object: &Value) -> Result<()> {
        if let Some(own) = DynamicAdmission::of(&self.context.cluster) {
            policy::validate(&own.policies, self, object).await?;
            webhook::validate(&own.validating, self, object).await?;
        }
        self.context.cluster.hooks.validate(self, object).await
    }
}
