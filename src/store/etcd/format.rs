//! The number of the format in etcd. It is raised only when every replica can read the new format.

use std::sync::atomic::Ordering;

use anyhow::ensure;

use super::wire::{Compare, KeyRange, RequestOp, Transaction};
use super::{Etcd, FORMAT};
use crate::store::error::LogError;

impl Etcd {
    /// Returns the stored number, after writing this version's if there is none. It reads first, because etcd refuses
    /// any transaction with a put while its space alarm is raised.
    pub(super) async fn read_or_write_format(&self) -> Result<String, LogError> {
        let key = self.layout.format();
        let mut found = self.read(KeyRange::one(key.clone())).await?.entries;
        if found.is_empty() {
            let mark = Transaction::only_if(Compare::changed_at(key.clone(), 0), vec![self.put_format()]);
            let mark = Transaction { otherwise: vec![RequestOp::read(KeyRange::one(key))], ..mark };
            found = self.transact(mark).await?.entries(0).to_vec();
        }
        Ok(found.first().map_or_else(|| FORMAT.to_string(), |entry| String::from_utf8_lossy(&entry.value).into_owned()))
    }

    pub(super) fn accept_format(&self, found: &str) -> anyhow::Result<()> {
        let format = found.parse().unwrap_or(0);
        ensure!(
            (1..=FORMAT).contains(&format),
            "{} in etcd says {found:?} and this Lodger reads format {FORMAT}; use a newer Lodger, or another etcd.prefix",
            self.layout.format()
        );
        self.format.store(format, Ordering::Relaxed);
        Ok(())
    }

    /// Whether this version's format may be written.
    pub fn has_newest_format(&self) -> bool {
        self.format.load(Ordering::Relaxed) == FORMAT
    }

    /// Raises the number, unless a replica has joined after the revision at which all were seen to read the format.
    /// `barrier` is stored among the replicas' entries.
    pub async fn raise_format(&self, seen_at: i64, barrier: String) -> Result<(), LogError> {
        let key = self.layout.format();
        let Some(stored) = self.read(KeyRange::one(key.clone())).await?.entries.pop() else { return Ok(()) };
        let is_older = str::from_utf8(&stored.value).is_ok_and(|text| text.parse().is_ok_and(|old: u32| old < FORMAT));
        let raise = Transaction {
            when: vec![
                Compare::changed_at(key, stored.mod_revision),
                Compare::unchanged_since(self.layout.replicas(), seen_at),
            ],
            ..Transaction::of(vec![self.put_format(), RequestOp::put(self.layout.barrier(), barrier)])
        };
        if !is_older || self.transact(raise).await?.succeeded {
            self.format.store(FORMAT, Ordering::Relaxed);
        }
        Ok(())
    }

    fn put_format(&self) -> RequestOp {
        RequestOp::put(self.layout.format(), FORMAT.to_string())
    }
}
