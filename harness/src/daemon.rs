//! A server process with a log file.

use std::fs::File;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait::{Outcome, eventually};

/// A running server. Dropping it kills it, and shows the end of its log if the test is failing.
#[derive(Debug)]
pub struct Daemon {
    command: Command,
    child: Child,
    log: String,
}

impl Daemon {
    /// Starts `command`, which should come from [`Scratch::command`](crate::Scratch::command), with both of
    /// its outputs appended to the file `log`.
    pub fn start(mut command: Command, log: String) -> Self {
        let file = || File::options().create(true).append(true).open(&log).expect("a writable log");
        let child = spawn(command.stdout(file()).stderr(file()));
        Self { command, child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed, over all restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// As [`eventually`], but fails at once if the server exits.
    #[track_caller]
    pub fn await_that<O: Outcome>(&mut self, what: &str, mut check: impl FnMut(&Self) -> O) -> O::Value {
        eventually(what, || {
            if let Some(status) = self.exit_status() {
                panic!("while waiting until {what}, {:?} ended with {status}", self.command.get_program());
            }
            check(self)
        })
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child of this process")
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        eventually("the server exits after SIGTERM", || self.exit_status())
    }

    /// Freezes it: its connections stay open and nothing answers.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Kills it if need be, and runs the same command again.
    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(&mut self.command);
    }

    fn signal(&mut self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "{:?} has already ended", self.command.get_program());
        kill_process(Pid::from_child(&self.child), signal).expect("a child takes signals");
    }
}

pub(crate) fn spawn(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- the end of {}\n{}", self.log, lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
