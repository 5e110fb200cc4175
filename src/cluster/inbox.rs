//! The notifications that one tenant's event handlers have yet to get. Its writers wait while there are too many.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Cluster;
use crate::store::Event;

const MAX_NOTIFICATIONS: usize = 4096;
const MAX_BYTES: usize = 16 << 20;

/// What the event handlers are told about a cluster. A notification keeps its cluster loaded.
pub enum Notification {
    Created(Arc<Cluster>),
    Opened(Arc<Cluster>),
    Changed(Arc<Cluster>, Arc<Event>),
    Left(Arc<Cluster>),
}

impl Notification {
    /// The size of the replaced object, which may be in memory for this notification alone.
    fn bytes(&self) -> usize {
        if let Self::Changed(_, event) = self { event.old.as_ref().map_or(0, |old| old.size()) } else { 0 }
    }
}

#[derive(Default)]
pub struct Inbox {
    pending: Mutex<Pending>,
    has_room: Notify,
}

#[derive(Default)]
struct Pending {
    notifications: VecDeque<Notification>,
    bytes: usize,
    has_reader: bool,
}

impl Pending {
    fn is_full(&self) -> bool {
        self.notifications.len() >= MAX_NOTIFICATIONS || self.bytes >= MAX_BYTES
    }
}

impl Inbox {
    /// Returns true if the caller must start a reader, which then calls [`Self::pop`] until that returns `None`.
    pub fn push(&self, notification: Notification) -> bool {
        let mut pending = self.pending.lock();
        pending.bytes += notification.bytes();
        pending.notifications.push_back(notification);
        !std::mem::replace(&mut pending.has_reader, true)
    }

    pub fn pop(&self) -> Option<Notification> {
        let mut pending = self.pending.lock();
        let was_full = pending.is_full();
        let Some(notification) = pending.notifications.pop_front() else {
            *pending = Pending::default();
            return None;
        };
        pending.bytes -= notification.bytes();
        if was_full && !pending.is_full() {
            self.has_room.notify_waiters();
        }
        Some(notification)
    }

    pub async fn until_room(&self) {
        while self.pending.lock().is_full() {
            let has_room = self.has_room.notified();
            if self.pending.lock().is_full() {
                has_room.await;
            }
        }
    }
}
