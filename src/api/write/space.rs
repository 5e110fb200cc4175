//! Enforces a tenant's limits on objects and stored bytes. The writes that it needs to get back under them are allowed.

use super::{Origin, WriteRequest};
use crate::limits::Size;
use crate::status::{Result, Status};
use crate::store::{Exceeded, Key, Object, Reservation, Space};

/// Updates may exceed the byte limit by this fraction, since a controller often writes a status before it removes a
/// finalizer.
const HEADROOM_DIVISOR: u64 = 10;

impl WriteRequest {
    /// Reserves the space that is needed to store `bytes` in place of `old`.
    pub(super) fn reserve_space(&self, key: &Key, old: Option<&Object>, bytes: usize) -> Result<Option<Reservation>> {
        let growth = bytes.saturating_sub(old.map_or(0, |old| old.json().len())) as u64;
        let is_report = self.origin == Origin::Host || (self.options.is_own && self.subresource == "status");
        if growth == 0 || is_report {
            return Ok(None);
        }
        let bounds = self.cluster.account.bounds();
        let headroom = if old.is_some() { bounds.stored_bytes / HEADROOM_DIVISOR } else { 0 };
        let most = Space { objects: bounds.objects, bytes: bounds.stored_bytes + headroom };
        let reserved = self.cluster.store.reserve(Space { objects: u64::from(old.is_none()), bytes: growth }, most);
        reserved.map(Some).map_err(|exceeded| {
            let limit = match exceeded {
                Exceeded::Objects => format!("limits.objects is {}", bounds.objects),
                Exceeded::Bytes => format!("limits.storedBytes is {}", Size::new(bounds.stored_bytes)),
            };
            let why = format!("the tenant is full ({limit}); delete some objects, or have the limit raised");
            Status::forbidden(self.resource.subject(key.name()), why)
        })
    }
}
