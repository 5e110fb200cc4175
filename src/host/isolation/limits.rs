//! The operator's limit range, which holds in all of a tenant's namespaces beside their own.

use serde::Deserialize;
use serde_json::Value;

use crate::admission::plugins::limit_range::{claim_faults, fill_containers, pod_faults};
use crate::host::kind::Kind;
use crate::isolation::Isolation;
use crate::status::Result;
use crate::unstructured;

/// Gives a new pod the default amounts, and returns whether there are any. They are set in the tenant, so that its own
/// quotas and webhooks see the pod that runs.
pub fn set_defaults(isolation: &Isolation, pod: &mut Value) -> bool {
    let limits = isolation.limits().unwrap_or_default();
    limits.iter().find(|limit| limit.type_ == "Container").map(|limit| fill_containers(pod, limit)).is_some()
}

/// A claim is not judged again while it keeps its size.
pub fn check(isolation: &Isolation, kind: Kind, wanted: &Value, live: Option<&Value>) -> Result<(), String> {
    let is_resized = live
        .is_none_or(|live| unstructured::get(live, "spec.resources") != unstructured::get(wanted, "spec.resources"));
    let faults = || {
        let (limits, spec) = (isolation.limits()?, &wanted["spec"]);
        serde_json::Result::Ok(match kind {
            _ if limits.is_empty() => Vec::new(),
            Kind::Pod => pod_faults(&Deserialize::deserialize(spec)?, &limits),
            Kind::Claim if is_resized => claim_faults(&Deserialize::deserialize(spec)?, &limits),
            _ => Vec::new(),
        })
    };
    let mut faults = faults().map_err(|error| error.to_string())?;
    faults.sort();
    faults.dedup();
    if faults.is_empty() { Ok(()) } else { Err(format!("outside the tenant's limit range: {}", faults.join(", "))) }
}
