//! Work that reaches a real host, through Lodger and straight to the host.

use anyhow::{Context, Result};
use lodger_harness::{BUSYBOX, Cluster, Kubeconfig, Level, NODE_IP, Request, Scratch, eventually, usage};
use serde_json::{Value, json};

use crate::bench::{Bench, Turn, await_rest};
use crate::config_maps::JSON;
use crate::driver::{CONNECTIONS, Load, Template};
use crate::report::{MEBIBYTE, Row, Target, Unit, count};
use crate::tunnels;

const PODS: &str = "/api/v1/namespaces/default/pods";
const TARGET: Target = Target::Ratio(0.9);
const DIRECT: &str = "direct";
const THROUGHPUT: Unit = Unit::Rate(" MiB/s");
/// The kubelet starts a new log at 10 MiB, time stamps included.
const LOG_LINES: usize = 8000;
const LINE_BYTES: usize = 500;
const EXEC_BYTES: u64 = 128 << 20;
const ECHO_PORT: u16 = 7000;

fn pod(name: &str, script: &str) -> Value {
    let container = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container]}})
}

pub fn run(bench: &Bench) -> Result<()> {
    let host = Cluster::start(Level::Node).context("a node cannot run here")?;
    // The node has no registry, and all bursts' pods together exceed the default quota.
    let isolation = json!({"cachedImages": [BUSYBOX], "quota": {"pods": "unlimited"}});
    let config = Scratch::of_process().write("host.yaml", json!({"isolation": isolation}).to_string());
    let lodger =
        bench.lodger(&["--config", &config, "--host-kubeconfig", host.admin().path(), "--advertise-address", NODE_IP]);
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

    let script =
        format!("nc -ll -p {ECHO_PORT} -e cat & yes {} | head -n {LOG_LINES}; wait", "x".repeat(LINE_BYTES - 1));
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
        tunnels::exec(user, "talker", if turn.round == 0 { EXEC_BYTES / 8 } else { EXEC_BYTES })
    })?;
    let [through, direct] = bench.alternate(|turn| tunnels::round_trip(users[turn.side], "talker", ECHO_PORT))?;
    let row = Row::new("A round trip through `kubectl port-forward`", Unit::MILLISECONDS, through);
    bench.report(row.against(DIRECT, direct));

    // A gate keeps the scheduler and the kubelet from taking the processors.
    let mut gated = pod(&format!("burst-{}", Template::NUMBER), "true");
    gated["spec"]["schedulingGates"] = json!([{"name": "bench.test/never"}]);
    let (body, pods) = (Template::new(gated.to_string())?, bench.options.pods);
    let burst = Load::new(body.with(0).len(), |_, number| Request::new("POST", PODS).body(JSON, body.with(number)));
    let [through, direct] = bench.alternate(|turn| {
        let pods = if turn.round == 0 { pods / 10 } else { pods };
        let spent = || [usage::processor_time(&host.process_ids()), usage::processor_time(&[lodger.id()])];
        await_rest(&processes);
        let (before, rate) = (spent(), burst.send(users[turn.side], pods)?);
        await_rest(&processes);
        let after = spent();
        let [host, lodger] = [0, 1].map(|at| (after[at] - before[at]).as_secs_f64() * 1e6 / pods as f64);
        Ok(Burst { rate, host, lodger })
    })?;
    let each = |bursts: &[Burst], figure: fn(&Burst) -> f64| bursts.iter().map(figure).collect();
    let row = |title: &str, unit, figure| Row::new(title, unit, each(&through, figure));
    let rates = row(&format!("A burst of {} pod creates", count(pods)), Unit::PER_SECOND, |burst| burst.rate);
    bench.report(rates.against(DIRECT, each(&direct, |burst| burst.rate)).target(TARGET));
    let costs = row("What one of them costs the host", Unit::PROCESSOR, |burst| burst.host);
    bench.report(costs.against(DIRECT, each(&direct, |burst| burst.host)));
    bench.report(row("What one of them costs Lodger", Unit::PROCESSOR, |burst| burst.lodger));
    Ok(())
}

struct Burst {
    rate: f64,
    /// Processor time for a pod, in microseconds, until all is at rest again.
    host: f64,
    lodger: f64,
}
