//! Maintenance of the log file: shrinking it, and erasing the data in its free pages.

use std::os::unix::fs::OpenOptionsExt;

use redb::{
    CompactionMode, Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};

use super::{CACHE_BYTES, COMMITS, COPY_FILE, FLOORS, NOTES, RECORDS, REPLACED, Writer};
use crate::store::log::LogError;

const LEAST_SLACK: u64 = 1 << 20;
/// Writes wait while the file is shrunk, for a time that grows with the records that are left.
const MOST_TO_MOVE: u64 = 64 << 20;

/// The bytes of the records that one commit added and removed.
#[derive(Clone, Copy, Default)]
pub(super) struct Turnover {
    pub added: u64,
    pub removed: u64,
}

impl Writer {
    /// Shrinks a file that removals have left three quarters empty. Steady updates build up no slack, so they never pay
    /// for the check.
    pub(super) fn shrink_after(&mut self, Turnover { added, removed }: Turnover) {
        self.slack = (self.slack + removed).saturating_sub(added);
        let file = self.file.as_ref().filter(|_| self.slack >= LEAST_SLACK).and_then(|file| file.metadata().ok());
        let Some(length) = file.map(|file| file.len()).filter(|length| self.slack >= length / 32) else { return };
        self.slack = 0;
        // A failure is logged, and leaves the file as the last commit did.
        let _ = self.with_database(|database| {
            if holds_at_most(database, MOST_TO_MOVE.min(length / 4))? {
                database.compact(CompactionMode::Balanced)?;
            }
            Ok(())
        });
    }

    /// Erases replaced records. Free pages keep their old contents, so the live records are copied to a new file.
    pub(super) fn scrub(&mut self) -> Result<(), LogError> {
        let Some(file) = self.file.clone() else { return Ok(()) };
        let copied = self.with_database(|database| {
            let source = database.begin_read()?;
            if source.open_table(REPLACED)?.get(())?.is_none() {
                return Ok(false);
            }
            let copy = file.with_file_name(COPY_FILE);
            std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&copy)?;
            let target = redb::Builder::new().set_cache_size(CACHE_BYTES).create(&copy)?;
            let transaction = target.begin_write()?;
            copy_table(&source, &transaction, RECORDS)?;
            copy_table(&source, &transaction, FLOORS)?;
            copy_table(&source, &transaction, NOTES)?;
            copy_table(&source, &transaction, COMMITS)?;
            transaction.open_table(REPLACED)?;
            transaction.commit()?;
            target.close()?;
            std::fs::rename(&copy, &file)?;
            file.parent().map(|folder| std::fs::File::open(folder)?.sync_all()).transpose()?;
            Ok(true)
        })?;
        if copied {
            self.database = None;
        }
        Ok(())
    }
}

fn holds_at_most(database: &Database, mut bytes: u64) -> Result<bool, redb::Error> {
    let records = database.begin_read()?.open_table(RECORDS)?;
    for entry in records.iter()? {
        match bytes.checked_sub(entry?.1.value().len() as u64) {
            Some(left) => bytes = left,
            None => return Ok(false),
        }
    }
    Ok(true)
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
