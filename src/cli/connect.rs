//! `lodger connect`.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::management::ManagementClient;
use crate::management::KubeconfigRequest;

const EXAMPLES: &str = "\
Examples:
  lodger connect acme
  lodger connect acme -- kubectl get pods
  lodger connect acme -- helm install web ./chart";

/// Run a command, or a shell, with KUBECONFIG set to a tenant
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Connect {
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    /// Use a bearer token in place of a client certificate
    #[arg(long)]
    token: bool,
    /// The command and its arguments [default: $SHELL]
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Connect {
    /// Exits with the command's exit code. The kubeconfig file is deleted when the command ends.
    pub async fn run(mut self, api: &ManagementClient) -> anyhow::Result<ExitCode> {
        let folder = tempfile::Builder::new().prefix("lodger-").tempdir()?;
        let mut kubeconfig = tempfile::Builder::new().suffix(".kubeconfig").tempfile_in(&folder)?;
        let issue = KubeconfigRequest { token: self.token, ..KubeconfigRequest::default() };
        kubeconfig.write_all(api.kubeconfig(Some(&self.name), &issue).await?.as_bytes())?;
        if self.command.is_empty() {
            eprintln!("Starting a shell in which kubectl talks to the tenant {:?}; `exit` leaves it.", self.name);
            self.command.push(std::env::var_os("SHELL").unwrap_or_else(|| "sh".into()));
        }
        // The terminal sends its signals to the command too, which decides what they mean.
        let _kept_from_ending_us = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
        let (mut terminate, mut hang_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        let program = self.command.remove(0);
        let mut command = tokio::process::Command::new(&program);
        command.args(self.command).env("KUBECONFIG", kubeconfig.path()).env("LODGER_TENANT", &self.name);
        let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let status = loop {
            let passed_on = tokio::select! {
                status = child.wait() => break status?,
                _ = terminate.recv() => Signal::TERM,
                _ = hang_up.recv() => Signal::HUP,
            };
            if let Some(id) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                kill_process(id, passed_on)?;
            }
        };
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
    }
}
