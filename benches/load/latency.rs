//! How long light requests take while heavy ones are under way.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use lodger_harness::{Cluster, Connection, Kubeconfig, Level, PATIENCE, Protocol, Request, eventually};
use serde_json::{Map, Value, json};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::workloads::{Servers, Sides};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
/// So many definitions, in so many groups.
const INSTALLED: (usize, usize) = (300, 10);
/// Requests go out on time whether or not earlier ones were answered, so a stall counts for all that it delays.
const PACE: Duration = Duration::from_millis(5);
const COSTLY_WRITERS: usize = 16;

pub fn discovery<'a>(servers: &'a Servers) -> Result<Sides<'a>> {
    Ok(during_installation(servers, || Request::get("/apis").header("accept", AGGREGATED)))
}

pub fn openapi_index<'a>(servers: &'a Servers) -> Result<Sides<'a>> {
    Ok(during_installation(servers, || Request::get("/openapi/v3")))
}

/// Each sample has a new cluster, and definitions that no other tenant has had compiled.
fn during_installation<'a>(servers: &'a Servers, request: fn() -> Request) -> Sides<'a> {
    let sample = move |administrator: &Kubeconfig, round: usize| {
        let _listener = add_hanging_api(administrator)?;
        let definitions: Vec<_> = (0..INSTALLED.0).map(|number| sizeable_definition(round, number)).collect();
        let client = administrator.client();
        let figure = p99_during(administrator, request, || {
            definitions.iter().for_each(|definition| drop(client.post(DEFINITIONS, definition).ok()));
        })?;
        let last = format!("g{}.r{round}.bench.test", INSTALLED.1 - 1);
        // The peer closes a connection that was idle while it worked off the late requests.
        let client = administrator.client();
        eventually("the listing has the definitions", || client.send(request()).text().contains(&last));
        Ok(figure)
    };
    let mut round = 0;
    [
        Box::new(move || {
            round += 1;
            sample(&servers.lodger.tenant(&format!("installing-{round}")), round)
        }),
        Box::new(move || sample(Cluster::start(Level::Api).context("kube-apiserver cannot run here")?.admin(), 0)),
    ]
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

fn definition(group: &str, kind: &str, versions: &[&str], spec: &Value) -> Value {
    let (plural, schema) =
        (format!("{}s", kind.to_lowercase()), json!({"type": "object", "properties": {"spec": spec}}));
    let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == "v1", "schema": {"openAPIV3Schema": schema}});
    json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": {
        "group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind},
        "versions": versions.iter().map(version).collect::<Vec<_>>(),
    }})
}

/// About 15 KiB a version, with ten CEL rules and ten patterns. Every third has three versions.
fn sizeable_definition(round: usize, number: usize) -> Value {
    let described = |kind: &str| json!({"type": kind, "description": "What this field is for. ".repeat(5)});
    let section = |at: usize| {
        let mut fields: Map<_, _> = (0..8).map(|field| (format!("n{field}"), described("integer"))).collect();
        fields.insert("name".into(), json!({"type": "string", "pattern": format!("^[a-z]{{1,{}}}$", at + 20)}));
        let rules = [json!({"rule": format!("self.n0 <= self.n1 + {number}")})];
        (format!("section{at}"), json!({"type": "object", "properties": fields, "x-kubernetes-validations": rules}))
    };
    let spec = json!({"type": "object", "properties": (0..10).map(section).collect::<Map<_, _>>()});
    let versions: &[_] = if number.is_multiple_of(3) { &["v1", "v1beta1", "v1alpha1"] } else { &["v1"] };
    definition(&format!("g{}.r{round}.bench.test", number % INSTALLED.1), &format!("Part{number}"), versions, &spec)
}

/// The neighbour is another tenant, and for the peer another client.
pub fn beside_costly_rules<'a>(servers: &'a Servers) -> Result<Sides<'a>> {
    const GRIDS: &str = "/apis/bench.test/v1/namespaces/default/grids";
    let rules = [json!({"rule": "self.all(a, self.all(b, a + b >= 0))"})];
    let spec =
        json!({"type": "array", "maxItems": 300, "items": {"type": "integer"}, "x-kubernetes-validations": rules});
    let [own, peer] = servers.administrators;
    Ok([(own, servers.lodger.tenant("costly")), (peer, peer.clone())].map(|(reader, neighbour)| {
        neighbour.client().post(DEFINITIONS, &definition("bench.test", "Grid", &["v1"], &spec)).ok();
        eventually("it is served", || neighbour.client().get(GRIDS).is_success());
        Box::new(move || {
            let grid =
                json!({"apiVersion": "bench.test/v1", "kind": "Grid", "metadata": {"name": "a"}, "spec": vec![1; 300]});
            let (client, end) = (neighbour.client(), Instant::now() + servers.duration);
            let write = || {
                while Instant::now() < end {
                    client.post(&format!("{GRIDS}?dryRun=All"), &grid).ok();
                }
            };
            let load = || std::thread::scope(|scope| (0..COSTLY_WRITERS).for_each(|_| drop(scope.spawn(write))));
            p99_during(reader, || Request::get("/api/v1/namespaces/default"), load)
        }) as Box<dyn FnMut() -> _>
    }))
}

/// In milliseconds, from when a request was due until its last byte, for as long as `load` runs.
fn p99_during(user: &Kubeconfig, request: fn() -> Request, load: impl FnOnce() + Send) -> Result<f64> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let connection = runtime.block_on(Connection::open(user, Protocol::Http2))?;
    let mut times = std::thread::scope(|scope| {
        let load = scope.spawn(load);
        let times = runtime.block_on(async {
            let (mut pace, mut sent) = (tokio::time::interval(PACE), JoinSet::new());
            while !load.is_finished() {
                let (due, connection) = (pace.tick().await, connection.clone());
                sent.spawn(async move {
                    let response = connection.send(request().header("accept-encoding", "gzip")).await?;
                    ensure!(response.is_success(), "{response:?}");
                    Ok(due.elapsed())
                });
            }
            let outcomes = tokio::time::timeout(PATIENCE, sent.join_all()).await.context("a request got no answer")?;
            outcomes.into_iter().collect::<Result<Vec<_>>>()
        });
        load.join().map_err(|_| anyhow!("the load failed")).and(times)
    })?;
    ensure!(times.len() >= 100, "{} requests are too few for a 99th percentile", times.len());
    times.sort();
    Ok(times[(times.len() * 99).div_ceil(100) - 1].as_secs_f64() * 1000.0)
}
