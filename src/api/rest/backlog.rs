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
    /// An object that only this reply holds.
    Own(Box<(Arc<Object>, UsageReservation)>),
}

impl Backlog {
    pub fn new(account: &Arc<UsageAccount>, objects: Vec<Arc<Object>>) -> Self {
        Self::of(account, objects, |object| match (Arc::strong_count(&object), object.json().len()) {
            (1, bytes) => Item::Own(Box::new((object, account.hold_for_stream(bytes, bytes)))),
            _ => Item::Stored(Arc::downgrade(&object)),
        })
    }

    /// For the reply to a deletion, which must not fail however soon the history drops the objects. They stay charged
    /// to the tenant.
    pub fn of_deleted(account: &Arc<UsageAccount>, objects: Vec<Arc<Object>>) -> Self {
        Self::of(account, objects, |object| {
            let held = account.hold_for_stream(object.json().len(), 0);
            Item::Own(Box::new((object, held)))
        })
    }

    fn of(account: &Arc<UsageAccount>, objects: Vec<Arc<Object>>, item: impl Fn(Arc<Object>) -> Item) -> Self {
        let bytes = objects.len() * BYTES_AN_ITEM;
        let items: Vec<_> = objects.into_iter().map(item).collect();
        Self { items: items.into_iter(), _memory: account.hold_for_stream(bytes, bytes) }
    }

    /// Takes the next objects, until they have so many bytes.
    pub fn take_bytes(&mut self, wanted: usize) -> Result<Vec<Arc<Object>>> {
        let (mut objects, mut bytes) = (Vec::new(), 0);
        while bytes < wanted
            && let Some(object) = self.next().transpose()?
        {
            bytes += object.json().len();
            objects.push(object);
        }
        Ok(objects)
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
            Item::Own(own) => Ok(own.0),
        })
    }
}
