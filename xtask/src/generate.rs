//! Derives the tables in `src/schema/generated` from a real kube-apiserver.

mod discovery;
mod go_types;
mod objects;
mod types;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const HEADER: &str = "# Written by `cargo xtask generate`; do not edit.\n";

pub fn run(binary: &Path) -> Result<()> {
    let server = Server;
    let binary = fs::read(binary).with_context(|| format!("cannot read {}", binary.display()))?;
    let group_versions = discovery::group_versions(&server)?;
    let tables = [
        ("types.tsv", types::table(&server, &group_versions, &go_types::Binary::parse(&binary)?)?),
        ("resources.tsv", discovery::table(&server, &group_versions)?),
        ("objects.txt", objects::table(&server)?),
    ];
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../src/schema/generated");
    for (name, table) in tables {
        fs::write(folder.join(name), [HEADER, &table].concat()).with_context(|| format!("cannot write {name}"))?;
        println!("{name}: {} lines", table.lines().count());
    }
    Ok(())
}

/// The kube-apiserver that is asked.
struct Server;

impl Server {
    fn get(&self, path: &str) -> Result<Value> {
        let output = Command::new("kubectl").args(["get", "--raw", path]).output().context("cannot run kubectl")?;
        ensure!(output.status.success(), "GET {path}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).with_context(|| format!("GET {path} gave no JSON"))
    }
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
