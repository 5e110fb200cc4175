//! The Ready condition of a Tenant.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::kinds::conditions;
use crate::unstructured;

const READY: &str = "Ready";
pub const PREPARING: &str = "Preparing";
pub const ARRIVING: &str = "Arriving";
/// The reason of a Tenant that stays unready until someone mends it.
pub const REFUSED: &str = "Refused";

/// Whether a condition says that the tenant has never been ready.
pub fn is_never_ready(condition_type: &str, reason: &str) -> bool {
    condition_type == READY && [PREPARING, REFUSED].contains(&reason)
}

pub fn is_unprepared(tenant: &Value) -> bool {
    conditions::find(tenant, READY).is_some_and(|ready| is_never_ready(READY, unstructured::text(ready, "reason")))
}

pub fn set_initial(tenant: &mut Value, needs_preparing: bool) {
    set(tenant, needs_preparing.then_some((PREPARING, "")));
}

/// Marks a Tenant that has been moved or restored as not ready.
pub fn set_arriving(tenant: &mut Value) {
    if !is_unprepared(tenant) {
        set(tenant, Some((ARRIVING, "")));
    }
}

pub fn is_arriving(tenant: &Value) -> bool {
    conditions::find(tenant, READY).is_some_and(|ready| ready["reason"] == ARRIVING)
}

/// `obstacle` is the reason and message of a Tenant that is not ready.
pub fn set(tenant: &mut Value, obstacle: Option<(&str, &str)>) {
    let (status, (reason, message)) = obstacle.map_or(("True", ("Serving", "")), |obstacle| ("False", obstacle));
    let ready = json!({"type": READY, "status": status, "reason": reason, "message": message});
    conditions::set(tenant, ready, Timestamp::now());
}
