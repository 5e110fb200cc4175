//! What an operator sees of a server, and what it takes to run one: metrics, logs, traces, proxies and versions.

mod addresses;
mod metrics;
mod replicas;
mod start;
mod traces;
mod usage;
mod versions;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};

use lodger_harness::{Lodger, Scratch, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::BINARY;

/// Where the tests' proxies connect from. Their clients are at 127.0.0.1.
const RELAYING_PROXY: &str = "127.0.0.2";
const ENDING_PROXY: &str = "127.0.0.3";

static OBSERVED: LazyLock<Observed> = LazyLock::new(|| Observed::start(&[]));

/// A server with everything turned on. It traces the requests that ask for it.
struct Observed {
    lodger: Lodger,
    collector: Collector,
    folder: Scratch,
}

impl Observed {
    fn start(flags: &[&str]) -> Self {
        let (folder, collector) = (Scratch::new("observed"), Collector::start());
        let config = json!({"audit": {"path": "audit.log"}, "traces": {"sampleRatio": 0}});
        let own = [
            ["--config", &folder.write("lodger.yaml", config.to_string())],
            ["--domain", "k8s.test"],
            ["--log-format", "json"],
            ["--metrics-listen", "127.0.0.1:0"],
            ["--traces-endpoint", &collector.url],
            ["--trust-proxy-protocol", RELAYING_PROXY],
            ["--trust-forwarded-for", &format!("{ENDING_PROXY}/32,2001:db8::/32")],
        ];
        let filter = Some("lodger=info,lodger::requests=debug");
        let lodger = Lodger::start_logging(BINARY, &[own.as_flattened(), flags].concat(), filter);
        Self { lodger, collector, folder }
    }

    /// What the log says of a request. Every line must be JSON.
    fn logged(&self, id: &str) -> Vec<Value> {
        lines_of(&self.lodger.log()).into_iter().filter(|line| line["request_id"] == id).collect()
    }

    fn audited(&self, id: &str) -> Option<Value> {
        let events = lines_of(&std::fs::read_to_string(self.folder.path("audit.log")).unwrap());
        events.into_iter().find(|event| event["auditID"] == id)
    }

    /// The whole reply of the plain listener.
    fn scrape(&self, line: &str) -> String {
        let log = self.lodger.log();
        let address = log.split_once("Metrics are at http://").unwrap().1.split_once('/').unwrap().0;
        let mut socket = TcpStream::connect(address).unwrap();
        socket.write_all(format!("{line} HTTP/1.1\r\nhost: lodger\r\n\r\n").as_bytes()).unwrap();
        std::io::read_to_string(socket).unwrap()
    }
}

fn lines_of(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"))).collect()
}

/// The sum of the series that begin so.
fn sum(metrics: &str, series: &str) -> f64 {
    let lines = metrics.lines().filter(|line| line.starts_with(series));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn cells(table: &str) -> Vec<Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect()).collect()
}

/// Serves plain HTTP, and returns its URL. `answer` gets a request's head and body.
fn plain_server(answer: impl Fn(&str, &[u8]) -> (u16, Value) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |socket: TcpStream| -> std::io::Result<()> {
        let (mut reader, mut head) = (BufReader::new(&socket), String::new());
        while reader.read_line(&mut head)? > 2 {}
        // A command first checks that the server listens.
        if head.is_empty() {
            return Ok(());
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let (code, body) = answer(&head, &body);
        (&socket).write_all(format!("HTTP/1.1 {code} \r\nconnection: close\r\n\r\n{body}").as_bytes())
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|socket| drop(serve(socket))));
    url
}

/// Takes OTLP over HTTP.
pub struct Collector {
    pub url: String,
    /// What it answers with.
    code: Arc<AtomicU16>,
    spans: Arc<Mutex<Vec<Value>>>,
}

impl Collector {
    pub fn start() -> Self {
        let (code, spans) = (Arc::new(AtomicU16::new(200)), Arc::<Mutex<Vec<Value>>>::default());
        let (own_code, taken) = (code.clone(), spans.clone());
        let url = plain_server(move |head, body| {
            let is_otlp = head.starts_with("POST /v1/traces ") && head.contains("content-type: application/json");
            let code = if is_otlp { own_code.load(SeqCst) } else { 404 };
            if code == 200 {
                let sent = &serde_json::from_slice::<Value>(body).unwrap()["resourceSpans"][0];
                assert_eq!(attribute(&sent["resource"], "service.name"), "lodger");
                taken.lock().extend(sent["scopeSpans"][0]["spans"].as_array().unwrap().clone());
            }
            (code, json!({}))
        });
        Self { url, code, spans }
    }

    pub fn spans(&self) -> Vec<Value> {
        self.spans.lock().clone()
    }

    fn await_span(&self, trace: &str, name: &str) -> Value {
        let is_wanted = |span: &Value| span["traceId"] == trace && span["name"] == name;
        eventually("the span arrives", || self.spans().into_iter().find(is_wanted))
    }
}

fn attribute<'a>(holder: &'a Value, key: &str) -> &'a str {
    let pair = holder["attributes"].as_array().unwrap().iter().find(|pair| pair["key"] == key).unwrap();
    pair["value"]["stringValue"].as_str().or(pair["value"]["intValue"].as_str()).unwrap()
}

const CALLERS_SPAN: &str = "00000000000000ca";

/// A trace's ID, and the `traceparent` of a client that is in it.
fn new_trace(is_sampled: bool) -> (String, String) {
    let id = uuid::Uuid::new_v4().simple().to_string();
    (id.clone(), format!("00-{id}-{CALLERS_SPAN}-0{}", u8::from(is_sampled)))
}
