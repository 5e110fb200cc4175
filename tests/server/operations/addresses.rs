//! A client's address behind real proxies, and what a client is told when a proxy has dropped its certificate.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use lodger_harness::{
    Client, Credential, Daemon, Kubeconfig, Protocol, Request, Scratch, eventually, free_port, tools,
};
use serde_json::json;

use super::{ENDING_PROXY, OBSERVED, RELAYING_PROXY};
use crate::{SECRETS, assert_contains};

pub(super) const SPOOFED: &str = "192.0.2.66";

fn free_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port()).into()
}

fn start(folder: &Scratch, program: &str, arguments: &[&str], addresses: &[SocketAddr]) -> Daemon {
    let mut command = folder.command(tools::path(program));
    command.args(arguments);
    let mut proxy = Daemon::start(command, folder.path("proxy.log"));
    proxy.await_that("it listens", |_| addresses.iter().all(|address| TcpStream::connect(address).is_ok()));
    proxy
}

/// HAProxy, with an address for each way: to where, from which IP, and with which options.
pub(super) fn haproxy<const N: usize>(
    folder: &Scratch,
    ways: [(SocketAddr, &str, &str); N],
) -> (Daemon, [SocketAddr; N]) {
    let addresses = ways.map(|_| free_address());
    let mut config = "defaults\n mode tcp\n timeout connect 60s\n timeout client 60s\n timeout server 60s\n".to_owned();
    for (own, (to, from, options)) in addresses.iter().zip(ways) {
        config += &format!("listen at{}\n bind {own}\n server one {to} source {from} {options}\n", own.port());
    }
    let config = folder.write("haproxy.cfg", config);
    (start(folder, "haproxy", &["-db", "-n", "100", "-f", &config], &addresses), addresses)
}

/// The addresses in the audit event of a request that names one itself. The log must have the first.
fn sources(client: &Client) -> Vec<String> {
    let reply = client.send(Request::get(SECRETS).header("x-forwarded-for", SPOOFED).header("x-real-ip", SPOOFED));
    reply.ok();
    let id = reply.header("audit-id").unwrap();
    let audited = eventually("it is audited", || OBSERVED.audited(id))["sourceIPs"].take();
    assert_eq!(OBSERVED.logged(id)[0]["client"], audited[0]);
    serde_json::from_value(audited).unwrap()
}

#[test]
fn the_proxy_protocol_is_taken_only_from_the_listed_addresses() {
    if !tools::available(&["haproxy"]) {
        return;
    }
    let (tenant, folder, to) = (OBSERVED.lodger.tenant("relayed"), Scratch::new("relay"), OBSERVED.lodger.address());
    let ways = [
        (to, RELAYING_PROXY, "send-proxy"),
        (to, RELAYING_PROXY, "send-proxy-v2 proxy-v2-options crc32c"),
        (to, RELAYING_PROXY, ""),
        (to, "127.0.0.4", "send-proxy"),
        (to, ENDING_PROXY, "send-proxy-v2"),
    ];
    let (_proxy, [first, second, plain, strangers @ ..]) = haproxy(&folder, ways);
    for (address, expected) in [(to, "127.0.0.1"), (first, "127.0.0.1"), (second, "127.0.0.1"), (plain, RELAYING_PROXY)]
    {
        assert_eq!(sources(&tenant.at(address).client()), [expected]);
    }
    assert!(strangers.iter().all(|address| Client::connect(&tenant.at(*address), Protocol::Http2).is_err()));
    assert_eq!(OBSERVED.lodger.log().matches("its address is not in proxies.protocol").count(), 1);
}

#[test]
fn nginx_is_believed_for_its_own_client_only_and_a_dropped_certificate_is_explained() {
    if !tools::available(&["nginx", "kubectl"]) {
        return;
    }
    let (server, folder, address) = (&OBSERVED.lodger, Scratch::new("edge"), free_address());
    let (tenant, by_token) = (server.tenant("ended"), server.kubeconfig("tenant kubeconfig ended --token"));
    let edge = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    folder.write("edge.pem", edge.cert.pem() + &edge.signing_key.serialize_pem());
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {} server {{
           listen {address} ssl; ssl_certificate edge.pem; ssl_certificate_key edge.pem;
           location / {{
             proxy_pass https://{}; proxy_bind {ENDING_PROXY};
             proxy_set_header Host ended.k8s.test; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
           }}
         }} }}",
        folders.concat(),
        server.address()
    );
    let arguments = ["-p", &folder.path(""), "-e", "stderr", "-c", &folder.write("nginx.conf", config)];
    let _proxy = start(&folder, "nginx", &arguments, &[address]);
    let behind =
        |own: &Kubeconfig| Kubeconfig::new(&format!("https://{address}"), &edge.cert.pem(), own.credential().clone());
    assert_eq!(sources(&behind(&by_token).http1_client()), ["127.0.0.1", ENDING_PROXY]);

    let (dropped, discovery) = (behind(&tenant).http1_client(), "/.well-known/openid-configuration");
    for path in [SECRETS, discovery] {
        let refusal = dropped.get(path);
        assert_eq!(refusal.code, 401);
        assert_contains(&refusal.text(), &["no client certificate", "--token", "system:anonymous"]);
    }
    assert_contains(&behind(&tenant).kubectl("get secrets").fails(), &["kubeconfig NAME --token"]);
    let role = json!({"kind": "ClusterRole", "name": "system:service-account-issuer-discovery"});
    let subjects = json!([{"kind": "Group", "name": "system:unauthenticated"}]);
    let binding = json!({"metadata": {"name": "open"}, "roleRef": role, "subjects": subjects});
    tenant.client().post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding).ok();
    assert_eq!(["/version", discovery].map(|path| dropped.get(path).code), [200, 200]);

    let direct = tenant.with(Credential::Anonymous).client();
    let with_the_same_name = Request::get(SECRETS).header("x-forwarded-for", SPOOFED);
    assert_eq!([direct.get(SECRETS).code, direct.send(with_the_same_name).code], [403, 401]);
}
