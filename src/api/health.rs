//! `/version` and the health checks, which are the same for all tenants and need no credential.

use serde_json::json;

use crate::protocol::reply::{self, Response};
use crate::protocol::request::RequestInfo;

const CHECKS: [&str; 3] = ["/healthz", "/livez", "/readyz"];

/// The Kubernetes release whose API this is.
pub const KUBERNETES_VERSION: &str = "v1.34.3";

/// Answers a health check or `/version`. The listener opens only once the store is loaded, so a server that answers is
/// live and ready.
pub fn serve(info: &RequestInfo) -> Option<Response> {
    let path = info.path.trim_end_matches('/');
    if path == "/version" {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let version = json!({
            "major": "1", "minor": "34", "emulationMajor": "1", "emulationMinor": "34",
            "minCompatibilityMajor": "1", "minCompatibilityMinor": "33",
            "gitVersion": format!("{KUBERNETES_VERSION}+lodger.{}", env!("CARGO_PKG_VERSION")),
            "gitCommit": "", "gitTreeState": "clean", "buildDate": "1970-01-01T00:00:00Z", "goVersion": "",
            "compiler": "rustc", "platform": format!("{}/{architecture}", std::env::consts::OS),
        });
        return Some(reply::ok(reply::JSON, version.to_string()));
    }
    let check = CHECKS.iter().find(|check| path.strip_suffix("/ping").unwrap_or(path) == **check)?;
    Some(match info.query.option("verbose") {
        Some(_) => reply::ok(reply::TEXT, format!("[+]ping ok\n{} check passed\n", &check[1..])),
        None => reply::ok(reply::TEXT, "ok"),
    })
}
