//! Decides which requests are traced, and creates their spans. An untraced request costs only one header lookup.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::otlp::{Collector, FinishedSpan, SpanKind};
use super::{Meters, Traces};

pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const DEFAULT_RATIO: f64 = 0.01;
const MAX_QUEUED_SPANS: usize = 4096;
const SHUTDOWN_TIME: Duration = Duration::from_secs(2);

pub struct Tracer {
    ratio: f64,
    queue: mpsc::Sender<FinishedSpan>,
    meters: Arc<Meters>,
    exporter: TaskTracker,
    stopping: DropGuard,
}

/// A parsed W3C `traceparent` header.
#[derive(Debug, PartialEq)]
struct Parent {
    trace: u128,
    span: u64,
    is_sampled: bool,
}

impl Parent {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('-');
        let mut number = |digits: usize| {
            let is_hex = |part: &&str| part.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(parts.next().filter(|part| part.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace, span, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
        // Later versions may add parts.
        let is_valid = version != 0xff && trace != 0 && span != 0 && (version > 0 || parts.next().is_none());
        is_valid.then_some(Self { trace, span: span as u64, is_sampled: flags & 1 == 1 })
    }
}

impl Tracer {
    pub fn start(settings: &Traces, meters: &Arc<Meters>) -> anyhow::Result<Option<Arc<Self>>> {
        let Some(endpoint) = &settings.endpoint else {
            ensure!(
                settings.sample_ratio.is_none() && settings.ca_file.is_none(),
                "traces.endpoint is not set; set it to a collector, such as http://127.0.0.1:4318"
            );
            return Ok(None);
        };
        let ratio = settings.sample_ratio.unwrap_or(DEFAULT_RATIO);
        ensure!((0.0..=1.0).contains(&ratio), "traces.sampleRatio is {ratio}, and must be from 0 to 1");
        let collector = Collector::new(endpoint, settings.ca_file.as_deref(), meters.clone())?;
        let (queue, spans) = mpsc::channel(MAX_QUEUED_SPANS);
        let (exporter, stopping) = (TaskTracker::new(), CancellationToken::new());
        exporter.spawn(collector.feed(spans, stopping.clone()));
        exporter.close();
        Ok(Some(Arc::new(Self { ratio, queue, meters: meters.clone(), exporter, stopping: stopping.drop_guard() })))
    }

    /// Starts a request's server span. Only the first replica that a request reaches may sample it to start a new
    /// trace.
    pub fn begin(self: &Arc<Self>, traceparent: Option<&HeaderValue>, may_choose: bool) -> Option<Span> {
        let (trace, parent) = match traceparent.and_then(|header| Parent::parse(header.to_str().ok()?)) {
            // Any client can ask for a trace, so half of the queue is reserved for the traces that the operator's ratio
            // samples.
            Some(Parent { is_sampled: true, .. }) if may_choose && self.queue.capacity() < MAX_QUEUED_SPANS / 2 => {
                self.meters.dropped_spans.add(1);
                return None;
            }
            Some(Parent { trace, span, is_sampled: true }) => (trace, Some(span)),
            None if may_choose && rand::random::<f64>() < self.ratio => (rand::random::<u128>().max(1), None),
            _ => return None,
        };
        self.span(trace, parent, SpanKind::Server)
    }

    fn span(self: &Arc<Self>, trace: u128, parent: Option<u64>, kind: SpanKind) -> Option<Span> {
        if self.queue.capacity() == 0 {
            self.meters.dropped_spans.add(1);
            return None;
        }
        let context = SpanContext { tracer: self.clone(), trace, span: rand::random::<u64>().max(1) };
        Some(Span { context, parent, kind, start: SystemTime::now() })
    }

    /// Stops the exporter, after giving it a moment to send the queued spans.
    pub async fn stop(&self) {
        self.stopping.token().cancel();
        let _ = tokio::time::timeout(SHUTDOWN_TIME, self.exporter.wait()).await;
    }
}

/// Identifies a span and its trace.
#[derive(Clone)]
pub struct SpanContext {
    tracer: Arc<Tracer>,
    pub trace: u128,
    span: u64,
}

impl SpanContext {
    pub(super) fn child(&self, kind: SpanKind) -> Option<Span> {
        self.tracer.span(self.trace, Some(self.span), kind)
    }

    /// Sets the `traceparent` header so that this span is the parent of an outgoing request.
    pub fn mark(&self, headers: &mut HeaderMap) {
        if let Ok(parent) = format!("00-{:032x}-{:016x}-01", self.trace, self.span).try_into() {
            headers.insert(TRACEPARENT, parent);
        }
    }
}

pub struct Span {
    pub context: SpanContext,
    parent: Option<u64>,
    kind: SpanKind,
    start: SystemTime,
}

impl Span {
    pub fn end(self, name: String, attributes: Vec<(&'static str, Value)>, has_failed: bool) {
        let Self { context: SpanContext { tracer, trace, span }, parent, kind, start } = self;
        let finished =
            FinishedSpan { trace, span, parent, kind, name, start, end: SystemTime::now(), attributes, has_failed };
        if tracer.queue.try_send(finished).is_err() {
            tracer.meters.dropped_spans.add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_counts() {
        let (trace, span) = (format!("{:032x}", 0xab), format!("{:016x}", 0xcd));
        let parent = |is_sampled| Some(Parent { trace: 0xab, span: 0xcd, is_sampled });
        for (text, expected) in [
            (format!("00-{trace}-{span}-01"), parent(true)),
            (format!("00-{trace}-{span}-02"), parent(false)),
            (format!("01-{trace}-{span}-03-more"), parent(true)),
            (format!("00-{trace}-{span}-01-more"), None),
            (format!("ff-{trace}-{span}-01"), None),
            (format!("00-{}-{span}-01", trace.to_uppercase()), None),
            (format!("00-{:032}-{span}-01", 0), None),
            (format!("00-{trace}-{:016}-01", 0), None),
            (format!("00-{trace}-{span}-+1"), None),
            (format!("00-{trace}-{span}"), None),
        ] {
            assert_eq!(Parent::parse(&text), expected, "{text}");
        }
    }

    #[tokio::test]
    async fn behind_a_collector_that_hangs_the_queue_fills_and_then_no_span_is_made() {
        let collector = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Some(format!("http://{}", collector.local_addr().unwrap()));
        let settings = Traces { endpoint, sample_ratio: Some(1.0), ca_file: None };
        let meters = Meters::new(&Default::default());
        let tracer = Tracer::start(&settings, &meters).unwrap().unwrap();
        let trace = || tracer.begin(None, true).map(|span| span.end(String::new(), Vec::new(), false));
        trace().unwrap();
        let _unanswered = collector.accept().await.unwrap();
        assert_eq!((0..MAX_QUEUED_SPANS - 9).filter_map(|_| trace()).count(), MAX_QUEUED_SPANS - 9);
        let asked = HeaderValue::try_from(format!("00-{:032x}-{:016x}-01", 1, 1)).unwrap();
        assert!(tracer.begin(Some(&asked), true).is_none());
        assert_eq!((0..15).filter_map(|_| trace()).count(), 9);
        let mut report = crate::telemetry::MetricFamilies::default();
        meters.report(&mut report);
        assert!(report.into_text().contains("\nlodger_spans_dropped_total 7.0\n"));
    }
}
