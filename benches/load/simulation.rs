//! A cluster for a test: how soon it is there, and how large and fast its simulation is.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lodger_harness::{Client, Kubeconfig, Request, Run, tools};
use serde_json::{Value, json};

use crate::bench::{Bench, start_peer};
use crate::driver::{Load, Template};
use crate::management;
use crate::report::{MEBIBYTE, PEER, Row, Target, Unit, count, milliseconds};

const PODS: &str = "/api/v1/namespaces/default/pods";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const PODS_A_NODE: usize = 30;
const REPLICAS: usize = 100;
const LOOK: Duration = Duration::from_millis(500);
/// How long a simulation may make no progress.
const STALL: Duration = Duration::from_secs(60);

fn timed(run: Run) -> f64 {
    let start = Instant::now();
    run.run();
    milliseconds(start.elapsed())
}

pub fn start(bench: &Bench) -> Result<()> {
    let [own, peer] = bench.alternate(|turn| {
        let start = Instant::now();
        if turn.side == 1 {
            return start_peer().map(|_running| milliseconds(start.elapsed()));
        }
        let mut running = Run::new(&bench.options.binary, "run -- echo").spawn();
        running.line();
        let time = milliseconds(start.elapsed());
        ensure!(running.wait().code == Some(0), "lodger run failed");
        Ok(time)
    })?;
    let row = Row::new("From `lodger run` to its command", Unit::MILLISECONDS, own.clone());
    bench.report(row.target(Target::Under(100.0)));
    bench.report(Row::new("Start a server", Unit::MILLISECONDS, own).against(PEER, peer).target(Target::Ratio(50.0)));

    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/waiting-chart");
    let [times] = bench.alternate(|_| {
        let helm = Run::new(&bench.options.binary, "run --nodes 3 --").arg(tools::path("helm"));
        Ok(timed(helm.arg("install").arg("shop").arg(chart).arg("--wait")))
    })?;
    let row = Row::new("`helm install --wait` under `lodger run --nodes 3`", Unit::MILLISECONDS, times);
    bench.report(row.target(Target::Under(3000.0)));
    Ok(())
}

fn pod_spec() -> Value {
    json!({"containers": [{"name": "web", "image": "web", "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}}}]})
}

/// Deployments fill the nodes of a tenant under `lodger serve`.
pub fn scale(bench: &Bench) -> Result<()> {
    let (nodes, lodger) = (bench.options.nodes, bench.lodger(&[]));
    let (deployments, start) = ((nodes * PODS_A_NODE).div_ceil(REPLICAS), Instant::now());
    let limits = json!({"objects": 100_000_000, "storedBytes": "100Gi"});
    let client = lodger
        .tenant_with("large", json!({"limits": limits, "simulation": {"nodePools": [{"count": nodes}]}}))
        .client();
    for name in (0..deployments).map(|number| format!("web-{number}")) {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec()});
        let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": {"app": name}}, "template": template});
        client.post(DEPLOYMENTS, &json!({"metadata": {"name": name}, "spec": spec})).ok();
    }
    let (pods, mut progress) = (deployments * REPLICAS, (0, Instant::now()));
    while progress.0 < pods {
        ensure!(progress.1.elapsed() < STALL, "no more than {} pods get ready", progress.0);
        std::thread::sleep(LOOK);
        let list = client.get(DEPLOYMENTS).ok();
        let ready =
            list["items"].as_array().into_iter().flatten().filter_map(|own| own["status"]["readyReplicas"].as_u64());
        progress = Some(ready.sum::<u64>() as usize)
            .filter(|ready| *ready > progress.0)
            .map_or(progress, |ready| (ready, Instant::now()));
    }
    let title = format!("{} pods to Ready on {} simulated nodes", count(pods), count(nodes));
    bench.report(Row::new(title, Unit::SECONDS, vec![start.elapsed().as_secs_f64()]));
    let row = Row::new("Peak memory for that", Unit::Cost(" MiB"), vec![lodger.peak_memory() as f64 / MEBIBYTE]);
    bench.report(row.target(Target::Under(2048.0)));
    Ok(())
}

/// Both sides have the same nodes and Pending pods before their scheduler starts.
pub fn binding(bench: &Bench) -> Result<()> {
    let (nodes, pods) = (bench.options.nodes.div_ceil(5), bench.options.pods * 5);
    let [own, peer] = bench.alternate_from(1, |turn| {
        if turn.side == 1 {
            let peer = start_peer()?;
            return binding_rate(peer.admin(), nodes, pods, || peer.admin().scheduler());
        }
        let lodger = bench.lodger(&[]);
        let simulate =
            || lodger.admin().client().patch(&management::path("bench"), &json!({"spec": {"simulation": {}}})).ok();
        binding_rate(&lodger.tenant_with("bench", json!({"controllers": "External"})), nodes, pods, simulate)
    })?;
    let row = Row::new(format!("Bind {} pods to {} nodes", count(pods), count(nodes)), Unit::PER_SECOND, own);
    bench.report(row.against(PEER, peer).target(Target::Ratio(10.0)));
    Ok(())
}

/// Pods a second, from the first binding to the last.
fn binding_rate<T>(admin: &Kubeconfig, nodes: usize, pods: usize, start_scheduler: impl FnOnce() -> T) -> Result<f64> {
    let room = json!({"cpu": "32", "memory": "128Gi", "pods": "110"});
    let status = json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
    let mut pod = json!({"metadata": {"name": format!("web-{}", Template::NUMBER)}, "spec": pod_spec()});
    // No controller is there to take the taint off a new node.
    pod["spec"]["tolerations"] = json!([{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]);
    let node = json!({"metadata": {"name": format!("node-{}", Template::NUMBER)}, "status": status});
    admin.client().post("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": "default"}}));
    for (path, object, count) in [("/api/v1/nodes", node, nodes), (PODS, pod, pods)] {
        let template = Template::new(object.to_string())?;
        Load::new(0, |_, number| Request::new("POST", path).body("application/json", template.with(number)))
            .send(admin, count)?;
    }
    let client = admin.client();
    let revision = client.get(&format!("{PODS}?limit=1")).ok()["metadata"]["resourceVersion"].take();
    let _scheduler = start_scheduler();
    await_bindings(&client, revision, pods)
}

fn await_bindings(client: &Client, mut revision: Value, pods: usize) -> Result<f64> {
    let (mut bound, mut first) = (HashSet::new(), None);
    // kube-apiserver cuts off a reader that falls behind.
    loop {
        let from = revision.as_str().unwrap_or_default();
        let watch = Request::get(&format!("{PODS}?watch=1&fieldSelector=spec.nodeName%21%3D&resourceVersion={from}"));
        let only_metadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
        let mut stream = client.try_stream(watch.header("accept", only_metadata))?;
        while let Some(line) = stream.try_line()? {
            let mut event: Value = serde_json::from_str(&line)?;
            ensure!(event["type"] != "ERROR", "a watch failed: {line}");
            let (start, metadata) = (*first.get_or_insert_with(Instant::now), &mut event["object"]["metadata"]);
            revision = metadata["resourceVersion"].take();
            bound.insert(metadata["name"].to_string());
            if bound.len() == pods {
                return Ok(pods as f64 / start.elapsed().as_secs_f64());
            }
        }
    }
}
