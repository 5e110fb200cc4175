//! The built-in admission plugins, in kube-apiserver's order.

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

use serde_json::Value;

pub use self::lifecycle::NAMESPACE_TERMINATING;
use crate::auth::escalation;
use crate::cluster::Attributes;
use crate::status::Result;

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
    &service_account::ServiceAccountAdmission,
    &tolerations::TaintNewNodes,
    &always_pull::AlwaysPullImages,
    &pod_security::PodSecurityAdmission,
    &priority::PodPriority,
    &priority::OneDefaultPriority,
    &tolerations::DefaultTolerations,
    &default_class::OF_CLAIMS,
    &storage::InUseProtection,
    &storage::ClaimResize,
    &runtime_class::RuntimeClassAdmission,
    &certificates::CertificateAdmission,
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
