//! Shares one value among all tenants that build it from the same content, and frees it with its last user or soon
//! after.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::{Arc, Weak};

use aws_lc_rs::digest::{Context, SHA256};
use parking_lot::Mutex;

use crate::memory::Cached;

/// A cryptographic hash, so that no tenant can make its content pass for another's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let (mut context, mut digest) = (Context::new(&SHA256), Self::default());
        parts.into_iter().for_each(|part| context.update(part.as_ref()));
        digest.0.copy_from_slice(context.finish().as_ref());
        digest
    }
}

impl Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02X}"))
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub struct Interner<T>(Mutex<HashMap<Digest, Entry<T>>>);

struct Entry<T> {
    value: Weak<T>,
    retained: Option<Cached<T>>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + Sync + 'static> Interner<T> {
    pub fn get(&self, digest: Digest, build: impl FnOnce() -> T) -> Arc<T> {
        self.find(digest).unwrap_or_else(|| self.keep(digest, build()))
    }

    pub fn find(&self, digest: Digest) -> Option<Arc<T>> {
        self.0.lock().get(&digest)?.value.upgrade()
    }

    /// Lets a value outlive its last user until the cache is trimmed, so that a tenant which is loaded again finds it.
    pub fn retain(&self, digest: Digest, bytes: u64) {
        if let Some(entry) = self.0.lock().get_mut(&digest)
            && let Some(value) = entry.value.upgrade()
        {
            entry.retained.get_or_insert_default().hold(value, bytes);
        }
    }

    /// Stores a value. If two were built at the same time, the first is kept.
    pub fn keep(&self, digest: Digest, value: T) -> Arc<T> {
        let mut known = self.0.lock();
        if known.len() == known.capacity() {
            known.retain(|_, entry| entry.value.strong_count() > 0);
        }
        known.get(&digest).and_then(|entry| entry.value.upgrade()).unwrap_or_else(|| {
            let value = Arc::new(value);
            known.insert(digest, Entry { value: Arc::downgrade(&value), retained: None });
            value
        })
    }
}
