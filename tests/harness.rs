//! The harness keeps its own promises: pods run, servers restart, and nothing is left behind.

// The benchmark's HTTP/2 driver, which is tested here.
#[path = "../benches/load/hpack.rs"]
mod hpack;
#[path = "../benches/load/tls.rs"]
mod tls;
#[path = "../benches/load/wire.rs"]
mod wire;

use std::collections::BTreeMap;
use std::path::Path;

use lodger_harness::{
    Cluster, Daemon, FileServer, Image, Kubeconfig, Level, NODE_IP, Request, Run, Scratch, eventually,
};
use serde_json::json;

use crate::wire::{Part, Wire};

fn is_running(id: u32) -> bool {
    std::fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| !line.is_empty())
}

fn processes_with(argument: &str) -> usize {
    let lines = std::fs::read_dir("/proc").expect("/proc").flatten();
    let lines = lines.filter_map(|entry| std::fs::read_to_string(entry.path().join("cmdline")).ok());
    lines.filter(|line| line.split('\0').any(|word| word == argument)).count()
}

#[test]
fn a_node_runs_pods_and_leaves_nothing() {
    let Some(cluster) = Cluster::start(Level::Node) else { return };
    let admin = cluster.admin().clone();
    let listener = std::net::TcpListener::bind((NODE_IP, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let marker = format!("1{:09}", std::process::id());
    let script = format!("echo hello; echo from a pod | nc {NODE_IP} {port}; echo done; exec sleep {marker}");
    cluster.add_image(&Image::new("test.local/greeter:1").file("/greet", script).command(&["sh", "/greet"]));
    admin.kubectl("run greeter --image=test.local/greeter:1").run();
    admin.kubectl("wait --for=condition=Ready pod/greeter --timeout=170s").run();

    let mut log = admin.kubectl("logs --follow greeter").spawn();
    assert_eq!(log.line(), "hello");
    assert_eq!(std::io::read_to_string(listener.accept().unwrap().0).unwrap(), "from a pod\n");
    assert_eq!(log.line(), "done");
    assert_eq!(admin.kubectl("exec -i greeter -- tr a-z A-Z").stdin("shout").run(), "SHOUT");
    assert!(admin.kubectl("get pod absent").fails().contains("NotFound"));

    let reader = admin.service_account(
        "default",
        "reader",
        json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["watch"]}]),
    );
    assert_eq!(reader.http1_client().get("/api/v1/namespaces/default/secrets").code, 403);
    let mut watch = reader.client().stream("/api/v1/namespaces/default/pods?watch=1");
    assert_eq!(watch.event()["object"]["metadata"]["name"], "greeter");

    cluster.kill_api_server();
    assert!(admin.ready().is_err());
    cluster.restart_api_server();
    assert_eq!(admin.kubectl("get pods -o name").run(), "pod/greeter\n");

    assert_eq!(processes_with(&marker), 1);
    let servers = cluster.process_ids();
    drop(cluster);
    eventually("the container is gone", || processes_with(&marker) == 0);
    assert!(!servers.into_iter().any(is_running));
    assert!(std::net::TcpListener::bind((NODE_IP, 0)).is_err(), "the thread is still in the node's network");
}

#[test]
fn a_killed_test_leaves_nothing() {
    if std::env::var_os("LODGER_TEST_VICTIM").is_some() {
        let scratch = Scratch::new("victim");
        let mut sleep = scratch.command("sleep");
        sleep.arg("600");
        let server = Daemon::start(sleep, scratch.path("log"));
        println!("\nstarted {} {}", server.id(), scratch.path(""));
        std::io::read_to_string(std::io::stdin()).unwrap();
        return;
    }
    let this_test = Run::new(std::env::current_exe().unwrap(), "--exact a_killed_test_leaves_nothing --nocapture");
    let mut victim = this_test.env("LODGER_TEST_VICTIM", "1").spawn();
    let line = victim.line_containing("started ");
    let (id, folder) = line["started ".len()..].split_once(' ').unwrap();
    let remains = || (is_running(id.parse().unwrap()), Path::new(folder).exists());
    assert_eq!(remains(), (true, true));
    drop(victim);
    eventually("the server and its folder are gone", || remains() == (false, false));
}

/// Whether each request succeeded, and its reply. They are sent one by one, so that each relies on the last one's headers.
async fn over_a_wire(user: &Kubeconfig, requests: &[Request]) -> anyhow::Result<Vec<(bool, Vec<u8>)>> {
    let (mut wire, mut replies) = (Wire::open(user).await?, BTreeMap::<u32, (bool, Vec<u8>)>::new());
    for request in requests {
        let (sent, mut has_ended) = (wire.send(request)?, false);
        while !has_ended || !wire.has_room() {
            let take = |stream, part: Part| {
                match part {
                    Part::Head { is_success } => replies.entry(stream).or_default().0 = is_success,
                    Part::Data(data) => replies.entry(stream).or_default().1.extend(data),
                    Part::End => has_ended = stream == sent,
                }
                Ok(())
            };
            wire.turn(take).await?;
        }
    }
    Ok(replies.into_values().collect())
}

#[tokio::test]
async fn a_wire_tells_successes_from_failures_on_each_server() {
    const MAPS: &str = "/api/v1/namespaces/default/configmaps";
    let content = "x".repeat(100_000);
    let Some((peer, nginx)) = Cluster::start(Level::Api).zip(FileServer::start("/file", content.as_bytes())) else {
        return;
    };
    let replies = over_a_wire(nginx.visitor(), &["/file", "/none", "/file"].map(Request::get)).await.unwrap();
    assert_eq!(replies.iter().map(|(is_success, _)| *is_success).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(replies[2].1, content.as_bytes());

    let lodger = lodger_harness::Lodger::start(env!("CARGO_BIN_EXE_lodger"), &[]);
    for administrator in [peer.admin(), &lodger.default_tenant()] {
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "create"]}]);
        let user = administrator.service_account("default", "driver", rules);
        eventually("the role takes effect", || user.client().get(MAPS).is_success());
        // Every second one is a conflict, and together they overflow both tables of headers and the first window.
        let create = |number: usize| {
            let map = json!({"metadata": {"name": format!("m{}", number / 2)}, "data": {"text": content[..2000]}});
            Request::new("POST", MAPS).json(&map).header("x-number", &number.to_string())
        };
        let replies = over_a_wire(&user, &(0..120).map(create).collect::<Vec<_>>()).await.unwrap();
        assert_eq!(replies.len(), 120);
        for (number, (is_success, body)) in replies.into_iter().enumerate() {
            let kind = serde_json::from_slice::<serde_json::Value>(&body).unwrap()["kind"].take();
            assert_eq!(
                (is_success, kind),
                if number % 2 == 0 { (true, json!("ConfigMap")) } else { (false, json!("Status")) }
            );
        }
    }
}
