//! nginx serving files over TLS and HTTP/2: the most that a server of fixed bytes does on this machine.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::cluster::pki::Pki;
use crate::daemon::Daemon;
use crate::kubeconfig::{Credential, Kubeconfig};
use crate::network::free_port;
use crate::scratch::Scratch;
use crate::tools;

#[derive(Debug)]
pub struct FileServer {
    visitor: Kubeconfig,
    _process: Daemon,
    _scratch: Scratch,
}

impl FileServer {
    /// Serves `content` at `path`, with a worker for each processor. `None` means that the test has been
    /// [skipped](tools::skip).
    pub fn start(path: &str, content: &[u8]) -> Option<Self> {
        if !tools::available(&["nginx"]) {
            return None;
        }
        let (scratch, port) = (Scratch::new("nginx"), free_port());
        // Started by root, its workers run as another user.
        fs::set_permissions(scratch.path(""), Permissions::from_mode(0o755)).expect("a folder of our own");
        scratch.write("files/readyz", "ok");
        scratch.write(&format!("files{path}"), content);
        let pki = Pki::new(&scratch);
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = folders.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        let (certificate, key) = (&pki.server.certificate, &pki.server.key);
        let config = format!(
            "daemon off; worker_processes auto; pid pid; events {{}}
            http {{
                access_log off; {folders} default_type application/json;
                open_file_cache max=16; keepalive_requests 1000000000;
                server {{
                    listen 127.0.0.1:{port} ssl http2 reuseport; root files; http2_chunk_size 16k;
                    ssl_protocols TLSv1.3; ssl_certificate {certificate:?}; ssl_certificate_key {key:?};
                }}
            }}"
        );
        let mut command = scratch.command(tools::path("nginx"));
        command.args(["-p", &scratch.path(""), "-e", "stderr", "-c", &scratch.write("nginx.conf", config)]);
        let visitor = pki.administrator(&format!("https://127.0.0.1:{port}")).with(Credential::Anonymous);
        let mut process = Daemon::start(command, scratch.path("nginx.log"));
        process.await_that("nginx serves", |_| visitor.ready());
        Some(Self { visitor, _process: process, _scratch: scratch })
    }

    pub fn visitor(&self) -> &Kubeconfig {
        &self.visitor
    }
}
