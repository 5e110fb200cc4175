//! A request together with the proof that it was authorized.

use std::sync::Arc;

use hyper::body::Incoming;

use super::activity::ActivityGuard;
use super::{Cluster, CredentialGuard};
use crate::protocol::request::{RequestInfo, Target, Verb};
use crate::schema::selector::FieldTerm;
use crate::status::Result;
use crate::user::User;

/// A request that has passed authorization. Only [`Authorized::check`] makes one.
pub struct Authorized {
    pub cluster: Arc<Cluster>,
    pub user: Arc<User>,
    pub info: RequestInfo,
    pub http: http::Request<Incoming>,
    pub guard: CredentialGuard,
    /// Set when the user may do this only to the objects that match.
    pub(crate) confined_to: Option<FieldTerm>,
    _proof: Checked,
}

struct Checked;

impl Authorized {
    pub fn check(
        cluster: Arc<Cluster>,
        user: Arc<User>,
        guard: CredentialGuard,
        info: RequestInfo,
        http: http::Request<Incoming>,
    ) -> Result<Self> {
        let access = info.access(http.method());
        let confined_to =
            cluster.authorize(&user, &access).inspect_err(|_| cluster.journal.note_request(&user, &info))?;
        cluster.note_access(&user, &access);
        // A watch counts only as it begins, or one forgotten terminal would keep the tenant awake.
        let activity = (!guard.is_anonymous()).then(|| begin_activity(&cluster, &user)).flatten();
        let guard = guard.during(activity.filter(|_| info.verb != Verb::Watch));
        Ok(Self { cluster, user, info, http, guard, confined_to, _proof: Checked })
    }

    /// What the path names, which for a request that was routed to a resource is never absent.
    pub fn target(&self) -> &Target {
        static NONE: Target = Target::NONE;
        self.info.target.as_ref().unwrap_or(&NONE)
    }

    /// Records the request in the journal, for `lodger doctor`.
    pub(crate) fn note_failure(&self) {
        self.cluster.journal.note_request(&self.user, &self.info);
    }
}

/// Requests from the tenant's own pods do not count: an operator's lease alone would keep it awake for ever.
fn begin_activity(cluster: &Cluster, user: &User) -> Option<ActivityGuard> {
    let settings = cluster.settings.load();
    (settings.sleep_after.is_some() && !user.is_pod()).then(|| cluster.activity().begin(settings.asleep))
}
