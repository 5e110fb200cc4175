//! `lodger serve`.

use std::io::{IsTerminal, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::ensure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, Metadata};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use super::etcd::EtcdFlags;
use super::host::HostFlags;
use super::management::Target;
use crate::server::{ADMIN_KUBECONFIG, DEFAULT_KUBECONFIG};
use crate::{Config, Server};

const EXAMPLES: &str = "\
Examples:
  lodger serve
  lodger serve --host-kubeconfig host.yaml --advertise-address 10.200.0.1
  lodger serve --config lodger.yaml --listen 0.0.0.0:8443";

/// Run the gateway
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// Where to accept connections [default: 127.0.0.1:8443]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Give each tenant the host name NAME.DOMAIN, which OIDC and anonymous requests need
    #[arg(long)]
    domain: Option<String>,
    /// The address that kubeconfigs name, if clients come through a load balancer or a proxy
    #[arg(long, value_name = "URL")]
    external_url: Option<String>,
    #[command(flatten)]
    host: HostFlags,
    /// The IP at which pods reach the gateway; it listens there too
    #[arg(long, value_name = "IP")]
    advertise_address: Option<IpAddr>,
    #[command(flatten)]
    etcd: EtcdFlags,
    /// Become the server that this snapshot was taken of; the data folder or the etcd prefix must be empty
    #[arg(long, value_name = "FILE")]
    restore: Option<PathBuf>,
}

impl Serve {
    pub async fn run(self, target: Target) -> anyhow::Result<()> {
        ensure!(
            target.kubeconfig.is_none(),
            "serve takes no --kubeconfig; to name a host cluster, use --host-kubeconfig"
        );
        let mut config = self.host.into_config()?;
        config.data_dir = target.data_dir.unwrap_or(config.data_dir);
        config.listen = self.listen.unwrap_or(config.listen);
        config.advertise_address = self.advertise_address.or(config.advertise_address);
        config.domain = self.domain.or(config.domain);
        config.external_url = self.external_url.or(config.external_url);
        config.restore = self.restore.or(config.restore);
        self.etcd.apply(&mut config);
        start_logging()?;
        allow_many_connections();
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let server = Server::start(config.clone()).await?;
        let has_default = server.kubeconfig("default").await.is_ok();
        // Nobody may be reading, which is no reason to stop serving.
        let _ = std::io::stdout().write_all(greeting(&server, &config, has_default).as_bytes());
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        server.stop().await;
        Ok(())
    }
}

/// Shells start programs with room for 1,024 open files, and each connection is one.
fn allow_many_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

fn start_logging() -> anyhow::Result<()> {
    let filter = std::env::var("LODGER_LOG").unwrap_or_else(|_| "error,lodger=info".to_owned());
    let filter = EnvFilter::try_new(&filter)
        .map_err(|error| anyhow::anyhow!("LODGER_LOG={filter:?}: {error}; try `lodger=debug`"))?;
    let colours = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colours)
        .log_internal_errors(false)
        .finish()
        .with(filter_fn(is_discreet))
        .init();
    Ok(())
}

/// Libraries log the frames and bodies that pass through them, Secrets included, so no filter turns that on.
fn is_discreet(message: &Metadata) -> bool {
    let library = message.target().split("::").next().unwrap_or_default();
    library == "lodger" || (*message.level() == Level::ERROR && library != "kube_client")
}

fn greeting(server: &Server, config: &Config, has_default: bool) -> String {
    let quoted = |path: PathBuf| match path.display().to_string() {
        plain if plain.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) => plain,
        other => format!("'{}'", other.replace('\'', r"'\''")),
    };
    let [tenant, admin] = [DEFAULT_KUBECONFIG, ADMIN_KUBECONFIG].map(|name| quoted(config.data_dir.join(name)));
    let elsewhere = config.data_dir != Config::default().data_dir;
    let flag = if elsewhere { format!(" --data-dir {}", quoted(config.data_dir.clone())) } else { String::new() };
    let pods = if config.host_kubeconfig.is_some() {
        "Pods run on the host."
    } else {
        "There is no host, so pods stay Pending."
    };
    let default =
        has_default.then(|| format!("Use the tenant \"default\":  kubectl --kubeconfig {tenant} get namespaces\n"));
    let default = default.unwrap_or_default();
    format!(
        "Lodger is listening on {}\n{pods}\n\n{default}\
         Make a tenant:             lodger{flag} tenant create NAME\n\
         Manage them with kubectl:  kubectl --kubeconfig {admin} get tenants\n",
        server.url()
    )
}
