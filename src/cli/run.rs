//! `lodger run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;

use super::child::{self, Child};
use super::janitor::GuardedFolder;
use super::logging::{self, LogFormat};
use super::management::{DATA_DIR_VARIABLE, ManagementTarget};
use super::serve::allow_many_connections;
use super::tenant::{StartFlags, spec_of_one};
use crate::server::{DEFAULT_KUBECONFIG, DEFAULT_TENANT};
use crate::{Config, Server};

const EXAMPLES: &str = "\
Examples:
  lodger run -- go test ./...
  lodger run --nodes 3 -- helm install web ./chart --wait
  lodger run --manifest config/crd/bases -f tenant.yaml -- pytest";

/// Run a command against a temporary cluster, which is gone when it ends
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    /// A Tenant manifest whose spec the cluster gets
    #[arg(short, long, alias = "filename")]
    file: Option<PathBuf>,
    #[command(flatten)]
    start: StartFlags,
    /// The command and its arguments [default: $SHELL]
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Run {
    pub async fn run(self, target: ManagementTarget) -> anyhow::Result<ExitCode> {
        // The variable may be that of another run around this one.
        let is_inherited = target.data_dir == std::env::var_os(DATA_DIR_VARIABLE).map(PathBuf::from);
        ensure!(
            is_inherited && target.kubeconfig.is_none(),
            "run has a server of its own, so it takes no --data-dir or --kubeconfig"
        );
        let default_tenant = spec_of_one(self.file.as_deref(), &self.start)?;
        let mut folder = GuardedFolder::new()?;
        logging::start(LogFormat::Text, logging::FOR_TESTS)?;
        allow_many_connections();
        let server = Server::start(Config { default_tenant, ..Config::temporary(folder.path().to_owned()) }).await?;
        let mut command = child::command(self.command, DEFAULT_TENANT, &folder.path().join(DEFAULT_KUBECONFIG));
        let code = match Child::spawn(command.env(DATA_DIR_VARIABLE, folder.path())) {
            Ok(child) => {
                child.id().into_iter().try_for_each(|id| folder.guard_process(id))?;
                child.wait().await?
            }
            // These are a shell's codes.
            Err(error) => {
                eprintln!("error: {error}");
                ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
            }
        };
        server.stop().await;
        Ok(code)
    }
}
