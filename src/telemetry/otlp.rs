//! Sends spans to a collector, in OTLP's JSON form over HTTP.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use encoding_rs::UTF_8;
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Meters, VERSION};
use crate::auth::pki::certificates_in;

const PATH: &str = "/v1/traces";
const MAX_BATCH: usize = 512;
const MAX_REPLY_BYTES: usize = 64 << 10;
const GATHERING_TIME: Duration = Duration::from_millis(200);
const CALL_TIME: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The transient status codes. OTLP lets a client retry only after one of these, or after no reply.
const RETRYABLE_CODES: [u16; 4] = [429, 502, 503, 504];

/// The kind of a span, with OTLP's numbers.
#[derive(Clone, Copy)]
pub enum SpanKind {
    Internal = 1,
    Server = 2,
    Client = 3,
}

pub struct FinishedSpan {
    pub trace: u128,
    pub span: u64,
    pub parent: Option<u64>,
    pub kind: SpanKind,
    pub name: String,
    pub start: SystemTime,
    pub end: SystemTime,
    /// The values are strings and integers. A null is left out.
    pub attributes: Vec<(&'static str, Value)>,
    pub has_failed: bool,
}

impl FinishedSpan {
    fn to_value(&self) -> Value {
        let nanoseconds = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        json!({
            "traceId": format!("{:032x}", self.trace),
            "spanId": format!("{:016x}", self.span),
            "parentSpanId": self.parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
            "name": self.name,
            "kind": self.kind as u8,
            "startTimeUnixNano": nanoseconds(self.start).to_string(),
            "endTimeUnixNano": nanoseconds(self.end).to_string(),
            "attributes": attributes(&self.attributes),
            "status": {"code": if self.has_failed { 2 } else { 0 }},
        })
    }
}

fn attributes(pairs: &[(&str, Value)]) -> Vec<Value> {
    let typed = |(key, value): &(&str, Value)| match value {
        Value::Null => None,
        Value::Number(number) => Some(json!({"key": key, "value": {"intValue": number.to_string()}})),
        text => Some(json!({"key": key, "value": {"stringValue": text}})),
    };
    pairs.iter().filter_map(typed).collect()
}

pub struct Collector {
    client: kube::Client,
    instance: Uuid,
    meters: Arc<Meters>,
    is_failing: bool,
}

impl Collector {
    pub fn new(endpoint: &str, ca_file: Option<&Path>, meters: Arc<Meters>) -> anyhow::Result<Self> {
        let is_usable = |url: &Uri| {
            let has_only_a_host = url.authority().is_some_and(|own| !own.as_str().contains('@'));
            has_only_a_host && url.query().is_none() && matches!(url.scheme_str(), Some("http" | "https"))
        };
        let url = endpoint.trim_end_matches('/').trim_end_matches(PATH).parse().ok().filter(is_usable);
        // The error does not quote the URL, since it may contain a password.
        let url = url.context("traces.endpoint must be a URL such as http://127.0.0.1:4318, with no user or query")?;
        let is_secure = url.scheme_str() == Some("https");
        ensure!(is_secure || ca_file.is_none(), "traces.caFile is for an https:// endpoint");
        let mut config = kube::Config::new(url);
        config.default_retry = false;
        config.root_cert = match ca_file {
            Some(path) => Some(roots(path).with_context(|| format!("cannot use traces.caFile {}", path.display()))?),
            None => (!is_secure).then(Vec::new),
        };
        let client = kube::Client::try_from(config).context("cannot use traces.endpoint")?;
        Ok(Self { client, instance: Uuid::new_v4(), meters, is_failing: false })
    }

    /// Exports the queued spans. While the collector is unavailable, one batch is retried and the queue behind it
    /// fills.
    pub async fn feed(mut self, mut queue: mpsc::Receiver<FinishedSpan>, stopping: CancellationToken) {
        let mut batch = Vec::new();
        loop {
            if stopping.run_until_cancelled(queue.recv_many(&mut batch, MAX_BATCH)).await.is_none() {
                queue.close();
                queue.recv_many(&mut batch, MAX_BATCH).await;
            }
            if batch.is_empty() {
                return;
            }
            let (body, count) = (self.encode(&batch), batch.len());
            batch.clear();
            while !self.deliver(body.clone(), count).await {
                if stopping.run_until_cancelled(sleep(RETRY_INTERVAL)).await.is_none() {
                    return;
                }
            }
            if count < MAX_BATCH {
                stopping.run_until_cancelled(sleep(GATHERING_TIME)).await;
            }
        }
    }

    fn encode(&self, batch: &[FinishedSpan]) -> Bytes {
        let service = [
            ("service.name", "lodger".into()),
            ("service.version", VERSION.into()),
            ("service.instance.id", self.instance.to_string().into()),
        ];
        let spans: Vec<_> = batch.iter().map(FinishedSpan::to_value).collect();
        let scope = json!({"scope": {"name": "lodger"}, "spans": spans});
        let resource = json!({"resource": {"attributes": attributes(&service)}, "scopeSpans": [scope]});
        json!({"resourceSpans": [resource]}).to_string().into()
    }

    /// Sends a batch. Returns false if it should be retried.
    async fn deliver(&mut self, body: Bytes, count: usize) -> bool {
        let answer = timeout(CALL_TIME, self.post(body)).await.unwrap_or_else(|_| Err(anyhow!("no answer")));
        let (cause, is_done) = match answer {
            Ok(code) if code.is_success() => {
                self.meters.sent_spans.add(count as u64);
                if std::mem::take(&mut self.is_failing) {
                    tracing::info!("the collector takes traces again");
                }
                return true;
            }
            Ok(code) => (format!("it answers {code}"), !RETRYABLE_CODES.contains(&code.as_u16())),
            Err(error) => (error.root_cause().to_string(), false),
        };
        if is_done {
            self.meters.dropped_spans.add(count as u64);
        }
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!("cannot send traces to traces.endpoint, which must take OTLP over HTTP: {cause}");
        }
        is_done
    }

    async fn post(&self, body: Bytes) -> anyhow::Result<StatusCode> {
        let request = Request::post(PATH).header(CONTENT_TYPE, "application/json").body(body.into())?;
        let (head, body) = self.client.send(request).await?.into_parts();
        // The body is drained so that the connection can be reused.
        let _ = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        Ok(head.status)
    }
}

fn roots(path: &Path) -> anyhow::Result<Vec<Vec<u8>>> {
    let text = std::fs::read_to_string(path)?;
    let found = certificates_in(&UTF_8.decode_with_bom_removal(text.as_bytes()).0)?;
    ensure!(!found.is_empty(), "it holds no certificate in PEM");
    Ok(found.iter().map(|certificate| certificate.to_vec()).collect())
}
