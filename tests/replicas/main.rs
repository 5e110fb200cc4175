//! Several servers on one real etcd.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a test fails")]

mod faults;
mod history;
mod log;
mod rolling;
mod space;
mod together;

use std::collections::BTreeMap;

use lodger_harness::{Etcd, Lodger, eventually};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_lodger");
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const TENANTS: &str = "/apis/lodger.dev/v1alpha1/tenants";

/// Started at once, as a Deployment starts them.
fn start(etcd: &Etcd, replicas: usize, flags: &[&str]) -> Vec<Lodger> {
    let flags = [&etcd.flags(), flags].concat();
    std::thread::scope(|scope| {
        let starting: Vec<_> = (0..replicas).map(|_| scope.spawn(|| Lodger::start(BINARY, &flags))).collect();
        starting.into_iter().map(|replica| replica.join().unwrap()).collect()
    })
}

/// How many tenants each replica owns, once so many `tenants` and the management API are loaded.
fn shares(etcd: &Etcd, tenants: usize) -> Vec<usize> {
    let owners = eventually("each tenant has an owner", || {
        Some(etcd.entries("/lodger/owners/")).filter(|owners| owners.len() == tenants + 1)
    });
    let mut shares = BTreeMap::<_, usize>::new();
    owners.into_iter().for_each(|(.., lease)| *shares.entry(lease).or_default() += 1);
    shares.into_values().collect()
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}
