//! One server's counters. Every label is from a fixed list, so no client can add a series, and counting takes no lock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::report::{Distribution, MetricFamilies};
use super::{Metrics, VERSION};

const VERBS: [&str; 9] = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "other"];
const CODES: Range<u16> = 100..600;
const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "other"];
const RESULTS: [&str; 4] = ["success", "refused", "failed", "unanswered"];
/// The upper ends of a histogram's buckets, in microseconds.
const BOUNDS: [u32; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    10_000_000, 60_000_000,
];

/// The index of a label value. The last of `names` stands for all unknown values.
fn label_index(names: &[&str], name: &str) -> usize {
    names.iter().position(|own| *own == name).unwrap_or(names.len() - 1)
}

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, more: u64) {
        self.0.fetch_add(more, Relaxed);
    }

    fn get(&self) -> f64 {
        self.0.load(Relaxed) as f64
    }
}

/// A lock-free histogram. The one in prometheus-client takes a lock.
#[derive(Debug, Default)]
pub struct Histogram {
    buckets: [AtomicU64; BOUNDS.len() + 1],
    microseconds: Counter,
}

impl Histogram {
    pub fn add(&self, time: Duration) {
        let time = time.as_micros() as u64;
        self.buckets[BOUNDS.partition_point(|bound| u64::from(*bound) < time)].fetch_add(1, Relaxed);
        self.microseconds.add(time);
    }

    fn get(&self) -> Distribution {
        Distribution {
            sum: self.microseconds.get() / 1e6,
            bounds: BOUNDS.iter().map(|bound| f64::from(*bound) / 1e6).collect(),
            counts: self.buckets.iter().map(|count| count.load(Relaxed)).collect(),
        }
    }
}

#[derive(Debug)]
struct ByCode(Vec<Counter>);

impl Default for ByCode {
    fn default() -> Self {
        Self(CODES.map(|_| Counter::default()).collect())
    }
}

impl ByCode {
    fn add(&self, code: u16) {
        self.0[usize::from(code.clamp(CODES.start, CODES.end - 1) - CODES.start)].add(1);
    }

    /// The count for 200, and for every other status code that has occurred.
    fn get(&self) -> impl Iterator<Item = (String, f64)> {
        let all = CODES.zip(self.0.iter().map(Counter::get));
        all.filter(|(code, count)| *code == 200 || *count > 0.0).map(|(code, count)| (code.to_string(), count))
    }
}

#[derive(Debug, Default)]
pub struct QueueMeter {
    waiting: AtomicU64,
    pub failures: Counter,
    pub syncs: Histogram,
}

impl QueueMeter {
    /// Updates the queue depth. Several queues can share a name, so each adds only its own change.
    pub fn note_waiting(&self, before: usize, now: usize) {
        self.waiting.fetch_add((now as u64).wrapping_sub(before as u64), Relaxed);
    }
}

#[derive(Debug)]
pub struct Meters {
    pub max_tenants: usize,
    started: SystemTime,
    requests: [(ByCode, Histogram); VERBS.len()],
    forwarded: ByCode,
    pub watch_events: Counter,
    pub expired_watches: Counter,
    pub(super) commits: Histogram,
    pub(super) failed_commits: Counter,
    pub(super) written_bytes: Counter,
    pub(super) sent_spans: Counter,
    pub(super) dropped_spans: Counter,
    queues: Mutex<BTreeMap<&'static str, Arc<QueueMeter>>>,
}

impl Meters {
    pub fn new(settings: &Metrics) -> Arc<Self> {
        Arc::new(Self {
            max_tenants: settings.max_tenants,
            started: SystemTime::now(),
            requests: Default::default(),
            forwarded: ByCode::default(),
            watch_events: Counter::default(),
            expired_watches: Counter::default(),
            commits: Histogram::default(),
            failed_commits: Counter::default(),
            written_bytes: Counter::default(),
            sent_spans: Counter::default(),
            dropped_spans: Counter::default(),
            queues: Mutex::default(),
        })
    }

    pub fn answered(&self, verb: &str, code: u16, time: Duration) {
        let (codes, times) = &self.requests[label_index(&VERBS, verb)];
        codes.add(code);
        times.add(time);
    }

    pub fn forwarded(&self, code: u16) {
        self.forwarded.add(code);
    }

    pub fn queue(&self, controller: &'static str) -> Arc<QueueMeter> {
        self.queues.lock().entry(controller).or_default().clone()
    }

