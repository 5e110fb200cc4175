//! A `lodger serve` process.

use std::net::SocketAddr;
use std::process::ExitStatus;

use parking_lot::Mutex;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::command::Run;
use crate::daemon::Daemon;
use crate::kubeconfig::Kubeconfig;
use crate::scratch::Scratch;
use crate::usage;

const READY: &str = "Lodger is listening on https://";

/// A server on a free loopback port, with a temporary data folder.
#[derive(Debug)]
pub struct Lodger {
    binary: String,
    flags: Vec<String>,
    log_filter: Option<String>,
    address: SocketAddr,
    process: Mutex<Daemon>,
    scratch: Scratch,
}

impl Lodger {
    /// Starts `binary`, which an integration test gets as `env!("CARGO_BIN_EXE_lodger")`, with `flags` added to
    /// `serve`, and waits until it is ready.
    pub fn start(binary: &str, flags: &[&str]) -> Self {
        Self::start_logging(binary, flags, None)
    }

    /// As [`Self::start`], with a value for `LODGER_LOG`.
    pub fn start_logging(binary: &str, flags: &[&str], filter: Option<&str>) -> Self {
        let scratch = Scratch::new("server");
        let flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        let (process, address) = serve(&scratch, binary, "127.0.0.1:0", &flags, filter);
        let process = Mutex::new(process);
        Self { binary: binary.into(), flags, log_filter: filter.map(String::from), address, process, scratch }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn data_dir(&self) -> String {
        self.scratch.path("data")
    }

    /// All that it has printed, over all restarts.
    pub fn log(&self) -> String {
        self.process.lock().log()
    }

    /// The process, to pause it.
    pub fn process(&mut self) -> &mut Daemon {
        self.process.get_mut()
    }

    pub fn id(&self) -> u32 {
        self.process.lock().id()
    }

    /// The most memory, in bytes, that it has had resident.
    pub fn peak_memory(&self) -> u64 {
        usage::peak_memory(self.id())
    }

    /// From now on, an allocation that would take it beyond so many bytes fails, which ends it.
    pub fn cap_memory(&self, bytes: u64) {
        let process = Pid::from_raw(self.id().cast_signed());
        let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
        prlimit(process, Resource::Data, limit).expect("a child's limits can be lowered");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process().kill();
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&mut self) -> ExitStatus {
        self.process().terminate()
    }

    /// Kills it if need be, and starts it again on the same port and folder.
    pub fn restart(&mut self) {
        self.kill();
        self.process = Mutex::new(self.serve_again());
    }

    /// One step of a rolling restart: sends SIGTERM, demands a clean end, and starts it again.
    pub fn roll(&self) {
        let mut process = self.process.lock();
        assert!(process.terminate().success(), "Lodger failed as it stopped");
        *process = self.serve_again();
    }

    fn serve_again(&self) -> Daemon {
        serve(&self.scratch, &self.binary, &self.address.to_string(), &self.flags, self.log_filter.as_deref()).0
    }

    /// As [`Self::restart`], with `flags` in place of the earlier ones.
    pub fn restart_with(&mut self, flags: &[&str]) {
        self.flags = flags.iter().map(ToString::to_string).collect();
        self.restart();
    }

    /// The `lodger` command, pointed at this server's data folder.
    pub fn cli(&self, arguments: &str) -> Run {
        Run::new(&self.binary, arguments).env("LODGER_DATA_DIR", self.data_dir())
    }

    /// The management API.
    pub fn admin(&self) -> Kubeconfig {
        Kubeconfig::read(&self.scratch.path("data/admin.kubeconfig"))
    }

    /// The tenant that the first start made.
    pub fn default_tenant(&self) -> Kubeconfig {
        Kubeconfig::read(&self.scratch.path("data/default.kubeconfig"))
    }

    /// Creates a tenant, and returns its administrator's kubeconfig.
    #[track_caller]
    pub fn tenant(&self, name: &str) -> Kubeconfig {
        self.tenant_with(name, json!({}))
    }

    /// As [`Self::tenant`], with the Tenant's `spec`.
    #[track_caller]
    pub fn tenant_with(&self, name: &str, spec: Value) -> Kubeconfig {
        let tenant =
            json!({"apiVersion": "lodger.dev/v1alpha1", "kind": "Tenant", "metadata": {"name": name}, "spec": spec});
        let (client, tenants) = (self.admin().client(), "/apis/lodger.dev/v1alpha1/tenants");
        client.post(tenants, &tenant).ok();
        let issued = client.post(&format!("{tenants}/{name}/kubeconfig"), &json!({})).ok();
        self.reach(issued["status"]["kubeconfig"].as_str().expect("a kubeconfig"))
    }

    /// What `lodger ARGUMENTS` prints, such as for `tenant kubeconfig acme --user jo`.
    #[track_caller]
    pub fn kubeconfig(&self, arguments: &str) -> Kubeconfig {
        self.reach(&self.cli(arguments).run())
    }

    /// A kubeconfig that names a host is pointed at this server's address, and asks there for that name.
    fn reach(&self, text: &str) -> Kubeconfig {
        let issued = Kubeconfig::parse(text);
        let url: http::Uri = issued.server().parse().expect("a URL");
        match url.host().filter(|host| host.starts_with(char::is_alphabetic)) {
            Some(host) => {
                Kubeconfig::new(&format!("https://{}", self.address), issued.authority(), issued.credential().clone())
                    .asking_for(host)
            }
            None => issued,
        }
    }
}

fn serve(
    scratch: &Scratch,
    binary: &str,
    listen: &str,
    flags: &[String],
    filter: Option<&str>,
) -> (Daemon, SocketAddr) {
    let log = scratch.path("lodger.log");
    let earlier_starts = std::fs::read_to_string(&log).unwrap_or_default().matches(READY).count();
    let mut command = scratch.command(binary);
    command.args(["serve", "--data-dir", &scratch.path("data"), "--listen", listen]).args(flags);
    command.envs(filter.map(|filter| ("LODGER_LOG", filter)));
    let mut process = Daemon::start(command, log);
    let address = process.await_that("Lodger listens", |process| {
        let log = process.log();
        let (address, _) = log.split(READY).nth(earlier_starts + 1)?.split_once(char::is_whitespace)?;
        address.trim_end_matches(['.', ',', ';']).parse().ok()
    });
    (process, address)
}
