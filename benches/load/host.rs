//! Work that reaches a real host, through Lodger and straight to the host.

use std::io::Read;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lodger_harness::{BUSYBOX, Cluster, Kubeconfig, Level, NODE_IP, Request, Scratch, eventually, tools};
use serde_json::{Value, json};

use crate::bench::{Bench, Turn, await_rest};
use crate::config_maps::JSON;
use crate::driver::{CONNECTIONS, Load, Template};
use crate::report::{MEBIBYTE, Row, Target, Unit, count};

const PODS: &str = "/api/v1/namespaces/default/pods";
const TARGET: Target = Target::Ratio(0.9);
const DIRECT: &str = "direct";
const THROUGHPUT: Unit = Unit::Rate(" MiB/s");
/// The kubelet starts a new log at 10 MiB, time stamps included.
const LOG_LINES: usize = 8000;
const LINE_BYTES: usize = 500;
const EXEC_BYTES: u64 = 128 << 20;

fn pod(name: &str, script: &str) -> Value {
    let container = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container]}})
}

pub fn run(bench: &Bench) -> Result<()> {
    let host = Cluster::start(Level::Node).context("a node cannot run here")?;
    let lodger = bench.lodger(&["--host-kubeconfig", host.admin().path(), "--advertise-address", NODE_IP]);
    let users = [&lodger.tenant("bench"), host.admin()];
    let processes = [host.process_ids(), vec![lodger.id()]].concat();
    let compare = |title: &str, unit, sample: &dyn Fn(&Kubeconfig, Turn) -> Result<f64>| {
        let [through, direct] = bench.alternate(|turn| {
            await_rest(&processes);
            sample(users[turn.side], turn)
        })?;
        bench.report(Row::new(title, unit, through).against(DIRECT, direct).target(TARGET));
        anyhow::Ok(())
    };

    let script = format!("yes {} | head -n {LOG_LINES}; exec sleep 9999", "x".repeat(LINE_BYTES - 1));
    let (log, log_bytes) = (format!("{PODS}/talker/log"), LOG_LINES * LINE_BYTES);
    users.iter().for_each(|user| drop(user.client().post(PODS, &pod("talker", &script)).ok()));
    for client in users.map(Kubeconfig::client) {
        let is_running = || client.get(&format!("{PODS}/talker")).ok()["status"]["phase"] == "Running";
        eventually("the pod has written its log", || is_running() && client.get(&log).body.len() == log_bytes);
    }
    let logs = Load::new(log_bytes, |_, _| Request::get(&log)).in_flight(CONNECTIONS);
    compare("Read a pod's log", THROUGHPUT, &|user, turn| {
        Ok(logs.rate(user, turn.duration)? * log_bytes as f64 / MEBIBYTE)
    })?;
    compare("The output of `kubectl exec`", THROUGHPUT, &|user, turn| {
        exec(user, if turn.round == 0 { EXEC_BYTES / 8 } else { EXEC_BYTES })
    })?;

    // A gate keeps the scheduler and the kubelet from taking the processors.
    let mut gated = pod(&format!("burst-{}", Template::NUMBER), "true");
    gated["spec"]["schedulingGates"] = json!([{"name": "bench.test/never"}]);
    let (body, pods) = (Template::new(gated.to_string())?, bench.options.pods);
    let burst = Load::new(body.with(0).len(), |_, number| Request::new("POST", PODS).body(JSON, body.with(number)));
    compare(&format!("A burst of {} pod creates", count(pods)), Unit::PER_SECOND, &|user, turn| {
        burst.send(user, if turn.round == 0 { pods / 10 } else { pods })
    })
}

/// In MiB a second, from the first byte to the last.
fn exec(user: &Kubeconfig, bytes: u64) -> Result<f64> {
    let scratch = Scratch::of_process();
    let mut kubectl = scratch.command(tools::path("kubectl"));
    kubectl.args(["--kubeconfig", user.path(), "--cache-dir", &scratch.subfolder()]).env("NO_PROXY", "*");
    kubectl.args([
        "exec",
        "talker",
        "--",
        "dd",
        "if=/dev/zero",
        "bs=64k",
        "status=none",
        &format!("count={}", bytes >> 16),
    ]);
    let mut kubectl = kubectl.stdout(Stdio::piped()).spawn()?;
    let mut output = kubectl.stdout.take().context("kubectl has no output")?;
    let mut buffer = vec![0; 1 << 16];
    let (first, start, mut rest) = (output.read(&mut buffer)?, Instant::now(), 0);
    let mut time = start.elapsed();
    while let read @ 1.. = output.read(&mut buffer)? {
        (rest, time) = (rest + read, start.elapsed());
    }
    let status = kubectl.wait()?;
    ensure!(status.success() && (first + rest) as u64 == bytes, "kubectl gave {} bytes, and {status}", first + rest);
    Ok(rest as f64 / MEBIBYTE / time.as_secs_f64())
}