    pub fn report(&self, report: &mut MetricFamilies) {
        self.report_process(report);
        let mut counts = report.counter("lodger_requests", "Requests that were answered here");
        for (verb, (codes, _)) in VERBS.iter().zip(&self.requests) {
            codes.get().for_each(|(code, count)| counts.add([("verb", verb), ("code", &code)], count));
        }
        let mut times = report.histogram("lodger_request_duration_seconds", "The time until a reply began");
        VERBS.iter().zip(&self.requests).for_each(|(verb, (_, own))| times.add([("verb", verb)], own.get()));
        let mut passed = report.counter("lodger_forwarded_requests", "Requests that another replica answered");
        self.forwarded.get().for_each(|(code, count)| passed.add([("code", &code)], count));
        for (name, help, counter) in [
            ("lodger_watch_events", "Changes that were sent to watches", &self.watch_events),
            ("lodger_watches_expired", "Watches that history passed by", &self.expired_watches),
            ("lodger_store_commit_failures", "Commits that the log did not confirm", &self.failed_commits),
            ("lodger_store_written_bytes", "The size of the objects in commits", &self.written_bytes),
            ("lodger_spans_sent", "Spans that the collector took", &self.sent_spans),
            ("lodger_spans_dropped", "Spans that found the queue full, or were refused", &self.dropped_spans),
        ] {
            report.counter(name, help).add([], counter.get());
        }
        report
            .histogram("lodger_store_commit_duration_seconds", "The time until a commit was durable, or had failed")
            .add([], self.commits.get());
        self.report_queues(report);
    }

    fn report_queues(&self, report: &mut MetricFamilies) {
        let queues = self.queues.lock().clone();
        let each = || queues.iter().map(|(name, queue)| ([("controller", *name)], queue));
        let mut waiting = report.gauge("lodger_controller_queue_depth", "Objects that wait for a controller's worker");
        each().for_each(|(labels, queue)| waiting.add(labels, queue.waiting.load(Relaxed) as f64));
        let mut failures = report.counter("lodger_controller_failures", "Looks that failed, and will be tried again");
        each().for_each(|(labels, queue)| failures.add(labels, queue.failures.get()));
        let mut syncs = report.histogram("lodger_controller_sync_duration_seconds", "The time of a look at one object");
        each().for_each(|(labels, queue)| syncs.add(labels, queue.syncs.get()));
    }

    fn report_process(&self, report: &mut MetricFamilies) {
        report.gauge("lodger_build_info", "Always 1").add([("version", VERSION)], 1.0);
        let started = self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        report.gauge("process_start_time_seconds", "When the server started").add([], started.as_secs_f64());
        let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        report.counter("process_cpu_seconds", "Processor time").add([], used.as_secs_f64());
    }
}

#[derive(Debug, Default)]
pub struct HostCalls([([Counter; RESULTS.len()], Histogram); METHODS.len()]);

impl HostCalls {
    pub fn add(&self, method: &Method, code: Option<StatusCode>, time: Duration) {
        let result = match code {
            Some(code) if code.is_client_error() => "refused",
            Some(code) if code.is_server_error() => "failed",
            Some(_) => "success",
            None => "unanswered",
        };
        let (results, times) = &self.0[label_index(&METHODS, method.as_str())];
        results[label_index(&RESULTS, result)].add(1);
        times.add(time);
    }

    pub fn report(&self, report: &mut MetricFamilies) {
        let mut counts = report.counter("lodger_host_calls", "Calls to the host cluster");
        for (method, (results, _)) in METHODS.iter().zip(&self.0) {
            for (result, count) in RESULTS.iter().zip(results) {
                counts.add([("method", method), ("result", result)], count.get());
            }
        }
        let mut times = report.histogram("lodger_host_call_duration_seconds", "The time until the host's reply began");
        METHODS.iter().zip(&self.0).for_each(|(method, (_, own))| times.add([("method", method)], own.get()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_counts_in_each_bucket_that_reaches_it_and_strange_requests_add_no_label() {
        let (meters, mut report) = (Meters::new(&Metrics::default()), MetricFamilies::default());
        for microseconds in [100, 101, 3_600_000_000] {
            meters.answered("mine", 999, Duration::from_micros(microseconds));
        }
        meters.report(&mut report);
        let text = report.into_text();
        for line in [
            r#"lodger_requests_total{verb="other",code="599"} 3.0"#,
            r#"lodger_request_duration_seconds_bucket{le="0.0001",verb="other"} 1"#,
            r#"lodger_request_duration_seconds_bucket{le="0.00025",verb="other"} 2"#,
            r#"lodger_request_duration_seconds_bucket{le="60.0",verb="other"} 2"#,
            r#"lodger_request_duration_seconds_bucket{le="+Inf",verb="other"} 3"#,
            r#"lodger_request_duration_seconds_sum{verb="other"} 3600.000201"#,
        ] {
            assert!(text.lines().any(|own| own == line), "no {line} in {text}");
        }
    }
}
