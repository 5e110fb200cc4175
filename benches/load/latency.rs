//! How long light requests take while heavy ones are under way.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use lodger_harness::{Connection, Kubeconfig, PATIENCE, Protocol, Request, eventually};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::bench::{Bench, Pair, start_peer};
use crate::definitions;
use crate::report::{self, PEER, Row, Target, Unit, count};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// Requests go out on time whether or not earlier ones were answered, so a stall counts for all that it delays.
const PACE: Duration = Duration::from_millis(5);
const COSTLY_WRITERS: usize = 16;

/// Each sample has a new cluster, and definitions that no other tenant has had compiled. The peer takes long over it,
/// and the target does not depend on it, so it has one sample.
pub fn during_installation(bench: &Bench) -> Result<()> {
    let installed = bench.options.definitions;
    let requests = [Request::get("/apis").header("accept", AGGREGATED), Request::get("/openapi/v3")];
    let sample = |administrator: &Kubeconfig, round: usize| {
        let _listener = add_hanging_api(administrator)?;
        let all: Vec<_> = (0..installed).map(|number| definitions::sizeable(round, number)).collect();
        let client = administrator.client();
        let figures = p99_during(administrator, &requests, || {
            all.iter().for_each(|definition| drop(client.post(definitions::PATH, definition).ok()));
        })?;
        // The peer closes a connection that was idle while it worked off the late requests.
        let (client, last) = (administrator.client(), definitions::group(round, installed - 1));
        for request in &requests {
            eventually("the listing has the definitions", || client.send(request.clone()).text().contains(&last));
        }
        Ok(figures)
    };
    let lodger = bench.lodger(&[]);
    let [own] = bench.alternate_from(1, |turn| sample(&lodger.tenant(&format!("t{}", turn.round)), turn.round))?;
    let peer = sample(start_peer()?.admin(), 0)?;
    let first = format!("Discovery at p99, while {} CRDs are installed and an APIService hangs", count(installed));
    for (at, title) in [&first, "The OpenAPI index, likewise"].into_iter().enumerate() {
        let row = Row::new(title, Unit::MILLISECONDS, own.iter().map(|figures| figures[at]).collect());
        bench.report(row.against(PEER, vec![peer[at]]).target(Target::Under(50.0)));
    }
    Ok(())
}

/// Its server is a socket that nobody reads.
fn add_hanging_api(administrator: &Kubeconfig) -> Result<TcpListener> {
    let (listener, client) = (TcpListener::bind("127.0.0.1:0")?, administrator.client());
    let alias = json!({"metadata": {"name": "hangs"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    client.post("/api/v1/namespaces/default/services", &alias).ok();
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "default", "name": "hangs", "port": listener.local_addr()?.port()},
        "insecureSkipTLSVerify": true,
    });
    let (services, name) = ("/apis/apiregistration.k8s.io/v1/apiservices", "v1beta1.metrics.k8s.io");
    client.post(services, &json!({"metadata": {"name": name}, "spec": spec})).ok();
    eventually("it has been found to hang", || {
        let condition = client.get(&format!("{services}/{name}")).ok()["status"]["conditions"][0].clone();
        let message = condition["message"].as_str().unwrap_or_default().to_lowercase();
        if ["deadline exceeded", "timeout"].iter().any(|sign| message.contains(sign)) { Ok(()) } else { Err(message) }
    });
    Ok(listener)
}

/// The neighbour is another tenant, and for the peer another client.
pub fn beside_costly_rules(bench: &Bench, pair: &Pair) -> Result<()> {
    const GRIDS: &str = "/apis/bench.test/v1/namespaces/default/grids";
    let rules = [json!({"rule": "self.all(a, self.all(b, a + b >= 0))"})];
    let spec =
        json!({"type": "array", "maxItems": 300, "items": {"type": "integer"}, "x-kubernetes-validations": rules});
    let neighbours = [&pair.lodger.tenant("costly"), &pair.administrators[1]];
    neighbours.iter().for_each(|neighbour| definitions::install(neighbour, "Grid", &spec));
    let grid = json!({"apiVersion": "bench.test/v1", "kind": "Grid", "metadata": {"name": "a"}, "spec": vec![1; 300]});
    let [own, peer] = bench.alternate_from(1, |turn| {
        pair.await_rest();
        let (client, end) = (neighbours[turn.side].client(), Instant::now() + turn.duration);
        let write = || {
            while Instant::now() < end {
                client.post(&format!("{GRIDS}?dryRun=All"), &grid).ok();
            }
        };
        let load = || std::thread::scope(|scope| (0..COSTLY_WRITERS).for_each(|_| drop(scope.spawn(write))));
        let [p99] = p99_during(&pair.administrators[turn.side], &[Request::get("/api/v1/namespaces/default")], load)?;
        Ok(p99)
    })?;
    bench
        .report(Row::new("A GET at p99, beside 16 writers of costly CEL", Unit::MILLISECONDS, own).against(PEER, peer));
    Ok(())
}

/// For each request, in milliseconds, from when it was due until its last byte, for as long as `load` runs.
fn p99_during<const N: usize>(
    user: &Kubeconfig,
    requests: &[Request; N],
    load: impl FnOnce() + Send,
) -> Result<[f64; N]> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let connection = runtime.block_on(Connection::open(user, Protocol::Http2))?;
    let answers = std::thread::scope(|scope| {
        let load = scope.spawn(load);
        let answers = runtime.block_on(async {
            let (mut pace, mut sent) = (tokio::time::interval(PACE), JoinSet::new());
            while !load.is_finished() {
                let due = pace.tick().await;
                for (at, request) in requests.iter().cloned().enumerate() {
                    let connection = connection.clone();
                    sent.spawn(async move {
                        let response = connection.send(request.header("accept-encoding", "gzip")).await?;
                        ensure!(response.is_success(), "{response:?}");
                        Ok((at, due.elapsed()))
                    });
                }
            }
            let outcomes = tokio::time::timeout(PATIENCE, sent.join_all()).await.context("a request got no answer")?;
            outcomes.into_iter().collect::<Result<Vec<_>>>()
        });
        load.join().map_err(|_| anyhow!("the load failed")).and(answers)
    })?;
    ensure!(answers.len() >= 100 * N, "{} requests are too few for a 99th percentile", answers.len() / N);
    let mut times = [const { Vec::new() }; N];
    answers.into_iter().for_each(|(at, time)| times[at].push(time));
    Ok(times.map(report::p99))
}
