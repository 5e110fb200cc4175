//! A log file that is rotated when it is full: `audit.log` becomes `audit.log.1`, that becomes `audit.log.2`, and so
//! on.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub struct RotatingFile {
    path: PathBuf,
    most_bytes: u64,
    backups: u16,
    file: File,
}

impl RotatingFile {
    pub fn open(path: &Path, most_bytes: u64, backups: u16) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(Self { path: path.to_owned(), most_bytes, backups, file: append_to(path)? })
    }

    fn rotate(&mut self) -> io::Result<()> {
        let name =
            |age: u16| if age == 0 { self.path.clone() } else { self.path.with_added_extension(age.to_string()) };
        let unless_absent = |result: io::Result<()>| {
            result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
        };
        unless_absent(fs::remove_file(name(self.backups)))?;
        (0..self.backups).rev().try_for_each(|age| unless_absent(fs::rename(name(age), name(age + 1))))?;
        self.file = append_to(&self.path)?;
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

/// Each write lands whole in one file, or not at all.
impl Write for RotatingFile {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        // A pipe or a device has no length, and so is never rotated.
        let mut length = self.file.metadata()?.len();
        if length > 0 && length + lines.len() as u64 > self.most_bytes {
            self.rotate()?;
            length = 0;
        }
        self.file.write_all(lines).inspect_err(|_| drop(self.file.set_len(length)))?;
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_lines_go_and_a_restart_goes_on_in_the_same_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("logs/audit.log");
        for line in ["a\n", "b\n", "c\n", "d\n", "too long\n", "e\n", "f\n"] {
            RotatingFile::open(&path, 5, 2).unwrap().write_all(line.as_bytes()).unwrap();
        }
        let read = |suffix| fs::read_to_string(format!("{}{suffix}", path.display())).unwrap_or_default();
        assert_eq!(["", ".1", ".2", ".3"].map(read), ["e\nf\n", "too long\n", "c\nd\n", ""]);
    }
}
