//! Key rotation: a key can be replaced while the earlier keys stay valid for an overlap period.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pki::{Authority, PkiError};

const MAX_RETIRING: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotating<K> {
    newest: K,
    /// Earlier keys, newest first. A newer key never retires before an older one.
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    retiring: Vec<Retiring<K>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Retiring<K> {
    key: K,
    until: Timestamp,
}

impl<K> Rotating<K> {
    pub fn new(key: K) -> Self {
        Self { newest: key, retiring: Vec::new() }
    }

    /// The key to sign with when Lodger itself verifies.
    pub fn newest(&self) -> &K {
        &self.newest
    }

    /// The key to sign with when other parties verify, since they need the overlap period to learn of the newest key.
    pub fn oldest(&self, now: Timestamp) -> &K {
        self.in_force(now).last().unwrap_or(&self.newest)
    }

    /// The keys that are valid now, newest first.
    pub fn in_force(&self, now: Timestamp) -> impl Iterator<Item = &K> {
        self.with_retirement_times(now).map(|(key, _)| key)
    }

    /// The keys that are valid now, each with its retirement time. The newest has none.
    pub fn with_retirement_times(&self, now: Timestamp) -> impl Iterator<Item = (&K, Option<Timestamp>)> {
        let retiring = self.retiring.iter().filter(move |old| now < old.until).map(|old| (&old.key, Some(old.until)));
        [(&self.newest, None)].into_iter().chain(retiring)
    }

    pub fn next_retirement(&self, now: Timestamp) -> Option<Timestamp> {
        self.with_retirement_times(now).filter_map(|(_, until)| until).min()
    }

    /// Makes `key` the newest key. All earlier keys retire by the end of the overlap.
    pub fn rotate(&mut self, key: K, overlap: Duration, now: Timestamp) -> Result<(), PkiError> {
        let end = now.checked_add(overlap).map_err(|_| PkiError::Unusable("the overlap is too long"))?;
        if end > now && self.in_force(now).count() > MAX_RETIRING {
            return Err(PkiError::Unusable("8 earlier keys are still in force; wait for one, or use no overlap"));
        }
        self.retiring.insert(0, Retiring { key: std::mem::replace(&mut self.newest, key), until: end });
        self.retiring.retain_mut(|old| {
            old.until = old.until.min(end);
            now < old.until
        });
        Ok(())
    }
}

impl Rotating<Authority> {
    /// The certificates of all CAs that are valid now, in PEM.
    pub fn bundle(&self, now: Timestamp) -> String {
        self.in_force(now).map(Authority::certificate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn earlier_keys_end_with_the_shortest_overlap_since() {
        let (at, seconds) = (|second| Timestamp::from_second(second).unwrap(), Duration::from_secs);
        let mut keys = Rotating::new('a');
        keys.rotate('b', seconds(10), at(0)).unwrap();
        keys.rotate('c', seconds(20), at(5)).unwrap();
        for (second, in_force, oldest, next) in
            [(9, "cba", 'a', Some(10)), (10, "cb", 'b', Some(25)), (25, "c", 'c', None)]
        {
            assert_eq!(keys.in_force(at(second)).collect::<String>(), in_force);
            assert_eq!((*keys.oldest(at(second)), keys.next_retirement(at(second))), (oldest, next.map(at)));
        }
        keys.rotate('d', seconds(1), at(6)).unwrap();
        assert_eq!(keys.in_force(at(7)).collect::<String>(), "d");
        assert_eq!("efghijk".chars().filter(|key| keys.rotate(*key, seconds(9), at(6)).is_ok()).count(), 5);
        keys.rotate('z', Duration::ZERO, at(6)).unwrap();
        assert_eq!(keys, Rotating::new('z'));
    }
}
