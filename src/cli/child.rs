//! Runs a user's command against a tenant, and passes signals on to it and its exit code back.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;

use futures::StreamExt;
use futures::stream::{BoxStream, poll_fn, select_all};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use rustix::termios::tcgetpgrp;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

const PASSED_ON: [Signal; 6] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// With no words, it is the user's shell.
pub fn command(mut words: Vec<OsString>, tenant: &str, kubeconfig: &Path) -> Command {
    if words.is_empty() {
        eprintln!("Starting a shell in which kubectl talks to the tenant {tenant:?}; `exit` leaves it.");
        words.push(std::env::var_os("SHELL").unwrap_or_else(|| "sh".into()));
    }
    let mut command = Command::new(words.remove(0));
    command.args(words).env("KUBECONFIG", kubeconfig).env("LODGER_TENANT", tenant);
    command
}

pub struct Child {
    process: tokio::process::Child,
    signals: BoxStream<'static, Signal>,
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let listen = |own: Signal| {
            let mut arrivals = signal(SignalKind::from_raw(own.as_raw()))?;
            io::Result::Ok(poll_fn(move |context| arrivals.poll_recv(context)).map(move |()| own))
        };
        let signals = select_all(PASSED_ON.into_iter().map(listen).collect::<io::Result<Vec<_>>>()?).boxed();
        let named = |error: io::Error, command: &Command| {
            io::Error::new(error.kind(), format!("cannot run {}: {error}", command.as_std().get_program().display()))
        };
        Ok(Self { process: command.spawn().map_err(|error| named(error, command))?, signals })
    }

    pub fn id(&self) -> Option<u32> {
        self.process.id()
    }

    pub async fn wait(mut self) -> io::Result<ExitCode> {
        let status = loop {
            tokio::select! {
                status = self.process.wait() => break status?,
                Some(signal) = self.signals.next() => {
                    let id = self.process.id().and_then(|id| Pid::from_raw(id.cast_signed()));
                    if let Some(id) = id.filter(|_| !is_from_the_terminal(signal)) {
                        kill_process(id, signal)?;
                    }
                }
            }
        };
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
    }
}

/// A terminal sends its keys' signals to the whole foreground group, so the command has them already.
fn is_from_the_terminal(signal: Signal) -> bool {
    [Signal::INT, Signal::QUIT].contains(&signal)
        && File::open("/dev/tty").is_ok_and(|tty| tcgetpgrp(tty) == Ok(getpgrp()))
}
