//! The number of the last acknowledged commit, kept outside the log.
//!
//! After a crash, redb treats a last commit with bad checksums as incomplete, and rolls back to the one before. Only
//! this number can tell that case from damage to an acknowledged commit. It is written after the commit's sync and is
//! not synced itself, so it can lag behind the log but never be ahead of it.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

pub const RECEIPT_FILE: &str = "acknowledged";

/// The default is for a log that has no folder.
#[derive(Default)]
pub struct Receipt {
    file: Option<File>,
    commit: u64,
}

impl Receipt {
    /// A missing or unreadable file counts as no acknowledged commits, so it never causes a sound log to be refused.
    pub fn open(folder: &Path) -> Self {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).mode(0o600).open(folder.join(RECEIPT_FILE)).ok();
        let mut text = String::new();
        let read = file.as_ref().and_then(|mut file| file.read_to_string(&mut text).ok());
        Self { commit: read.and_then(|_| text.trim().parse().ok()).unwrap_or(0), file }
    }

    pub fn commit(&self) -> u64 {
        self.commit
    }

    pub fn record(&mut self, commit: u64) {
        self.commit = commit;
        // The commit is durable whether or not this works.
        if let Some(Err(error)) =
            self.file.as_ref().map(|file| file.write_all_at(format!("{commit:020}\n").as_bytes(), 0))
        {
            tracing::debug!("cannot write `{RECEIPT_FILE}`: {error}");
        }
    }
}
