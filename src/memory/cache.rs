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
    bytes: u64,
    _charge: MemoryCharge,
}

struct Cell<T> {
    filled: Mutex<Option<Filled<T>>>,
    /// Held during a build, so that tenants which share the cell do not each build its value.
    building: Mutex<()>,
    is_permanent: bool,
}

impl<T: Send + Sync> Evictable for Cell<T> {
    fn usage(&self) -> Option<(Instant, u64)> {
        self.filled.lock().as_ref().map(|filled| (filled.used, filled.bytes))
    }

    fn evict(&self) {
        let evicted = self.filled.lock().take();
        drop(evicted);
    }
}

/// A value that is built on first use, and may be dropped whenever memory is short. Its users keep the `Arc` only while
/// they work.
pub struct Cached<T>(Arc<Cell<T>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self::new(false)
    }
}

impl<T> Cached<T> {
    /// A permanent value is the server's own. It is never dropped, and no tenant is charged for it.
    pub fn new(is_permanent: bool) -> Self {
        Self(Arc::new(Cell { filled: Mutex::new(None), building: Mutex::new(()), is_permanent }))
    }
}

impl<T: Send + Sync + 'static> Cached<T> {
    pub fn get(&self) -> Option<Arc<T>> {
        let mut cell = self.0.filled.lock();
        let filled = cell.as_mut()?;
        filled.used = Instant::now();
        Some(filled.value.clone())
    }

    /// The tenant that has the value built is charged for it while it is kept. This blocks while another thread builds
    /// it.
    pub fn get_or_build(&self, account: &Arc<MemoryAccount>, build: impl FnOnce() -> T) -> Arc<T> {
        self.get_or_build_growing(account, build, |_| 0)
    }

    /// As [`Self::get_or_build`], for a value that will grow by up to `growth` bytes as it is used.
    pub fn get_or_build_growing(
        &self,
        account: &Arc<MemoryAccount>,
        build: impl FnOnce() -> T,
        growth: impl FnOnce(&T) -> u64,
    ) -> Arc<T> {
        self.get().unwrap_or_else(|| {
            let _building = self.0.building.lock();
            self.get().unwrap_or_else(|| {
                let (value, bytes) = measure(|| Arc::new(build()));
                let bytes = if self.0.is_permanent { 0 } else { bytes + growth(&value) };
                self.fill(value.clone(), bytes, account.charge(MemoryUse::State, bytes));
                value
            })
        })
    }

    /// Keeps a value alive until it is trimmed. The value carries its own charge.
    pub fn hold(&self, value: Arc<T>, bytes: u64) {
        self.fill(value, bytes, MemoryCharge::default());
    }

    fn fill(&self, value: Arc<T>, bytes: u64, charge: MemoryCharge) {
        let before = self.0.filled.lock().replace(Filled { value, used: Instant::now(), bytes, _charge: charge });
        if before.is_none() && !self.0.is_permanent {
            FILLED.lock().push(Arc::downgrade(&self.0) as _);
        }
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
