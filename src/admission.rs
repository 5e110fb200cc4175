//! Admission: what a tenant's own objects and settings add to a write, or have against it.

mod always_pull;
mod certificates;
mod default_class;
mod device_admin;
mod lifecycle;
pub mod limit_range;
pub mod pod_security;
mod priority;
pub mod quota;
mod runtime_class;
mod service_account;
pub mod storage;
mod tolerations;

use parking_lot::Mutex;
use serde_json::Value;

pub use self::plugins::lifecycle::NAMESPACE_TERMINATING;
use crate::auth::escalation;
use crate::status::{Result, Status, Subject};
use crate::store::{Key, Store};
use crate::user::User;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

/// Collects the warnings of one request.
#[derive(Default)]
pub struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub fn add(&self, warnings: impl IntoIterator<Item = String>) {
        self.0.lock().extend(warnings);
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

/// One write, but for its new object. Objects are in the version that the request names.
#[derive(Clone, Copy)]
pub struct Attributes<'a> {
    pub store: &'a Store,
    pub user: &'a User,
    pub operation: Operation,
    pub group: &'a str,
    pub version: &'a str,
    /// The plural.
    pub resource: &'a str,
    pub subresource: &'a str,
    /// Its name is empty until a `generateName` has been filled in, which is after the mutating plugins.
    pub key: &'a Key,
    pub old: Option<&'a Value>,
    pub dry_run: bool,
    pub always_pull_images: bool,
    /// Whether the tenant's pods and claims go to a host.
    pub has_host: bool,
    pub warnings: &'a Warnings,
}

impl Attributes<'_> {
    /// Whether this is that operation on the stored resource itself, rather than on a subresource.
    pub fn is(&self, operation: Operation, resource: &str) -> bool {
        self.operation == operation && self.key.resource() == resource && self.subresource.is_empty()
    }

    /// Whether this creates or updates the stored resource itself.
    pub fn writes(&self, resource: &str) -> bool {
        self.is(Operation::Create, resource) || self.is(Operation::Update, resource)
    }

    /// A refusal, which names an object that has no name yet by its prefix.
    pub fn forbidden(&self, object: Option<&Value>, why: impl std::fmt::Display) -> Status {
        let prefix = || object?.pointer("/metadata/generateName")?.as_str();
        let name = Some(self.key.name()).filter(|name| !name.is_empty()).or_else(prefix).unwrap_or("Unknown");
        Status::forbidden(Subject { group: self.group, kind: self.resource, name }, why)
    }
}

/// A built-in plugin.
trait Plugin: Sync {
    /// Whether the plugin has anything to do with this write. It is asked on every write, so it is cheap.
    fn applies(&self, attributes: &Attributes) -> bool;

    fn mutate(&self, _attributes: &Attributes, _object: &mut Value) -> Result<()> {
        Ok(())
    }

    /// `object` is absent for a deletion.
    fn validate(&self, _attributes: &Attributes, _object: Option<&Value>) -> Result<()> {
        Ok(())
    }
}

/// In kube-apiserver's order.
static PLUGINS: &[&dyn Plugin] = &[
    &device_admin::DeviceAdmin,
    &limit_range::LimitRanger,
    &service_account::ServiceAccounts,
    &tolerations::TaintNewNodes,
    &always_pull::AlwaysPullImages,
    &pod_security::PodSecurity,
    &priority::PodPriority,
    &priority::OneDefaultPriority,
    &tolerations::DefaultTolerations,
    &default_class::OF_CLAIMS,
    &storage::InUseProtection,
    &storage::ClaimResize,
    &runtime_class::RuntimeClasses,
    &certificates::Certificates,
    &default_class::OF_INGRESSES,
];

fn plugins(attributes: &Attributes) -> impl Iterator<Item = &'static dyn Plugin> {
    PLUGINS.iter().copied().filter(|plugin| plugin.applies(attributes))
}

/// Runs before a kind's own checks. Returns whether the object may have changed.
pub async fn mutate(attributes: &Attributes<'_>, object: &mut Value) -> Result<bool> {
    lifecycle::check_write(attributes, object)?;
    service_account::await_default(attributes).await;
    plugins(attributes).try_fold(false, |_, plugin| plugin.mutate(attributes, object).map(|()| true))
}

/// Runs on the finished object, or with none on a deletion.
pub async fn validate(attributes: &Attributes<'_>, object: Option<&Value>) -> Result<()> {
    match object {
        Some(object) => escalation::check(attributes.store, attributes.user, attributes.key, object, attributes.old)?,
        None => lifecycle::check_delete(attributes)?,
    }
    plugins(attributes).try_for_each(|plugin| plugin.validate(attributes, object))
}
