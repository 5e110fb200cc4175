//! Holds values that can be rebuilt, such as compiled schemas and OpenAPI documents, and drops the least recently used.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{MemoryAccount, MemoryCharge, MemoryUse, measure};

/// The cells that hold a value. Those whose owner has gone are removed by [`trim`].
static FILLED: Mutex<Vec<Weak<dyn Evictable>>> = Mutex::new(Vec::new());

trait Evictable: Send + Sync {
    /// When the value was last used, and its size.
    fn usage(&self) -> Option<(Instant, u64)>;

    fn evict(&self);
}

struct Filled<T> {
    value: Arc<T>,
    used: Instant,
    charge: MemoryCharge,
}

impl<T: Send + Sync> Evictable for Mutex<Option<Filled<T>>> {
    fn usage(&self) -> Option<(Instant, u64)> {
        self.lock().as_ref().map(|filled| (filled.used, filled.charge.bytes()))
    }

    fn evict(&self) {
        let evicted = self.lock().take();
        drop(evicted);
    }
}

/// A value that is built on first use, and may be dropped whenever memory is short. Its users keep the `Arc` only while
/// they work.
pub struct Cached<T>(Arc<Mutex<Option<Filled<T>>>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + Sync + 'static> Cached<T> {
    pub fn get(&self) -> Option<Arc<T>> {
        let mut cell = self.0.lock();
        let filled = cell.as_mut()?;
        filled.used = Instant::now();
        Some(filled.value.clone())
    }

    /// The tenant that has the value built is charged for it while it is kept. Of two that are built at the same time,
    /// the first is kept.
    pub fn get_or_build(&self, account: &Arc<MemoryAccount>, build: impl FnOnce() -> T) -> Arc<T> {
        if let Some(value) = self.get() {
            return value;
        }
        let (value, bytes) = measure(|| Arc::new(build()));
        let mut cell = self.0.lock();
        if let Some(first) = &*cell {
            return first.value.clone();
        }
        let charge = account.charge(MemoryUse::State, bytes);
        *cell = Some(Filled { value: value.clone(), used: Instant::now(), charge });
        drop(cell);
        FILLED.lock().push(Arc::downgrade(&self.0) as _);
        value
    }
}

/// Drops the values that have not been used for `unused`, and then the least recently used until the rest take at most
/// `most_bytes`. Returns the size of the rest.
pub fn trim(unused: Duration, most_bytes: u64) -> u64 {
    let cells = std::mem::take(&mut *FILLED.lock());
    let mut cells: Vec<_> =
        cells.iter().filter_map(Weak::upgrade).filter_map(|cell| Some((cell.usage()?, cell))).collect();
    cells.sort_unstable_by_key(|((used, _), _)| *used);
    let mut left: u64 = cells.iter().map(|((_, bytes), _)| bytes).sum();
    cells.retain(|((used, bytes), cell)| {
        let is_dropped = left > most_bytes || used.elapsed() >= unused;
        if is_dropped {
            cell.evict();
            left -= bytes;
        }
        !is_dropped
    });
    FILLED.lock().extend(cells.iter().map(|(_, cell)| Arc::downgrade(cell)));
    left
}
