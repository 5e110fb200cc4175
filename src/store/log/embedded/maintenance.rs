//! Maintenance of the log file: shrinking it, and erasing the data in its free pages.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use redb::{CompactionMode, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::COPY_FILE;
use super::file::{LogFile, builder};
use super::tables::{COMMITS, HEADS, NOTES, RECORDS, REPLACED, SLACK, has_replaced};
use super::task::Turnover;
use crate::store::log::LogError;

const LEAST_SLACK: u64 = 1 << 20;
/// The stored estimate may be off by this much, so that most commits need not write it.
const SLACK_PRECISION: u64 = 256 << 10;
/// Writes wait while the file is shrunk, for a time that grows with the records that are left.
const MOST_TO_MOVE: u64 = 8 << 20;
pub(super) const WAIT_FOR_READERS: Duration = Duration::from_millis(10);

/// An estimate of the free space inside the file. Steady updates build up none.
#[derive(Clone, Copy, Default)]
pub(super) struct Slack {
    bytes: u64,
    stored: u64,
    /// The part that was there when the file was last found too full to shrink.
    checked: u64,
}

impl Slack {
    pub fn read(transaction: &WriteTransaction) -> Result<Self, redb::Error> {
        let bytes = transaction.open_table(SLACK)?.get(())?.map_or(0, |bytes| bytes.value());
        Ok(Self { bytes, stored: bytes, checked: 0 })
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }

    pub fn count(&mut self, transaction: &WriteTransaction, turnover: Turnover) -> Result<(), redb::Error> {
        self.bytes = self.bytes.saturating_add(turnover.removed).saturating_sub(turnover.added);
        self.checked = self.checked.min(self.bytes);
        if self.bytes.abs_diff(self.stored) >= SLACK_PRECISION {
            transaction.open_table(SLACK)?.insert((), self.bytes)?;
            self.stored = self.bytes;
        }
        Ok(())
    }

    pub fn is_worth_shrinking(self, length: u64, is_urgent: bool) -> bool {
        let step = if is_urgent { LEAST_SLACK } else { (length / 32).clamp(LEAST_SLACK, MOST_TO_MOVE / 2) };
        length > 0 && self.bytes - self.checked >= step
    }

    pub fn mark_checked(&mut self) {
        self.checked = self.bytes;
    }

    pub fn emptied(self) -> Self {
        Self { stored: self.stored, ..Self::default() }
    }
}

/// Shrinks a file that is three quarters empty and holds little, or any file if the disk needs the room. Returns
/// whether it did, or `None` if readers were in the way.
pub(super) fn shrink(file: &LogFile, length: u64, is_urgent: bool) -> Option<Result<bool, LogError>> {
    match file.read(|transaction| Ok(is_urgent || holds_at_most(transaction, MOST_TO_MOVE.min(length / 4))?)) {
        Ok(true) => file
            .exclusively(WAIT_FOR_READERS, |database| Ok(database.compact(CompactionMode::Balanced).map(|_| true)?)),
        other => Some(other),
    }
}

/// Erases replaced records, and returns whether there were any. Free pages keep their old contents, so the live records
/// are copied to a new file.
pub(super) fn scrub(file: &LogFile, path: &Path) -> Result<bool, LogError> {
    file.write(|database| {
        let source = database.begin_read()?;
        if !has_replaced(&source)? {
            return Ok(false);
        }
        let copy = path.with_file_name(COPY_FILE);
        std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&copy)?;
        copy_tables(&source, &copy).inspect_err(|_| drop(std::fs::remove_file(&copy)))?;
        std::fs::rename(&copy, path)?;
        file.reopen();
        path.parent().map(|folder| std::fs::File::open(folder)?.sync_all()).transpose()?;
        Ok(true)
    })
}

fn holds_at_most(transaction: &ReadTransaction, mut bytes: u64) -> Result<bool, redb::Error> {
    for entry in transaction.open_table(RECORDS)?.iter()? {
        match bytes.checked_sub(entry?.1.value().len() as u64) {
            Some(left) => bytes = left,
            None => return Ok(false),
        }
    }
    Ok(true)
}

fn copy_tables(source: &ReadTransaction, copy: &Path) -> Result<(), redb::Error> {
    let target = builder().create(copy)?;
    let transaction = target.begin_write()?;
    copy_table(source, &transaction, RECORDS)?;
    copy_table(source, &transaction, HEADS)?;
    copy_table(source, &transaction, NOTES)?;
    copy_table(source, &transaction, COMMITS)?;
    transaction.open_table(REPLACED)?;
    transaction.commit()?;
    Ok(target.close()?)
}

fn copy_table<K: redb::Key, V: redb::Value>(
    source: &ReadTransaction,
    target: &WriteTransaction,
    table: TableDefinition<K, V>,
) -> Result<(), redb::Error> {
    let mut copy = target.open_table(table)?;
    for entry in source.open_table(table)?.iter()? {
        let (key, value) = entry?;
        copy.insert(key.value(), value.value())?;
    }
    Ok(())
}
