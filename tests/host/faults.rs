//! Lodger and the host's API server fail. These tests have an API server of their own, and play its kubelet.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use lodger_harness::{Client, Cluster, Kubeconfig, Level, Lodger, Protocol, Request, eventually};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::world::{Mode, least_rights, object, plain_pod, pod, service, start};

const DEFAULT: &str = "/api/v1/namespaces/default";
const ON_HOST: &str = "/api/v1/namespaces/faulty";
const ROUNDS: usize = 50;
/// The API server takes seconds to start, so it is the victim of only every so many rounds.
const HOST_ROUNDS_APART: usize = 7;

fn faulty_world() -> Option<(Cluster, Lodger, Kubeconfig)> {
    Cluster::shared(Level::Node)?;
    let host = Cluster::start(Level::Api)?;
    let lodger = start(&least_rights(&host, "faulty", Mode::Shared, &json!({})));
    host.admin().kubectl("-n faulty create serviceaccount default").run();
    let api = lodger.tenant("acme");
    Some((host, lodger, api))
}

#[test]
fn with_the_host_down_only_pod_facing_writes_fail() {
    let Some((host, mut lodger, api)) = faulty_world() else { return };
    api.client().post(&format!("{DEFAULT}/pods"), &plain_pod("before")).ok();
    let api_server = *host.process_ids().last().unwrap();
    let signal = |name: &str| lodger_harness::Run::new("kill", &format!("-{name} {api_server}")).run();
    let carries_on = |client: &Client, name: &str| {
        let refusal = client.post(&format!("{DEFAULT}/services?timeout=3s"), &service(name, "web", json!({})));
        assert_eq!((refusal.code, refusal.header("retry-after")), (503, Some("1")), "{}", refusal.text());
        let mut watch = client.stream(&format!("{DEFAULT}/configmaps?watch=1&fieldSelector=metadata.name%3D{name}"));
        client.post(&format!("{DEFAULT}/configmaps"), &object("v1", "ConfigMap", name, json!({}))).ok();
        assert_eq!(watch.event()["type"], "ADDED");
        client.get(&format!("{DEFAULT}/pods/before")).ok();
    };
    signal("STOP");
    carries_on(&api.client(), "slow");
    signal("CONT");
    host.kill_api_server();
    lodger.kill();
    lodger.restart();
    carries_on(&api.client(), "down");
    api.client().delete(&format!("{DEFAULT}/pods/before")).ok();
    host.restart_api_server();
    eventually("the deletion reaches the host, and no failed create stays there", || {
        converged(&api, host.admin()).map(|pods| pods == 0).and_then(|none| none.then_some(()).ok_or_else(String::new))
    });
}

/// One write at random. Any answer will do, as the other end may be dying.
fn write_something(tenant: &Client, host: &Client, rng: &mut StdRng) -> anyhow::Result<()> {
    let name = format!("n{}", rng.random_range(0..6));
    let merge = |target: &str, patch: Value| {
        Request::new("PATCH", target).body("application/merge-patch+json", patch.to_string())
    };
    let create =
        |resource: &str, object: &Value| Request::new("POST", &format!("{DEFAULT}/{resource}?timeout=5s")).json(object);
    let request = match rng.random_range(0..11) {
        0 | 1 | 7 | 8 => create("pods", &pod(&name, json!({}), json!({"envFrom": [{"configMapRef": {"name": name}}]}))),
        2 => create("services", &service(&name, &name, json!({}))),
        3 => create("configmaps", &object("v1", "ConfigMap", &name, json!({"data": {"A": "0"}}))),
        4 => merge(
            &format!("{DEFAULT}/configmaps/{name}?timeout=5s"),
            json!({"data": {"A": rng.random::<u32>().to_string()}}),
        ),
        5 | 6 => Request::new(
            "DELETE",
            &format!("{DEFAULT}/{}/{name}", ["pods", "pods", "services", "configmaps"][rng.random_range(0..4)]),
        ),
        _ => {
            let pods = host.try_send(Request::get(&format!("{ON_HOST}/pods")))?.json();
            let Some(pod) = pods["items"].get(rng.random_range(0..3)) else { return Ok(()) };
            let target = format!("{ON_HOST}/pods/{}/status", pod["metadata"]["name"].as_str().unwrap());
            return host
                .try_send(merge(&target, json!({"status": {"message": rng.random::<u32>().to_string()}})))
                .map(drop);
        }
    };
    tenant.try_send(request).map(drop)
}

