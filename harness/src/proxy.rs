//! A real proxy in front of Lodgers, set up by the project's file for it in `config/`.

use std::net::{Ipv4Addr, SocketAddr};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::daemon::Daemon;
use crate::http::{Client, Protocol, Request};
use crate::kubeconfig::{Credential, Kubeconfig};
use crate::lodger::Lodger;
use crate::network::free_port;
use crate::scratch::Scratch;
use crate::tools;

/// The `--domain` that the proxies' files expect.
pub const DOMAIN: &str = "k8s.example.com";
const EXAMPLE_REPLICA: &str = "192.0.2.11:8443";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyKind {
    /// Passes TLS through, by SNI.
    HaProxy,
    /// Ends TLS, with a certificate that Lodger's CA knows nothing of. It speaks only HTTP/1.1.
    Nginx,
}

impl ProxyKind {
    pub const BOTH: [Self; 2] = [Self::HaProxy, Self::Nginx];

    pub fn program(self) -> &'static str {
        if self == Self::HaProxy { "haproxy" } else { "nginx" }
    }

    fn file(self) -> &'static str {
        if self == Self::HaProxy { "haproxy.cfg" } else { "nginx.conf" }
    }
}

/// It has its address and its certificate before it [starts](Self::start), so that Lodger can be told of them.
#[derive(Debug)]
pub struct Proxy {
    pub kind: ProxyKind,
    address: SocketAddr,
    config: String,
    process: Option<Daemon>,
    scratch: Scratch,
}

impl Proxy {
    /// `None` means that the test has been [skipped](tools::skip).
    pub fn new(kind: ProxyKind) -> Option<Self> {
        if !tools::available(&[kind.program()]) {
            return None;
        }
        let file = format!("{}/../config/{}", env!("CARGO_MANIFEST_DIR"), kind.file());
        let config = std::fs::read_to_string(file).expect("the project has the file");
        let (address, scratch) = ((Ipv4Addr::LOCALHOST, free_port()).into(), Scratch::new(kind.program()));
        let proxy = Self { kind, address, config, process: None, scratch };
        Some(match kind {
            ProxyKind::HaProxy => proxy.replace("bind :443", &format!("bind {address}")),
            ProxyKind::Nginx => {
                write_certificates(&proxy.scratch);
                let folder = proxy.scratch.path("");
                proxy.replace("listen 443", &format!("listen {address}")).replace("/etc/nginx/", &folder)
            }
        })
    }

    /// Changes a text that its file must have.
    #[must_use]
    pub fn replace(mut self, old: &str, new: &str) -> Self {
        assert!(self.config.contains(old), "{} has no {old:?}", self.kind.file());
        self.config = self.config.replace(old, new);
        self
    }

    /// Starts it in front of servers that have [`DOMAIN`], and waits until it leads to them.
    #[must_use]
    pub fn start(self, replicas: &[&Lodger]) -> Self {
        let example = self.config.lines().find(|line| line.contains(EXAMPLE_REPLICA)).expect("a server").to_owned();
        let line = |(at, replica): (usize, &&Lodger)| {
            example.replace(EXAMPLE_REPLICA, &replica.address().to_string()).replace(" one ", &format!(" r{at} "))
        };
        let lines: Vec<_> = replicas.iter().enumerate().map(line).collect();
        let mut proxy = self.replace(&example, &lines.join("\n")).replace("/etc/lodger", &replicas[0].data_dir());
        let mut process = proxy.spawn();
        let probe = proxy.reach(&replicas[0].admin().with(Credential::Anonymous));
        process.await_that("the proxy leads to Lodger", |_| {
            let reply = Client::connect(&probe, Protocol::Http1)?.try_send(Request::get("/readyz"))?;
            anyhow::ensure!(reply.code == 200, "{reply:?}");
            Ok(())
        });
        proxy.process = Some(process);
        proxy
    }

    fn spawn(&self) -> Daemon {
        let config = self.scratch.write(self.kind.file(), &self.config);
        let mut command = self.scratch.command(tools::path(self.kind.program()));
        match self.kind {
            ProxyKind::HaProxy => command.args(["-db", "-n", "200", "-f", &config]),
            ProxyKind::Nginx => {
                let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
                let folders = folders.map(|kind| format!("{kind}_temp_path {kind};")).concat();
                let http = format!("http {{ access_log off; {folders} include {config}; }}");
                let main = format!("daemon off; master_process off; pid pid; events {{}} {http}");
                let main = self.scratch.write("main.conf", main);
                command.args(["-p", &self.scratch.path(""), "-e", "stderr", "-c", &main])
            }
        };
        Daemon::start(command, self.scratch.path("proxy.log"))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The file of the CA that vouches for it, if it ends TLS.
    pub fn authority(&self) -> Option<String> {
        (self.kind == ProxyKind::Nginx).then(|| self.scratch.path("edge.crt"))
    }

    /// The same user, at the same host name, by way of the proxy.
    pub fn reach(&self, direct: &Kubeconfig) -> Kubeconfig {
        let own = self.authority().map(|file| std::fs::read_to_string(file).expect("a file just written"));
        let authority = own.as_deref().unwrap_or(direct.authority());
        Kubeconfig::new(&format!("https://{}", self.address), authority, direct.credential().clone())
            .asking_for(direct.server_name().unwrap_or(DOMAIN))
    }

    /// A tenant's administrator, with the kind of credential that gets through.
    pub fn administrator(&self, lodger: &Lodger, tenant: &str) -> Kubeconfig {
        let flag = if self.kind == ProxyKind::Nginx { "--token" } else { "" };
        self.reach(&lodger.kubeconfig(&format!("tenant kubeconfig {tenant} {flag}")))
    }
}

fn write_certificates(scratch: &Scratch) {
    let new_key = || KeyPair::generate().expect("a P-256 key");
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "Edge");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (authority, key) = (CertifiedIssuer::self_signed(authority, new_key()).expect("a CA certificate"), new_key());
    let own = CertificateParams::new([DOMAIN.to_owned(), format!("*.{DOMAIN}")]).expect("valid host names");
    scratch.write("edge.crt", authority.pem());
    scratch.write("k8s.crt", own.signed_by(&key, &authority).expect("a certificate").pem());
    scratch.write("k8s.key", key.serialize_pem());
}
