//! Reads a range in pages of bounded size. etcd limits a page only by count, so the count follows the entries' sizes.

use super::Etcd;
use super::wire::{KeyRange, KeyValue};
use crate::store::error::LogError;

const USUAL_PAGE_BYTES: usize = 2 << 20;
/// A longer reply is refused before it is received, and asked for again in smaller pages.
pub(super) const MOST_PAGE_BYTES: usize = 8 << 20;
/// So many of the largest values fit in a page.
const SAFE_ENTRIES: i64 = 4;
const FIRST_ENTRIES: i64 = 64;

pub struct Pages<'a> {
    etcd: &'a Etcd,
    rest: Option<KeyRange>,
    most_entries: i64,
}

impl Etcd {
    /// etcd builds even a page that is then refused, so `most_entries` should be low where values can be large.
    pub fn pages(&self, range: KeyRange, most_entries: i64) -> Pages<'_> {
        Pages { etcd: self, rest: Some(KeyRange { limit: FIRST_ENTRIES, ..range }), most_entries }
    }
}

impl Pages<'_> {
    pub async fn next(&mut self) -> Result<Option<Vec<KeyValue>>, LogError> {
        let Some(mut range) = self.rest.take() else { return Ok(None) };
        let mut page = self.etcd.read(range.clone()).await;
        if page == Err(LogError::TooLarge) {
            range.limit = SAFE_ENTRIES;
            page = self.etcd.read(range.clone()).await;
        }
        let page = page?;
        let bytes: usize = page.entries.iter().map(|entry| entry.key.len() + entry.value.len()).sum();
        let fitting = (USUAL_PAGE_BYTES * page.entries.len() / bytes.max(1)) as i64;
        let limit = fitting.min(4 * range.limit).clamp(SAFE_ENTRIES, self.most_entries);
        let next = page.entries.last().filter(|_| page.more).map(|last| [&last.key[..], b"\0"].concat());
        self.rest = next.map(|key| KeyRange { key: key.into(), limit, ..range });
        Ok(Some(page.entries))
    }

    pub async fn all(mut self) -> Result<Vec<KeyValue>, LogError> {
        let mut entries = Vec::new();
        while let Some(page) = self.next().await? {
            entries.extend(page);
        }
        Ok(entries)
    }
}
