//! A memory cgroup, in which the kernel kills a server that takes too much.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::scratch::Scratch;

const ROOT: &str = "/sys/fs/cgroup";

/// `group` and `program` are links beside the script.
const LAUNCHER: &str = r#"#!/bin/sh
echo $$ >"${0%/*}/group/cgroup.procs" && exec "${0%/*}/program" "$@"
"#;

/// A cgroup can be removed only once its last process has died.
const REMOVE: &str = r#"
for _ in {1..100}; do [ -d group ] && ! rmdir "$(readlink group)" || break; sleep 0.1; done
"#;

/// Drop it after the processes in it.
#[derive(Debug)]
pub struct MemoryCgroup {
    version: u8,
    scratch: Scratch,
}

impl MemoryCgroup {
    /// Makes one under the cgroup of this process, for `program` to run in. That usually needs root.
    pub fn new(bytes: u64, program: &str) -> Result<Self> {
        let (version, parent) = current()?;
        let scratch = Scratch::new("cgroup");
        let group = parent.join(Path::new(&scratch.path("")).file_name().context("the folder has no name")?);
        scratch.on_exit(REMOVE);
        symlink(&group, scratch.path("group"))?;
        fs::create_dir(&group).with_context(|| format!("cannot make {}", group.display()))?;
        let [limit, swap] = match version {
            1 => ["memory.limit_in_bytes", "memory.swappiness"],
            _ => ["memory.max", "memory.swap.max"],
        }
        .map(|file| group.join(file));
        fs::write(&limit, bytes.to_string()).with_context(|| format!("cannot write {}", limit.display()))?;
        if swap.exists() {
            fs::write(swap, "0")?;
        }
        symlink(fs::canonicalize(program)?, scratch.path("program"))?;
        fs::set_permissions(scratch.write("launch", LAUNCHER), Permissions::from_mode(0o755))?;
        Ok(Self { version, scratch })
    }

    pub fn version(&self) -> u8 {
        self.version
    }

    /// A program that joins the cgroup, and then becomes the one given to [`Self::new`].
    pub fn launcher(&self) -> String {
        self.scratch.path("launch")
    }
}

/// The version of cgroups that controls memory, and the folder in which this process can have a limited one.
fn current() -> Result<(u8, PathBuf)> {
    let groups = fs::read_to_string("/proc/self/cgroup")?;
    let path_for = |controller: &str| {
        let mut entries = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        entries.find(|(controllers, _)| controllers.split(',').any(|name| name == controller)).map(|(_, path)| path)
    };
    if let Some(path) = path_for("memory") {
        return Ok((1, Path::new(ROOT).join("memory").join(path)));
    }
    // In version 2, only the root may have both processes and limited children. Elsewhere the new one is a sibling.
    let own = Path::new(path_for("").context("this process is in no cgroup")?);
    Ok((2, Path::new(ROOT).join(own.parent().unwrap_or(own))))
}
