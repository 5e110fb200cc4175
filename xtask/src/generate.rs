//! Derives the tables in `crates/kubernetes/src/schema/generated` from a real kube-apiserver.

mod discovery;
mod go_types;
mod objects;
mod types;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use lodger_harness::{Client, Cluster, Level, tools};
use serde_json::Value;

pub fn run() -> Result<()> {
    let cluster = Cluster::start(Level::Api).context("kube-apiserver and etcd are needed: run tests/provision")?;
    let server = cluster.admin().client();
    let binary = fs::read(tools::path("kube-apiserver")).context("cannot read kube-apiserver")?;
    let group_versions = discovery::group_versions(&server);
    let schemas = types::published(&server, &group_versions);
    let tables = [
        ("types.tsv", "#", types::table(&schemas, &go_types::Binary::parse(&binary)?)?),
        ("kinds.rs", "//", types::rust_kinds(&schemas)),
        ("resources.tsv", "#", discovery::table(&server, &group_versions)),
        ("objects.txt", "#", objects::table(&server)?),
    ];
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/kubernetes/src/schema/generated");
    for (name, comment, table) in tables {
        let content = format!("{comment} Written by `cargo xtask generate`; do not edit.\n{table}");
        fs::write(folder.join(name), content).with_context(|| format!("cannot write {name}"))?;
        println!("{name}: {} lines", table.lines().count());
    }
    Ok(())
}

fn openapi(server: &Client, group_version: &str) -> Value {
    server.get(&format!("/openapi/v3{}", api_path(group_version))).ok()
}

/// The URL path under which a group version, such as `v1` or `apps/v1`, is served.
fn api_path(group_version: &str) -> String {
    format!("/{}/{group_version}", if group_version.contains('/') { "apis" } else { "api" })
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn comma_separated(list: &Value) -> String {
    items(list).iter().map(text).collect::<Vec<_>>().join(",")
}
