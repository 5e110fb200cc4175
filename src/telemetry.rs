//! Metrics, traces, and the request context for log messages.
//!
//! Work adds to the [`Meters`] that all tenants share. What belongs to one tenant is read from that tenant when a
//! [`Report`] is made, so nothing is kept here for it.

mod log;
mod meters;
mod otlp;
mod report;
mod request;
mod settings;
mod trace;

pub use self::log::MeteredLog;
pub use self::meters::{HostCalls, Meters, QueueMeter};
pub use self::report::{OPEN_METRICS, Report};
pub use self::request::{RequestContext, carried, outgoing_span};
pub use self::settings::{Metrics, Traces};
pub use self::trace::{Span, TRACEPARENT, Tracer};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
