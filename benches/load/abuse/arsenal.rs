//! What all hostile tenants share: bodies that are built once, the settings, and a count of the replies.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::bench::Bench;
use crate::config_maps::noise;
use crate::definitions::definition;
use crate::driver::Template;
use crate::operators::Operators;

const NUMBER: &str = Template::NUMBER;

/// A body in which a number changes wherever it stands, so that the server can share nothing by its content.
pub struct Numbered(String);

impl Numbered {
    pub fn with(&self, number: usize) -> String {
        self.0.replace(NUMBER, &Template::digits(number))
    }
}

pub struct Arsenal {
    pub wide_definition: Numbered,
    pub patterned_definition: Numbered,
    pub small_definition: Numbered,
    pub labelled_config_map: Numbered,
    pub large_config_map: Numbered,
    pub role: Numbered,
    pub role_binding: Numbered,
    pub huge_deployments: [Bytes; 2],
    pub operators: Operators,
    /// A socket that nobody reads.
    pub webhook: TcpListener,
    /// The pause before each request of a sender.
    pub pace: Duration,
    /// How long a tenant stays away in order to be unloaded.
    pub absence: Duration,
    percent: usize,
    serial: AtomicUsize,
    replies: Mutex<BTreeMap<String, usize>>,
}

/// Every hostile object has this label, by which it is deleted.
pub fn metadata(name: &str) -> Value {
    json!({"name": name, "labels": {"hostile": "true"}})
}

pub fn deployment(name: &str, replicas: usize, payload: &str) -> Value {
    let labels = json!({"hostile": "true", "app": name});
    let container = json!({"name": "web", "image": "web", "env": [{"name": "PAYLOAD", "value": payload}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"metadata": metadata(name), "spec": spec})
}

/// That of the kind `Thing`, in a group of the number's own.
fn things(fields: impl Iterator<Item = (String, Value)>) -> Numbered {
    let fields: Map<_, _> = fields.chain([(format!("own{NUMBER}"), json!({"type": "string"}))]).collect();
    let spec = json!({"type": "object", "properties": fields});
    let mut things = definition(&format!("g{NUMBER}.bench.test"), "Thing", &["v1"], &spec);
    things["metadata"]["labels"] = json!({"hostile": "true"});
    Numbered(things.to_string())
}

impl Arsenal {
    pub fn new(bench: &Bench, pace: Duration) -> Result<Self> {
        let numbered = |object: Value| Numbered(object.to_string());
        let named = |prefix: &str| metadata(&format!("{prefix}-{NUMBER}"));
        let pattern =
            |at| json!({"type": "string", "pattern": format!(r"^[\p{{L}}\p{{N}} ]{{1,60}}({at}-{NUMBER})?$")});
        let mut labelled = named("labelled");
        (0..10_000).for_each(|at| labelled["labels"][format!("l{at}")] = NUMBER.into());
        let rule = |at| json!({"apiGroups": [format!("g{at}")], "resources": ["a", "b"], "verbs": ["get", "list"]});
        let subject = |at| json!({"kind": "User", "name": format!("u{at}")});
        Ok(Self {
            wide_definition: things((0..40_000).map(|at| (format!("f{at}"), json!({"type": "string"})))),
            patterned_definition: things((0..11).map(|at| (format!("f{at}"), pattern(at)))),
            small_definition: things(std::iter::empty()),
            labelled_config_map: numbered(json!({"metadata": labelled})),
            large_config_map: numbered(json!({"metadata": named("large"), "data": {"payload": noise(0, 1_000_000)}})),
            role: numbered(json!({"metadata": named("role"), "rules": Vec::from_iter((0..500).map(rule))})),
            role_binding: numbered(json!({
                "metadata": named("role"), "roleRef": {"kind": "Role", "name": format!("role-{NUMBER}")},
                "subjects": Vec::from_iter((0..500).map(subject)),
            })),
            huge_deployments: [1, 2]
                .map(|at| deployment(&format!("huge-{at}"), 1_000_000, &noise(at, 300_000)).to_string().into()),
            operators: Operators::load(bench)?,
            webhook: TcpListener::bind("127.0.0.1:0")?,
            pace,
            absence: bench.options.settle,
            percent: bench.options.hostility,
            serial: AtomicUsize::new(0),
            replies: Mutex::default(),
        })
    }

    /// A count, by `--hostility`.
    pub fn scaled(&self, count: usize) -> usize {
        (count * self.percent).div_ceil(100)
    }

    /// A number that has not been given before.
    pub fn serial(&self) -> usize {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    /// `None` stands for a request that got no whole answer.
    pub fn note(&self, code: Option<u16>) {
        *self.replies.lock().entry(code.map_or_else(|| "cut off".to_owned(), |code| code.to_string())).or_default() +=
            1;
    }

    /// How often the hostile tenants have had each reply.
    pub fn replies(&self) -> BTreeMap<String, usize> {
        self.replies.lock().clone()
    }
}