/// Compares the two sides, and if they agree returns the number of pods.
fn converged(api: &Kubeconfig, host: &Kubeconfig) -> Result<usize, String> {
    let list = |client: &Client, target: String| {
        serde_json::from_value::<Vec<Value>>(client.get(&target).ok()["items"].take()).unwrap()
    };
    let (tenant, host) = (api.client(), host.client());
    let pods = list(&tenant, format!("{DEFAULT}/pods"));
    let is_used = |map: &Value| {
        pods.iter().any(|pod| {
            map["metadata"]["name"] == "kube-root-ca.crt" || pod["metadata"]["name"] == map["metadata"]["name"]
        })
    };
    let maps = list(&tenant, format!("{DEFAULT}/configmaps")).into_iter().filter(is_used).collect();
    let services = list(&tenant, format!("{DEFAULT}/services"))
        .into_iter()
        .filter(|service| service["metadata"]["name"] != "kubernetes")
        .collect();
    for (resource, own, field) in [
        ("pods", &pods, "/status/message"),
        ("secrets", &pods, "/none"),
        ("configmaps", &maps, "/data"),
        ("services", &services, "/spec/clusterIP"),
    ] {
        let copies = list(&host, format!("{ON_HOST}/{resource}?labelSelector=lodger.dev/tenant"));
        let by_uid = |objects: &[Value], uid: &str| {
            objects
                .iter()
                .map(|object| (object.pointer(uid).map(Value::to_string), object.pointer(field).cloned()))
                .collect::<BTreeMap<_, _>>()
        };
        let (wanted, found) = (by_uid(own, "/metadata/uid"), by_uid(&copies, "/metadata/annotations/lodger.dev~1uid"));
        if wanted != found || copies.len() != own.len() {
            return Err(format!("{resource}: the tenant has {wanted:?} and the host {found:?}"));
        }
    }
    Ok(pods.len())
}

#[test]
fn both_sides_converge_after_each_kill_under_load() {
    let Some((host, mut lodger, api)) = faulty_world() else { return };
    let (mut rng, mut pods_seen) = (StdRng::seed_from_u64(4), 0);
    for round in 1..=ROUNDS {
        let (stop, written) = (AtomicBool::new(false), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for seed in [rng.random(), rng.random(), rng.random()] {
                let connect = |kubeconfig| Client::connect(kubeconfig, Protocol::Http2).unwrap();
                let (tenant, host, stop, written) = (connect(&api), connect(host.admin()), &stop, &written);
                scope.spawn(move || {
                    let mut rng = StdRng::seed_from_u64(seed);
                    while !stop.load(Ordering::Relaxed) && write_something(&tenant, &host, &mut rng).is_ok() {
                        written.fetch_add(1, Ordering::Relaxed);
                    }
                });
            }
            let enough = rng.random_range(10..40);
            eventually("the load is under way", || written.load(Ordering::Relaxed) >= enough);
            if round % HOST_ROUNDS_APART == 0 {
                host.kill_api_server()
            } else {
                lodger.kill()
            }
            stop.store(true, Ordering::Relaxed);
        });
        if round % HOST_ROUNDS_APART == 0 {
            host.restart_api_server()
        } else {
            lodger.restart()
        }
        pods_seen += eventually(&format!("the sides agree after round {round}"), || converged(&api, host.admin()));
    }
    assert!(pods_seen > ROUNDS / 5, "the load made too few pods to show anything: {pods_seen}");
}
