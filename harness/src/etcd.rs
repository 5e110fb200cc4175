//! An etcd for Lodger's replicas to share, with etcd's default limits.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::cluster::pki::Pki;
use crate::daemon::Daemon;
use crate::network::free_port;
use crate::scratch::Scratch;
use crate::tools;
use crate::wait::{PATIENCE, eventually};

#[derive(Debug)]
pub struct Etcd {
    pub members: Vec<Daemon>,
    /// Each member's plain port, by which tests look inside.
    ports: Vec<u16>,
    flags: Vec<String>,
    _scratch: Scratch,
}

impl Etcd {
    /// Starts so many members, with `flags` added. Each also has a port that demands a client certificate. `None`
    /// means that the test has been [skipped](tools::skip).
    pub fn start(members: usize, flags: &[&str]) -> Option<Self> {
        if !tools::available(&["etcd"]) {
            return None;
        }
        let scratch = Scratch::new("etcd");
        let pki = Pki::new(&scratch);
        let ports: Vec<_> = (0..members).map(|_| [free_port(), free_port(), free_port()]).collect();
        let peer = |at: usize| format!("http://127.0.0.1:{}", ports[at][2]);
        let secure = |at: usize| format!("https://127.0.0.1:{}", ports[at][1]);
        let all = (0..members).map(|at| format!("m{at}={}", peer(at))).collect::<Vec<_>>().join(",");
        let start = |at: usize| {
            let clients = format!("http://127.0.0.1:{},{}", ports[at][0], secure(at));
            let mut command = scratch.command(tools::path("etcd"));
            let own = [
                ["--name", &format!("m{at}")],
                ["--data-dir", &scratch.path(&format!("m{at}"))],
                ["--listen-client-urls", &clients],
                ["--advertise-client-urls", &clients],
                ["--listen-peer-urls", &peer(at)],
                ["--initial-advertise-peer-urls", &peer(at)],
                ["--initial-cluster", &all],
                ["--cert-file", &pki.server.certificate],
                ["--key-file", &pki.server.key],
                ["--trusted-ca-file", &pki.authority],
            ];
            command.args(own.as_flattened()).arg("--client-cert-auth").args(flags);
            Daemon::start(command, scratch.path(&format!("m{at}.log")))
        };
        let mut daemons: Vec<_> = (0..members).map(start).collect();
        for daemon in &mut daemons {
            daemon.await_that("etcd serves", |etcd| etcd.log().contains("serving client traffic securely"));
        }
        let flags = [
            ["--etcd-endpoints", &(0..members).map(secure).collect::<Vec<_>>().join(",")],
            ["--etcd-cafile", &pki.authority],
            ["--etcd-certfile", &pki.administrator.certificate],
            ["--etcd-keyfile", &pki.administrator.key],
        ];
        let flags = flags.as_flattened().iter().map(ToString::to_string).collect();
        Some(Self { members: daemons, ports: ports.iter().map(|ports| ports[0]).collect(), flags, _scratch: scratch })
    }

    /// What `lodger serve` needs to use it.
    pub fn flags(&self) -> Vec<&str> {
        self.flags.iter().map(String::as_str).collect()
    }

    /// The first member's URL without TLS.
    pub fn plain_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[0])
    }

    /// Which of the members leads. All must be running.
    pub fn leader(&self) -> usize {
        let leads = |member: &usize| {
            let status = self.try_call(*member, "maintenance/status", &json!({}));
            status.is_ok_and(|status| status["leader"].is_string() && status["leader"] == status["header"]["member_id"])
        };
        eventually("etcd has a leader", || (0..self.ports.len()).find(leads))
    }

    /// The keys that begin with `prefix`, each with its value and its lease.
    pub fn entries(&self, prefix: &str) -> Vec<(String, Vec<u8>, String)> {
        let range =
            json!({"key": BASE64_STANDARD.encode(prefix), "range_end": BASE64_STANDARD.encode(format!("{prefix}~"))});
        let bytes = |field: &Value| BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).expect("base64");
        let entry = |entry: &Value| {
            let key = String::from_utf8_lossy(&bytes(&entry["key"])).into_owned();
            (key, bytes(&entry["value"]), entry["lease"].as_str().unwrap_or_default().to_owned())
        };
        self.call("kv/range", &range)["kvs"].as_array().into_iter().flatten().map(entry).collect()
    }

    pub fn put(&self, key: &str, value: impl AsRef<[u8]>) {
        self.call("kv/put", &json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)}));
    }

    /// As [`Self::put`], but tries once and says whether it worked.
    pub fn try_put(&self, key: &str, value: impl AsRef<[u8]>) -> bool {
        let put = json!({"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)});
        self.try_call(0, "kv/put", &put).is_ok()
    }

    /// Calls etcd's JSON API, such as `kv/compaction`, on the first member, until it succeeds.
    pub fn call(&self, method: &str, request: &Value) -> Value {
        eventually("etcd answers", || self.try_call(0, method, request))
    }

    fn try_call(&self, member: usize, method: &str, request: &Value) -> anyhow::Result<Value> {
        let (mut socket, body) = (TcpStream::connect(("127.0.0.1", self.ports[member]))?, request.to_string());
        socket.set_read_timeout(Some(PATIENCE))?;
        write!(
            socket,
            "POST /v3/{method} HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )?;
        let mut reply = String::new();
        socket.read_to_string(&mut reply)?;
        anyhow::ensure!(reply.starts_with("HTTP/1.0 200"), "{reply}");
        Ok(serde_json::from_str(reply.split_once("\r\n\r\n").map_or("", |(_, body)| body))?)
    }
}
