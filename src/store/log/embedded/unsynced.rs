//! A log file that is never synced, for a server whose data ends with it. It survives the process, but not the machine.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use redb::{BackendError, StorageBackend};

#[derive(Debug)]
pub struct UnsyncedFile(File);

impl UnsyncedFile {
    pub fn open(path: &Path) -> std::io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }
}

impl StorageBackend for UnsyncedFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_len(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(data, offset)?)
    }
}
