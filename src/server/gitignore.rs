//! Writes a `.gitignore`, so that the keys in the data folder are not committed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::files::{ADMIN_KUBECONFIG, CA_FILE, DEFAULT_KUBECONFIG};
use crate::store::log::DataFolder;

const GITIGNORE: &str = ".gitignore";
const HEADING: &str = "# Lodger's data and keys";

/// Lists each file by name, as the folder may also hold someone's project. An existing `.gitignore` gets the lines that
/// it lacks.
pub fn write(folder: &Path) -> io::Result<()> {
    let mut names = [&DataFolder::FILES[..], &[ADMIN_KUBECONFIG, DEFAULT_KUBECONFIG, CA_FILE]].concat();
    let is_own = |entry: fs::DirEntry| names.iter().any(|name| entry.file_name() == *name);
    if fs::read_dir(folder)?.flatten().all(is_own) {
        names.push(GITIGNORE);
    }
    let path = folder.join(GITIGNORE);
    let present = if path.exists() { fs::read(&path)? } else { Vec::new() };
    let present = String::from_utf8_lossy(&present);
    let lines = [HEADING.to_owned()].into_iter().chain(names.iter().map(|name| format!("/{name}")));
    let missing: Vec<_> = lines.filter(|line| !present.lines().any(|own| own == line)).collect();
    if missing.iter().all(|line| line == HEADING) {
        return Ok(());
    }
    let end = if present.contains("\r\n") { "\r\n" } else { "\n" };
    let start = if present.is_empty() || present.ends_with('\n') { "" } else { end };
    File::options()
        .create(true)
        .append(true)
        .open(path)?
        .write_all([start, &missing.join(end), end].concat().as_bytes())
}
