//! The work that is measured. A new row of the report is one function and one entry of [`WORKLOADS`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lodger_harness::{Cluster, Kubeconfig, Level, Lodger, Request, eventually};
use serde_json::{Value, json};

use crate::driver::{self, Load};
use crate::latency::{beside_costly_rules, discovery, openapi_index};
use crate::report::Unit;
use crate::rollouts::{alone, beside_crashes, beside_refusals, replicas};

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub unit: Unit,
    pub prepare: for<'a> fn(&'a Servers) -> Result<Sides<'a>>,
}

/// For Lodger and then for the peer, what takes one sample.
pub type Sides<'a> = [Box<dyn FnMut() -> Result<f64> + 'a>; 2];

pub struct Servers<'a> {
    pub lodger: &'a Lodger,
    /// A tenant's and the peer's.
    pub administrators: [&'a Kubeconfig; 2],
    pub duration: Duration,
}

pub const WORKLOADS: &[Workload] = &[
    Workload { name: "get", title: "GET a 1 KiB ConfigMap", unit: Unit::PerSecond, prepare: get },
    Workload { name: "list", title: "List 1,000 of them", unit: Unit::PerSecond, prepare: list },
    Workload { name: "create", title: "Durable create of one", unit: Unit::PerSecond, prepare: create },
    Workload { name: "apply", title: "Server-side apply of a Deployment", unit: Unit::PerSecond, prepare: apply },
    Workload { name: "tenant", title: "A new cluster's first answer", unit: Unit::Milliseconds, prepare: new_cluster },
    Workload {
        name: "replicas",
        title: "Create a Deployment's 1,000 pods",
        unit: Unit::Milliseconds,
        prepare: replicas,
    },
    Workload { name: "rollout", title: "Roll out 10 pods", unit: Unit::Milliseconds, prepare: alone },
    Workload {
        name: "refused",
        title: "The same beside 5,000 refused pods",
        unit: Unit::Milliseconds,
        prepare: beside_refusals,
    },
    Workload {
        name: "crashing",
        title: "The same beside 5,000 crashing pods",
        unit: Unit::Milliseconds,
        prepare: beside_crashes,
    },
    Workload {
        name: "discovery",
        title: "Discovery at p99, while 300 CRDs are installed and an APIService hangs",
        unit: Unit::Milliseconds,
        prepare: discovery,
    },
    Workload {
        name: "openapi",
        title: "The OpenAPI index, likewise",
        unit: Unit::Milliseconds,
        prepare: openapi_index,
    },
    Workload {
        name: "costly",
        title: "A GET at p99, beside 16 writers of costly CEL",
        unit: Unit::Milliseconds,
        prepare: beside_costly_rules,
    },
];

pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PAYLOAD: usize = 1024;

pub fn config_map(metadata: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"payload": "x".repeat(PAYLOAD)}})
}

impl Servers<'_> {
    fn store_config_maps(&self, count: usize) {
        for client in self.administrators.map(Kubeconfig::client) {
            for number in 0..count {
                client.post(CONFIG_MAPS, &config_map(json!({"name": format!("stored-{number}")}))).ok();
            }
        }
    }

    /// The rate at which each side answers `request` for a service account; see [`Load`].
    fn rates(&self, least_bytes: usize, request: impl Fn(usize, u64) -> Request + Send + Sync + 'static) -> Sides<'_> {
        let load = Arc::new(Load { request: Box::new(request), least_bytes, sent: 0.into() });
        self.administrators.map(|administrator| {
            let verbs = ["get", "list", "create", "patch"];
            let rules =
                json!([{"apiGroups": ["", "apps"], "resources": ["configmaps", "deployments"], "verbs": verbs}]);
            let user = administrator.service_account("default", "driver", rules);
            eventually("the role takes effect", || user.client().get(&format!("{CONFIG_MAPS}?limit=1")).is_success());
            let load = load.clone();
            Box::new(move || driver::rate(&user, &load, self.duration)) as Box<dyn FnMut() -> _>
        })
    }
}

fn get<'a>(servers: &'a Servers) -> Result<Sides<'a>> {
    servers.store_config_maps(1);
    let path = format!("{CONFIG_MAPS}/stored-0");
    Ok(servers.rates(PAYLOAD, move |_, _| Request::get(&path)))
}

fn list<'a>(servers: &'a Servers) -> Result<Sides<'a>> {
    servers.store_config_maps(1000);
    Ok(servers.rates(1000 * PAYLOAD, |_, _| Request::get(CONFIG_MAPS)))
}

fn create<'a>(servers: &'a Servers) -> Result<Sides<'a>> {
    let body = numbered(&config_map(json!({"name": "created-NUMBER"})))?;
    Ok(servers
        .rates(PAYLOAD, move |_, number| Request::new("POST", CONFIG_MAPS).body("application/json", body(number))))
}

/// Each sender has its own Deployment, and each apply changes the image, so that every one is a write.
fn apply<'a>(servers: &'a Servers) -> Result<Sides<'a>> {
    let container = json!({
        "name": "web",
        "image": "example.com/web:NUMBER",
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": "MODE", "value": "production"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    });
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": template});
    let senders = (0..driver::IN_FLIGHT).map(|sender| {
        let name = format!("web-{sender}");
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec});
        Ok((format!("/apis/apps/v1/namespaces/default/deployments/{name}?fieldManager=driver"), numbered(&deployment)?))
    });
    let senders = senders.collect::<Result<Vec<_>>>()?;
    Ok(servers.rates(spec.to_string().len(), move |sender, number| {
        let (target, body) = &senders[sender];
        Request::new("PATCH", target).body("application/apply-patch+yaml", body(number))
    }))
}

/// Serializes `object` once, and then only puts a number in place of `NUMBER`.
fn numbered(object: &Value) -> Result<impl Fn(u64) -> String + use<>> {
    let text = object.to_string();
    let at = text.find("NUMBER").context("the object has no NUMBER")?;
    Ok(move |number| format!("{}{number}{}", &text[..at], &text[at + "NUMBER".len()..]))
}

/// From asking, by way of the credentials and a new connection, to the answer. The peer is started and ready.
fn new_cluster<'a>(servers: &'a Servers) -> Result<Sides<'a>> {
    let answered = |start: Instant, administrator: &Kubeconfig| {
        administrator.client().get("/api/v1/namespaces/kube-system").ok();
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    };
    let mut made = 0;
    Ok([
        Box::new(move || {
            made += 1;
            answered(Instant::now(), &servers.lodger.tenant(&format!("new-{made}")))
        }),
        Box::new(move || {
            answered(Instant::now(), Cluster::start(Level::Api).context("kube-apiserver cannot run here")?.admin())
        }),
    ])
}
