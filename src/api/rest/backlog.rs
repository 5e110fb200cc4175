//! The objects that a list or a watch has yet to send.
//!
//! A client can take any time to read them, so a backlog holds weak references. A replaced object stays alive in the
//! tenant's history, which is bounded, and the response fails once the history has dropped it.

use std::sync::{Arc, Weak};

use crate::limits::{UsageAccount, UsageReservation};
use crate::status::{Result, Status};
use crate::store::Object;

/// The memory charged for each item. It includes an average share of the allocations that weak references keep alive.
const BYTES_AN_ITEM: usize = 32;

pub struct Backlog {
    items: std::vec::IntoIter<Item>,
    _memory: UsageReservation,
}

enum Item {
    Stored(Weak<Object>),
    /// A copy that was made for this reply.
    Own(Arc<Object>),
}

impl Backlog {
    pub fn new(account: &Arc<UsageAccount>, objects: Vec<Arc<Object>>) -> Self {
        let mut bytes = objects.len() * BYTES_AN_ITEM;
        let item = |object: Arc<Object>| {
            if Arc::strong_count(&object) > 1 {
                return Item::Stored(Arc::downgrade(&object));
            }
            bytes += object.json().len();
            Item::Own(object)
        };
        let items: Vec<_> = objects.into_iter().map(item).collect();
        Self { items: items.into_iter(), _memory: account.hold_for_reply(bytes) }
    }

    pub fn is_empty(&self) -> bool {
        self.items.len() == 0
    }
}

impl Iterator for Backlog {
    type Item = Result<Arc<Object>>;

    fn next(&mut self) -> Option<Self::Item> {
        let expired = || Status::expired("too old resource version: the reply was read too slowly");
        Some(match self.items.next()? {
            Item::Stored(object) => object.upgrade().ok_or_else(expired),
            Item::Own(object) => Ok(object),
        })
    }
}
