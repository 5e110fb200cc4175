//! The server as its users meet it, with no host: commands, credentials, watches, faults and real clients.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test fails")]

mod abuse;
mod audit;
mod certificates;
mod connect;
mod controller_manager;
mod credentials;
mod damage;
mod discovery;
mod durability;
mod encryption;
mod helm;
mod k9s;
mod kubectl;
mod limits;
mod raw;
mod serve;
mod tenants;
mod watches;

use std::sync::LazyLock;

use lodger_harness::{Lodger, Run};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_lodger");
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

/// For tests that need only tenants of their own.
static SHARED: LazyLock<Lodger> = LazyLock::new(start);

fn start() -> Lodger {
    Lodger::start(BINARY, &[])
}

fn in_project(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Demands a failure that is told in one line, with all of `parts` in it.
#[track_caller]
fn refused(command: Run, parts: &[&str]) -> String {
    let error = command.fails();
    assert!(error.starts_with("error: ") && error.lines().count() == 1, "not one line:\n{error}");
    assert_contains(&error, parts);
    error
}
