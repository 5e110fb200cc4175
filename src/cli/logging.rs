//! The log of `lodger serve`, as text or as JSON. A message about a request names it and its client.

use std::fmt::{self, Debug};
use std::io::{IsTerminal, Write};

use anyhow::anyhow;
use jiff::Timestamp;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::telemetry::RequestContext;

/// The filter of a server that runs beside a test: what goes wrong, and each injected fault.
pub const FOR_TESTS: &str = "error,lodger=warn,lodger::gateway::faults=debug";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// `LODGER_LOG` overrides the filter.
pub fn start(format: LogFormat, filter: &str) -> anyhow::Result<()> {
    let filter = std::env::var("LODGER_LOG").unwrap_or_else(|_| filter.to_owned());
    let filter =
        EnvFilter::try_new(&filter).map_err(|error| anyhow!("LODGER_LOG={filter:?}: {error}; try `lodger=debug`"))?;
    let colours = format == LogFormat::Text && std::io::stderr().is_terminal();
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    let log = log.with_ansi(colours).log_internal_errors(false);
    match format {
        LogFormat::Text => log.fmt_fields(TextFields).finish().with(filter_fn(is_safe_to_log)).init(),
        LogFormat::Json => {
            log.event_format(JsonLines).finish().with(filter_fn(is_safe_to_log)).init();
            std::panic::set_hook(Box::new(|panic| log_json(Level::ERROR, &panic.to_string())));
        }
    }
    Ok(())
}

/// Writes a JSON log line, regardless of the log filter.
pub fn log_json(level: Level, message: &str) {
    let mut entry = Entry::new(level, "lodger");
    entry.0.insert("message".to_owned(), message.into());
    let _ = std::io::stderr().write_all(entry.into_line().as_bytes());
}

/// Libraries log the frames and bodies that pass through them, Secrets included, so no filter turns that on.
fn is_safe_to_log(message: &Metadata) -> bool {
    let library = message.target().split("::").next().unwrap_or_default();
    library == "lodger" || (*message.level() == Level::ERROR && library != "kube_client")
}

fn request_fields() -> Vec<(&'static str, String)> {
    let fields = |call: &RequestContext| {
        let trace = call.trace.as_ref().map(|context| ("trace_id", format!("{:032x}", context.trace)));
        [("request_id", call.id().to_owned()), ("client", call.client().to_string())].into_iter().chain(trace).collect()
    };
    RequestContext::with(fields).unwrap_or_default()
}

struct TextFields;

impl<'writer> FormatFields<'writer> for TextFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'writer>, fields: R) -> fmt::Result {
        DefaultFields::new().format_fields(writer.by_ref(), fields)?;
        request_fields().iter().try_for_each(|(name, text)| write!(writer, " {name}={text:?}"))
    }
}

struct JsonLines;

impl<S, N> FormatEvent<S, N> for JsonLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut entry = Entry::new(*event.metadata().level(), event.metadata().target());
        event.record(&mut entry);
        writer.write_str(&entry.into_line())
    }
}

struct Entry(Map<String, Value>);

impl Entry {
    fn new(level: Level, target: &str) -> Self {
        let own = [
            ("time", format!("{:.6}", Timestamp::now())),
            ("level", level.as_str().to_lowercase()),
            ("target", target.to_owned()),
        ];
        Self(own.into_iter().chain(request_fields()).map(|(name, text)| (name.to_owned(), text.into())).collect())
    }

    fn put(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn into_line(self) -> String {
        format!("{}\n", Value::Object(self.0))
    }
}

impl Visit for Entry {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.put(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.put(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.put(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.put(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.put(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.put(field, value);
    }
}
