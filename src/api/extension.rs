//! The admission that a tenant configures for itself: webhooks and validating policies.

mod authorizer;
mod connect;
mod evaluation;
mod matching;
mod policy;
mod review;
mod webhook;

use std::sync::Arc;

use serde_json::Value;

pub(super) use self::connect::admit_connection;
use self::policy::{BINDINGS, Bound, POLICIES};
pub(super) use self::review::Review;
use self::webhook::{Hook, MUTATING, VALIDATING};
use super::Cluster;
use crate::status::Result;

/// All of it, in the order in which it applies.
pub(super) struct Extensions {
    mutating: Vec<Arc<Hook>>,
    policies: Vec<Bound>,
    validating: Vec<Arc<Hook>>,
}

impl Extensions {
    /// Nothing for a tenant that has none, which costs it one lookup.
    pub fn of(cluster: &Cluster) -> Option<Arc<Self>> {
        let store = &cluster.store;
        let own = store.derived(&[MUTATING, VALIDATING, POLICIES, BINDINGS], || Self {
            mutating: Hook::all(store, MUTATING),
            policies: Bound::all(store),
            validating: Hook::all(store, VALIDATING),
        });
        (!(own.mutating.is_empty() && own.policies.is_empty() && own.validating.is_empty())).then_some(own)
    }

    pub fn has_webhook(&self, name: &str) -> bool {
        self.mutating.iter().chain(&self.validating).any(|hook| hook.name == name)
    }

    /// `object` is null for a deletion.
    pub async fn mutate(&self, review: &Review<'_>, object: &mut Value) -> Result<()> {
        webhook::mutate(&self.mutating, review, object).await
    }

    pub async fn validate(&self, review: &Review<'_>, object: &Value) -> Result<()> {
        policy::validate(&self.policies, review, object).await?;
        webhook::validate(&self.validating, review, object).await
    }
}
