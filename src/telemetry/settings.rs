//! The `metrics:` and `traces:` sections of the config file.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::Deserialize;

/// The `metrics:` section of the config file.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metrics {
    /// Where `/metrics` is also served, in plain HTTP and with no credential.
    pub listen: Option<SocketAddr>,
    /// How many tenants have series of their own: those that have made the most requests.
    pub max_tenants: usize,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { listen: None, max_tenants: 1000 }
    }
}

/// The `traces:` section of the config file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Traces {
    /// A collector that takes OTLP over HTTP, such as `http://127.0.0.1:4318`. With none, nothing is traced.
    pub endpoint: Option<String>,
    /// The share of the requests without a `traceparent` that are traced; by default 0.01.
    pub sample_ratio: Option<f64>,
    /// The CA of the collector's certificate, in PEM. By default, this machine's.
    pub ca_file: Option<PathBuf>,
}
