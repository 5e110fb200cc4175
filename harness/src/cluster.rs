//! A real Kubernetes cluster, made of plain processes.

mod control_plane;
mod image;
mod node;
pub(crate) mod pki;

use std::sync::OnceLock;

use parking_lot::Mutex;

pub use self::image::{BUSYBOX, Image};
use self::node::Sandbox;
pub use self::node::{NODE_IP, NODE_NAME};
use self::pki::Pki;
use crate::daemon::Daemon;
use crate::kubeconfig::Kubeconfig;
use crate::network::{Network, free_port};
use crate::scratch::Scratch;
use crate::tools;

/// How much of Kubernetes runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// etcd and kube-apiserver, on loopback.
    Api,
    /// Also kube-controller-manager and kube-scheduler.
    Control,
    /// Also containerd, kubelet and kube-proxy, all in a network namespace with no way out. Needs root.
    Node,
}

impl Level {
    fn can_run(self, api_server: &str) -> bool {
        tools::available(&["etcd", api_server])
            && (self < Self::Control || tools::available(&["kube-controller-manager", "kube-scheduler"]))
            && (self < Self::Node || node::can_run())
    }
}

/// A running cluster. One with a node moves the thread that starts it into its network, so start it before any
/// runtime, client or [`Lodger`](crate::Lodger) that has to reach it.
#[derive(Debug)]
pub struct Cluster {
    admin: Kubeconfig,
    api_server: Mutex<Daemon>,
    etcd_url: String,
    others: Vec<Daemon>,
    sandbox: Option<Sandbox>,
    network: Network,
    scratch: Scratch,
}

impl Cluster {
    /// Starts Kubernetes 1.34. `None` means that it cannot run here and the test has been [skipped](tools::skip).
    pub fn start(level: Level) -> Option<Self> {
        Self::start_with(level, "kube-apiserver", &[])
    }

    /// As [`Self::start`], with the [tool](tools) `api_server` and more `flags` for it.
    pub fn start_with(level: Level, api_server: &str, flags: &[&str]) -> Option<Self> {
        if !level.can_run(api_server) {
            return None;
        }
        let scratch = Scratch::new("cluster");
        let sandbox = (level == Level::Node).then(|| Sandbox::enter_new(&scratch));
        let (pki, port) = (Pki::new(&scratch), free_port());
        let admin = pki.administrator(&format!("https://127.0.0.1:{port}"));
        let (etcd, etcd_url) = control_plane::etcd(&scratch);
        let mut command = control_plane::api_server(&scratch, api_server, &pki, &etcd_url, port, sandbox.is_some());
        command.args(flags);
        let mut api_server = Daemon::start(command, scratch.path("kube-apiserver.log"));
        api_server.await_that("kube-apiserver is ready", |_| admin.ready());

        let mut others = vec![etcd];
        if level >= Level::Control {
            others.extend(control_plane::controllers(&pki, &admin));
        }
        if let Some(sandbox) = &sandbox {
            others.extend(sandbox.start_node(&scratch, &pki, &admin));
        }
        Some(Self {
            admin,
            api_server: Mutex::new(api_server),
            etcd_url,
            others,
            sandbox,
            network: Network::of_thread(),
            scratch,
        })
    }

    /// The cluster of that level that all tests of this process share, with the calling thread in its network.
    pub fn shared(level: Level) -> Option<&'static Self> {
        static CLUSTERS: [OnceLock<Cluster>; 3] = [const { OnceLock::new() }; 3];
        level.can_run("kube-apiserver").then(|| {
            let cluster = CLUSTERS[level as usize].get_or_init(|| Self::start(level).expect("it can run"));
            cluster.enter();
            cluster
        })
    }

    /// Moves the calling thread into the cluster's network.
    pub fn enter(&self) {
        self.network.enter();
    }

    /// A member of `system:masters`.
    pub fn admin(&self) -> &Kubeconfig {
        &self.admin
    }

    /// Where the API server's etcd listens, in plain HTTP.
    pub fn etcd_url(&self) -> &str {
        &self.etcd_url
    }

    /// `kill -9`. Not for a shared cluster.
    pub fn kill_api_server(&self) {
        self.api_server.lock().kill();
    }

    /// Sends the API server SIGTERM and waits for its end. Not for a shared cluster.
    pub fn terminate_api_server(&self) {
        self.api_server.lock().terminate();
    }

    /// Kills the API server if need be, starts it again on the same port, and waits until it is ready.
    pub fn restart_api_server(&self) {
        let mut api_server = self.api_server.lock();
        api_server.restart();
        api_server.await_that("kube-apiserver is ready again", |_| self.admin.ready());
    }

    /// The ids of the cluster's servers.
    pub fn process_ids(&self) -> Vec<u32> {
        self.others.iter().map(Daemon::id).chain([self.api_server.lock().id()]).collect()
    }

    /// Gives the node an image.
    pub fn add_image(&self, image: &Image) {
        self.sandbox.as_ref().expect("only a cluster with a node has images").import(&self.scratch, image);
    }
}
