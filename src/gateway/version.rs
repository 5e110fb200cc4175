//! Whether a `lodger` command and a server understand each other.
//!
//! Within one protocol, versions only add to the management API, and a server refuses a field or a path that it does
//! not know. The protocol changes when a request that used to work would do something else.

use std::ops::RangeInclusive;

use http::HeaderName;

use super::identity::Identified;
use crate::status::{Result, Status};
use crate::telemetry::VERSION;

pub const HEADER: HeaderName = HeaderName::from_static("lodger-protocol");
/// The protocol version that this release's commands speak.
pub const PROTOCOL: u32 = 1;
const UNDERSTOOD: RangeInclusive<u32> = 1..=PROTOCOL;

/// Refuses a command whose protocol this server does not understand. `/version` is exempt.
pub(super) fn check(identified: Identified) -> Result<Identified> {
    let request = &identified.request;
    let Some(spoken) = request.http.headers().get(HEADER).filter(|_| request.info.path != "/version") else {
        return Ok(identified);
    };
    let (spoken, cure) = match spoken.to_str().ok().and_then(|text| text.parse::<u32>().ok()) {
        Some(spoken) if UNDERSTOOD.contains(&spoken) => return Ok(identified),
        Some(spoken) if spoken > PROTOCOL => (spoken, "is too new; upgrade the server, or use"),
        Some(spoken) => (spoken, "is too old; use"),
        None => return Err(Status::bad_request("the header Lodger-Protocol must be a whole number")),
    };
    Err(Status::bad_request(format_args!(
        "the server speaks protocol {PROTOCOL}, so a command that speaks {spoken} {cure} the command of Lodger {VERSION}"
    )))
}
