//! A temporary folder and a process group that cannot outlive the test process.
//!
//! Destructors do not run for statics or after a signal, so the cleaning is left to another process, which
//! waits for the end of a pipe that only this one holds.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::tools;

/// `$1` is the process group and `$2` the folder, to which a dying process may still add a file.
const JANITOR: &str = r#"
read -r _
kill -KILL -- "-$1"
[ ! -f "$2/on-exit" ] || (cd "$2" && bash on-exit)
for _ in {1..100}; do rm -rf -- "$2" && break; sleep 0.1; done
"#;

/// A folder, and the processes started through it. Dropping it kills the one and removes the other.
#[derive(Debug)]
pub struct Scratch {
    folder: PathBuf,
    /// Gives the process group its number.
    leader: Child,
    janitor: Child,
}

impl Scratch {
    /// Makes a folder whose name starts with `lodger-` and `purpose`.
    pub fn new(purpose: &str) -> Self {
        let folder = tempfile::Builder::new().prefix(&format!("lodger-{purpose}-")).tempdir();
        let folder = folder.expect("a temporary folder").keep();
        let detach = |command: &mut Command| {
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        let leader = detach(&mut Command::new("cat")).expect("cat starts");
        let mut janitor = Command::new("bash");
        janitor.args(["-c", JANITOR, "janitor", &leader.id().to_string()]).arg(&folder);
        Self { janitor: detach(&mut janitor).expect("bash starts"), folder, leader }
    }

    /// The one that lasts as long as the test process.
    pub fn of_process() -> &'static Self {
        static SCRATCH: LazyLock<Scratch> = LazyLock::new(|| Scratch::new("test"));
        &SCRATCH
    }

    /// The path of `name` in the folder, as text, since most paths end up in a command line.
    pub fn path(&self, name: &str) -> String {
        self.folder.join(name).into_os_string().into_string().expect("the temporary folder's path is UTF-8")
    }

    /// Writes the file `name`, with any folders above it, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        let parent = Path::new(&path).parent().expect("a file has a folder");
        std::fs::create_dir_all(parent).and_then(|()| std::fs::write(&path, content)).expect("a writable folder");
        path
    }

    /// Makes an empty folder with a name of its own, and returns its path.
    pub fn subfolder(&self) -> String {
        let folder = tempfile::tempdir_in(&self.folder).expect("a writable folder").keep();
        folder.to_string_lossy().into_owned()
    }

    /// A command that runs in the process group.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.process_group(self.leader.id().cast_signed()).stdin(Stdio::null());
        command.env("PATH", std::env::join_paths(tools::search_path()).expect("no folder on PATH has a colon"));
        command
    }

    /// Has bash run `script` in the folder, after the processes are killed and before the folder goes.
    pub(crate) fn on_exit(&self, script: &str) {
        self.write("on-exit", script);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting for a child closes its input first.
        let _ = self.janitor.wait();
        let _ = self.leader.wait();
    }
}
