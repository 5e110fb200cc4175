//! Records what each step finds out about a request, for the observer and for the audit log.

use super::identity::Identified;
use super::{Parsed, observer};
use crate::audit::Trail;
use crate::telemetry::RequestContext;

pub(super) fn parsed(request: Box<Parsed>) -> Box<Parsed> {
    observer::note_asked(&request.info);
    if let Some(trail) = Trail::of(&request.http) {
        trail.parsed(&request.info, request.http.method());
    }
    request
}

/// Before the fair share, so that its refusals are recorded with their user and tenant.
pub(super) fn identified(identified: Identified) -> Identified {
    RequestContext::with(|call| call.set_requester(&identified.cluster.name, &identified.user));
    if let Some(trail) = Trail::of(&identified.request.http) {
        trail.identified(&identified.cluster, &identified.user);
    }
    identified
}

pub(super) fn received(identified: Identified) -> Identified {
    Trail::of(&identified.request.http).into_iter().for_each(Trail::received);
    identified
}

pub(super) fn authorizing(identified: Identified) -> Identified {
    let Parsed { info, http, .. } = &*identified.request;
    if let Some(trail) = Trail::of(http) {
        trail.authorizing(&identified.cluster, &identified.user, info, http);
    }
    identified
}
