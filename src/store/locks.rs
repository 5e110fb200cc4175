//! Per-key locks. A key's lock exists only while someone holds it or waits for it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{CommitError, Key, Object, Store};

#[derive(Default)]
pub(super) struct Locks(Mutex<HashMap<Key, Entry>>);

#[derive(Default)]
struct Entry {
    mutex: Arc<tokio::sync::Mutex<()>>,
    references: usize,
}

/// Keeps a key's entry alive, from the start of the wait.
struct EntryRef {
    store: Arc<Store>,
    key: Key,
}

impl Drop for EntryRef {
    fn drop(&mut self) {
        let mut locks = self.store.locks.0.lock();
        if let Some(entry) = locks.get_mut(&self.key) {
            entry.references -= 1;
            if entry.references == 0 {
                locks.remove(&self.key);
            }
        }
    }
}

/// The exclusive right to change one key. A commit keeps a clone, so the lock lasts until the outcome is known even if
/// the writer is cancelled.
#[derive(Clone)]
pub struct KeyLock(Arc<(OwnedMutexGuard<()>, EntryRef)>);

impl KeyLock {
    pub fn key(&self) -> &Key {
        &self.0.1.key
    }

    pub fn current(&self) -> Option<Arc<Object>> {
        self.0.1.store.get(self.key())
    }
}

impl Store {
    pub async fn lock(self: &Arc<Self>, key: &Key) -> Result<KeyLock, CommitError> {
        let mutex = {
            let mut locks = self.locks.0.lock();
            let entry = locks.entry(key.clone()).or_default();
            entry.references += 1;
            entry.mutex.clone()
        };
        let reference = EntryRef { store: self.clone(), key: key.clone() };
        let guard = mutex.lock_owned().await;
        // The last holder's commit may have an unknown outcome, which has to be settled before the key is read.
        self.reload_if_stale().await?;
        Ok(KeyLock(Arc::new((guard, reference))))
    }
}
