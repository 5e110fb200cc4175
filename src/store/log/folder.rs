//! The data folder: its lock, its format version, and the embedded log inside it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::embedded::{COPY_FILE, UnsyncedFile, verify};
use super::receipt::{RECEIPT_FILE, Receipt};
use super::reserve::{RESERVE_FILE, Reserve};
use super::{EmbeddedLog, LogError};

/// The layout that this version writes. It migrates earlier ones.
const FORMAT: u32 = 2;
const FORMAT_FILE: &str = "format";
const LOCK_FILE: &str = "lock";
const LOG_FILE: &str = "log.redb";
/// The log has this name until the folder is complete, which tells an interrupted first start from a lost file.
const NEW_LOG_FILE: &str = "log.redb.new";

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("the data folder {0} is in use by another Lodger; stop that one, or choose another --data-dir")]
    InUse(PathBuf),
    #[error("the data folder {0} has format {1} and this Lodger reads format {FORMAT}; use a newer Lodger")]
    Newer(PathBuf, u32),
    #[error("the data folder {0} is damaged ({1}); restore it from a backup, or move it away to start anew")]
    Damaged(PathBuf, String),
    #[error(
        "the data folder {0} holds tenants of its own, and a replica serves those in etcd; choose another --data-dir"
    )]
    HasLog(PathBuf),
    #[error("cannot use the data folder {0}: {1}; mend that, or choose another --data-dir")]
    Unusable(PathBuf, String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    #[default]
    Synced,
    /// For a folder that is removed with its server. Nothing waits for the disk.
    Temporary,
}

/// A data folder that this process alone uses, until the value is dropped.
pub struct DataFolder {
    path: PathBuf,
    durability: Durability,
    _lock: File,
}

impl DataFolder {
    /// The files that the folder and its log consist of, or that a crash may leave. A `?` stands for any character.
    pub const FILES: [&str; 8] =
        [FORMAT_FILE, LOCK_FILE, LOG_FILE, NEW_LOG_FILE, COPY_FILE, RECEIPT_FILE, RESERVE_FILE, ".tmp??????"];

    /// Opens the folder of a replica, whose tenants are in etcd.
    pub fn open_without_log(path: &Path) -> Result<Self, FolderError> {
        let folder = Self::lock(path)?;
        if path.join(FORMAT_FILE).exists() { Err(FolderError::HasLog(path.to_owned())) } else { Ok(folder) }
    }

    fn lock(path: &Path) -> Result<Self, FolderError> {
        let unusable = |error: io::Error| FolderError::Unusable(path.to_owned(), error.to_string());
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        let lock = File::create(path.join(LOCK_FILE)).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => FolderError::InUse(path.to_owned()),
            TryLockError::Error(error) => unusable(error),
        })?;
        Ok(Self { path: path.to_owned(), durability: Durability::Synced, _lock: lock })
    }

    /// Opens a folder, making it if it is new, and its log. This blocks while the log is repaired or migrated.
    pub fn open(path: &Path) -> Result<(Self, EmbeddedLog), FolderError> {
        Self::open_as(path, Durability::Synced)
    }

    pub fn open_as(path: &Path, durability: Durability) -> Result<(Self, EmbeddedLog), FolderError> {
        let folder = Self { durability, ..Self::lock(path)? };
        let unusable = |error: io::Error| FolderError::Unusable(path.to_owned(), error.to_string());
        let unreadable = |error| match error {
            LogError::Damaged(detail) => folder.damaged(format!("{LOG_FILE}: {detail}")),
            other => FolderError::Unusable(path.to_owned(), other.to_string()),
        };
        let (format, file) = (folder.format()?, path.join(LOG_FILE));
        let reserve = if durability == Durability::Synced { Reserve::open(path) } else { Reserve::default() };
        match format {
            None => folder.create_log().map_err(unusable)?,
            Some(FORMAT) => {}
            // The number is raised before the log migrates its tables, so that no earlier version ever opens those.
            Some(_) => {
                verify(&file).map_err(unreadable)?;
                folder.write_format().map_err(unusable)?;
            }
        }
        let (own, receipt) = (Some(file.clone()), Receipt::open(path));
        let open = move |builder: &redb::Builder| match durability {
            Durability::Synced => builder.open(&file),
            Durability::Temporary => builder.create_with_backend(UnsyncedFile::open(&file)?),
        };
        let log = EmbeddedLog::start_against(own, receipt, reserve, Box::new(open));
        let log = log.map_err(unreadable)?;
        Ok((folder, log))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces a file in one step. Only the owner can read it.
    pub fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        file.write_all(contents)?;
        self.sync(file.as_file())?;
        file.persist(self.path.join(name))?;
        self.sync(&File::open(&self.path)?)
    }

    fn sync(&self, file: &File) -> io::Result<()> {
        if self.durability == Durability::Synced { file.sync_all() } else { Ok(()) }
    }

    /// The format of the log, or `None` if it has yet to be created.
    fn format(&self) -> Result<Option<u32>, FolderError> {
        let has_log = self.path.join(LOG_FILE).exists();
        let format = match fs::read(self.path.join(FORMAT_FILE)) {
            Ok(text) => String::from_utf8_lossy(&text).trim().parse::<u32>().ok(),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(FolderError::Unusable(self.path.clone(), error.to_string()));
            }
            Err(_) if has_log => return Err(self.damaged(format!("its file `{FORMAT_FILE}` is missing"))),
            Err(_) if self.path.join(RECEIPT_FILE).exists() => {
                return Err(self.damaged(format!("{LOG_FILE} and its file `{FORMAT_FILE}` are missing")));
            }
            Err(_) => return Ok(None),
        };
        match format {
            Some(1..=FORMAT) if has_log => Ok(format),
            Some(1..=FORMAT) if self.path.join(NEW_LOG_FILE).exists() => Ok(None),
            Some(1..=FORMAT) => Err(self.damaged(format!("{LOG_FILE} is missing"))),
            Some(newer) if newer > FORMAT => Err(FolderError::Newer(self.path.clone(), newer)),
            _ => Err(self.damaged(format!("its file `{FORMAT_FILE}` holds no format version"))),
        }
    }

    fn create_log(&self) -> io::Result<()> {
        self.write(NEW_LOG_FILE, b"")?;
        if self.durability == Durability::Synced {
            let created = redb::Database::create(self.path.join(NEW_LOG_FILE));
            created.and_then(redb::Database::close).map_err(io::Error::other)?;
        }
        self.write_format()?;
        fs::rename(self.path.join(NEW_LOG_FILE), self.path.join(LOG_FILE))?;
        self.sync(&File::open(&self.path)?)
    }

    fn write_format(&self) -> io::Result<()> {
        self.write(FORMAT_FILE, format!("{FORMAT}\n").as_bytes())
    }

    fn damaged(&self, detail: String) -> FolderError {
        FolderError::Damaged(self.path.clone(), detail)
    }
}

#[cfg(test)]
mod tests;
