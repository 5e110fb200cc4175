//! Records what each step finds out about a request, for the observer and for the audit log.

use super::identity::Identified;
use super::{Parsed, observer};
use crate::audit::AuditTrail;
use crate::telemetry::RequestContext;

pub(super) fn parsed(request: Box<Parsed>) -> Box<Parsed> {
    observer::record_target(&request.info);
    if let Some(trail) = AuditTrail::of(&request.http) {
        trail.parsed(&request.info, request.http.method());
    }
    request
}

/// Runs before the fair-share step, so that the refusals of that step are recorded with their user and tenant.
pub(super) fn identified(identified: Identified) -> Identified {
    RequestContext::with(|call| call.set_requester(&identified.cluster.name, &identified.user));
    if let Some(trail) = AuditTrail::of(&identified.request.http) {
        trail.identified(&identified.cluster, &identified.user);
    }
    identified
}

pub(super) fn received(identified: Identified) -> Identified {
    AuditTrail::of(&identified.request.http).into_iter().for_each(AuditTrail::received);
    identified
}

pub(super) fn authorizing(identified: Identified) -> Identified {
    let Parsed { info, http, .. } = &*identified.request;
    if let Some(trail) = AuditTrail::of(http) {
        trail.authorizing(&identified.cluster, &identified.user, info, http);
    }
    identified
}
