//! Queues audit events without ever blocking a request, and writes them on a thread of its own.
//!
//! When the output is too slow or fails, events are dropped, starting with the tenants that have the most queued. The
//! server's log reports the loss, and so does an event in the stream once that can be written.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use compact_str::CompactString;
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use uuid::Uuid;

use super::event::{AuditEvent, AuditLevel, Stage, TENANT};
use super::redact;

const DROPPED: &str = "lodger.dev/dropped-events";
const BUFFER_BYTES: usize = 32 << 20;
/// The second half of the buffer is only for the tenants that have less than this in it.
const MODEST_BYTES: usize = 512 << 10;
const WRITE_BYTES: usize = 64 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const FLUSH_TIME: Duration = Duration::from_secs(5);

/// Empty for a request that no tenant was found for.
type Tenant = CompactString;

pub struct Sink(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    arrived: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<(Tenant, String)>,
    bytes: usize,
    bytes_of: BTreeMap<Tenant, usize>,
    dropped: BTreeMap<Tenant, u64>,
    last_warning: Option<Instant>,
    is_writing: bool,
    is_closed: bool,
}

impl Sink {
    pub fn start(output: impl Write + Send + 'static) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let writer = shared.clone();
        std::thread::Builder::new().name("lodger-audit".into()).spawn(move || writer.run(output))?;
        Ok(Self(shared))
    }

    pub fn send(&self, event: &AuditEvent) {
        let (tenant, line) = (event.annotations.get(TENANT).map(Tenant::from).unwrap_or_default(), event.to_line());
        let mut state = self.0.state.lock();
        let is_modest = state.bytes_of.get(&tenant).is_none_or(|own| *own < MODEST_BYTES);
        if state.bytes + line.len() > if is_modest { BUFFER_BYTES } else { BUFFER_BYTES / 2 } {
            *state.dropped.entry(tenant.clone()).or_default() += 1;
            if state.may_warn() {
                drop(state);
                tracing::warn!(%tenant, "dropping audit events, as they cannot be written fast enough");
            }
            return;
        }
        state.bytes += line.len();
        *state.bytes_of.entry(tenant.clone()).or_default() += line.len();
        state.lines.push_back((tenant, line));
        self.0.arrived.notify_one();
    }

    pub fn flush(&self) {
        let mut state = self.0.state.lock();
        let is_busy = |state: &mut State| state.is_writing || state.has_work();
        if self.0.written.wait_while_for(&mut state, is_busy, FLUSH_TIME).timed_out() {
            let lost = state.lines.len() as u64 + state.dropped.values().sum::<u64>();
            tracing::warn!("the audit log is not taking events, so {lost} or more are lost");
        }
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.arrived.notify_one();
    }
}

impl State {
    fn has_work(&self) -> bool {
        !(self.lines.is_empty() && self.dropped.is_empty())
    }

    fn may_warn(&mut self) -> bool {
        let may_warn = self.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL);
        self.last_warning = if may_warn { Some(Instant::now()) } else { self.last_warning };
        may_warn
    }

    /// Takes the next lines to write. They begin with events that report any dropped lines.
    fn take(&mut self) -> String {
        let mut text: String = std::mem::take(&mut self.dropped).into_iter().map(loss).collect();
        while text.len() < WRITE_BYTES
            && let Some((tenant, line)) = self.lines.pop_front()
        {
            self.bytes -= line.len();
            let left = self.bytes_of.remove(&tenant).unwrap_or_default() - line.len();
            self.bytes_of.extend((left > 0).then_some((tenant, left)));
            text += &line;
        }
        text
    }
}

impl Shared {
    fn run(&self, mut output: impl Write) {
        loop {
            let mut state = self.state.lock();
            state.is_writing = false;
            self.written.notify_all();
            self.arrived.wait_while(&mut state, |state| !(state.has_work() || state.is_closed));
            if !state.has_work() {
                return;
            }
            state.is_writing = true;
            let text = state.take();
            drop(state);
            let text = redact::line(&text);
            while let Err(error) = output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
                let mut state = self.state.lock();
                let (is_closed, may_warn) = (state.is_closed, state.may_warn());
                drop(state);
                if may_warn {
                    tracing::warn!("cannot write audit events, and will try again: {error}");
                }
                if is_closed {
                    return;
                }
                std::thread::sleep(RETRY_PAUSE);
            }
        }
    }
}

fn loss((tenant, count): (Tenant, u64)) -> String {
    let now = Timestamp::now();
    let tenant = (!tenant.is_empty()).then(|| (TENANT, tenant.into()));
    let event = AuditEvent {
        level: AuditLevel::Metadata,
        id: Uuid::new_v4().to_string(),
        stage: Stage::ResponseComplete,
        request_received_timestamp: now,
        stage_timestamp: now,
        annotations: tenant.into_iter().chain([(DROPPED, count.to_string())]).collect(),
        ..AuditEvent::default()
    };
    event.to_line()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use serde_json::Value;

    use super::*;

    fn event(tenant: &str, bytes: usize) -> AuditEvent {
        AuditEvent {
            user_agent: "a".repeat(bytes),
            annotations: [(TENANT, tenant.to_owned())].into(),
            ..AuditEvent::default()
        }
    }

    #[test]
    fn a_blocked_output_stalls_nobody_and_the_loud_tenant_s_loss_is_counted() {
        let (reader, writer) = io::pipe().unwrap();
        let sink = Sink::start(writer).unwrap();
        (0..200).for_each(|_| sink.send(&event("loud", 100_000)));
        (0..50).for_each(|_| sink.send(&event("quiet", 100)));
        drop(sink);
        let (mut kept, mut lost) = (BTreeMap::<String, u64>::new(), BTreeMap::<String, u64>::new());
        for line in BufReader::new(reader).lines() {
            let notes = &serde_json::from_str::<Value>(&line.unwrap()).unwrap()["annotations"];
            let tenant = notes[TENANT].as_str().unwrap().to_owned();
            match notes[DROPPED].as_str() {
                Some(count) => *lost.entry(tenant).or_default() += count.parse::<u64>().unwrap(),
                None => *kept.entry(tenant).or_default() += 1,
            }
        }
        assert_eq!((kept["quiet"], kept["loud"] + lost["loud"], lost.len()), (50, 200, 1));
    }

    #[test]
    fn a_failed_write_is_tried_again() {
        struct FullOnce(bool, io::PipeWriter);
        impl Write for FullOnce {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                if std::mem::take(&mut self.0) { Err(io::ErrorKind::StorageFull.into()) } else { self.1.write(bytes) }
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let (reader, writer) = io::pipe().unwrap();
        let sink = Sink::start(FullOnce(true, writer)).unwrap();
        sink.send(&event("acme", 1));
        assert_eq!(BufReader::new(reader).lines().next().unwrap().unwrap() + "\n", event("acme", 1).to_line());
    }
}
