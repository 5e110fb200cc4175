//! Keeps room on the disk for deletions and for a start.
//!
//! The log reports a full disk while a margin is still free, so its own growth never fills the disk. In case something
//! else does, a file holds some more room, and gives it up as commits need it.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

pub const RESERVE_FILE: &str = "reserve";

/// On a small disk, the file takes a sixteenth and the margin half as much.
const MOST_RESERVED: u64 = 8 << 20;
const MOST_MARGIN: u64 = 32 << 20;
/// What the file leaves free, for the folder's small files.
const LEFT_FREE: u64 = 64 << 10;

/// The default is for a log that has no folder, and is never short.
#[derive(Default)]
pub struct Reserve {
    file: Option<File>,
    held: u64,
    wanted: u64,
    margin: u64,
    /// A disk quota does not show in the file system's free space.
    is_over_quota: bool,
}

impl Reserve {
    /// On a full disk, this gives up the reserve so that the log can be opened.
    pub fn open(folder: &Path) -> Self {
        let opened = || {
            let file =
                File::options().write(true).create(true).truncate(false).mode(0o600).open(folder.join(RESERVE_FILE))?;
            let (held, disk) = (file.metadata()?.len(), fstatvfs(&file)?);
            let size = disk.f_blocks.saturating_mul(disk.f_frsize);
            let (wanted, margin) = (MOST_RESERVED.min(size / 16), MOST_MARGIN.min(size / 32));
            std::io::Result::Ok(Self { file: Some(file), held, wanted, margin, is_over_quota: false })
        };
        let opened =
            opened().inspect_err(|error| tracing::warn!("cannot keep room for deletions in `{RESERVE_FILE}`: {error}"));
        let mut reserve = opened.unwrap_or_default();
        reserve.make_room(reserve.wanted);
        reserve
    }

    fn free(&self) -> u64 {
        let disk = self.file.as_ref().and_then(|file| fstatvfs(file).ok());
        disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Gives up as much as the disk lacks for a write of this size.
    pub fn make_room(&mut self, bytes: u64) {
        self.give_up(bytes.saturating_sub(self.free()));
    }

    pub fn give_up(&mut self, bytes: u64) {
        let left = self.held.saturating_sub(bytes);
        if left < self.held && self.file.as_ref().is_some_and(|file| file.set_len(left).is_ok()) {
            self.held = left;
        }
    }

    /// Takes back what was given up, as far as there is room. A file system that cannot allocate ahead has only the
    /// margin.
    pub fn refill(&mut self) {
        let more = self.wanted.saturating_sub(self.held).min(self.free().saturating_sub(LEFT_FREE));
        let Some(file) = self.file.as_ref().filter(|_| more > 0) else { return };
        let allocated = fallocate(file, FallocateFlags::empty(), self.held, more);
        self.is_over_quota = allocated == Err(Errno::DQUOT);
        self.held += allocated.map_or(0, |()| more);
    }

    fn room(&self) -> u64 {
        self.held.saturating_add(if self.is_over_quota { 0 } else { self.free() })
    }

    /// Whether over half of the reserve has been used.
    pub fn is_depleted(&self) -> bool {
        self.room() < self.wanted / 2
    }

    /// Whether the log must stop growing. `reusable` is an estimate of the free space inside its file, which is not
    /// trusted with the second half of the reserve.
    pub fn is_short(&self, reusable: u64) -> bool {
        let room = self.room();
        room < self.wanted / 2 || room.saturating_add(reusable) < self.wanted + self.margin
    }
}
