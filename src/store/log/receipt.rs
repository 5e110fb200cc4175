//! The number of the last acknowledged commit, kept outside the log.
//!
//! After a crash, redb takes a last commit that fails its checksums for one that was cut short, and goes back to the
//! one before. Only this number tells that from damage to a commit that had been acknowledged. It is written after the
//! commit's sync and has no sync of its own, so it can lag behind the log but never lead it.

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
    /// A file that is missing or unreadable vouches for nothing, which is never a reason to refuse a sound log.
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
