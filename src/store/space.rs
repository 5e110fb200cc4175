//! Tracks a store's size, and the space reserved for writes in progress.

use std::sync::Arc;

use super::{Object, Store};

/// A number of objects and their size. Unchanged default objects take no space. Lodger's internal records take bytes,
/// but do not count as objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub objects: u64,
    pub bytes: u64,
}

impl Space {
    pub(super) fn of(object: &Object) -> Self {
        Self { objects: u64::from(!object.is_record()), bytes: object.size() as u64 }
    }

    pub(super) fn add(&mut self, more: Self) {
        (self.objects, self.bytes) = (self.objects + more.objects, self.bytes + more.bytes);
    }

    pub(super) fn remove(&mut self, less: Self) {
        (self.objects, self.bytes) = (self.objects - less.objects, self.bytes - less.bytes);
    }
}

/// The limit that a write would exceed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exceeded {
    Objects,
    Bytes,
}

/// Space that is reserved until this is dropped, which happens when the write has been committed or has failed.
pub struct Reservation {
    store: Arc<Store>,
    space: Space,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.store.reserved.lock().remove(self.space);
    }
}

impl Store {
    pub fn space(&self) -> Space {
        self.state.read().space
    }

    pub fn reserve(self: &Arc<Self>, space: Space, most: Space) -> Result<Reservation, Exceeded> {
        let mut reserved = self.reserved.lock();
        let mut total = self.space();
        total.add(*reserved);
        total.add(space);
        if space.objects > 0 && total.objects > most.objects {
            return Err(Exceeded::Objects);
        }
        if total.bytes > most.bytes {
            return Err(Exceeded::Bytes);
        }
        reserved.add(space);
        Ok(Reservation { store: self.clone(), space })
    }
}
