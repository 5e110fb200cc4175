//! How long tenants go unserved when their owner is killed: three replicas and three members of etcd, all with their
//! default settings.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lodger_harness::{Client, Etcd, Lodger, eventually};
use serde_json::json;

use crate::report::spread;

const TENANTS: usize = 30;
const OBJECTS: usize = 20;
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// The lease under which each tenant is owned, once all three replicas have their share. The default tenant and the
/// management API are among them.
fn owners(etcd: &Etcd) -> BTreeMap<String, String> {
    let mut last = BTreeMap::new();
    eventually("the tenants have come to rest", || {
        std::thread::sleep(Duration::from_secs(1));
        let now = etcd.entries("/lodger/owners/").into_iter().map(|(tenant, _, lease)| (tenant, lease)).collect();
        let is_still = std::mem::replace(&mut last, now) == last;
        is_still && last.len() == TENANTS + 2 && BTreeSet::from_iter(last.values()).len() == 3
    });
    last
}

fn write(tenant: &Client) -> bool {
    let map = json!({"metadata": {"generateName": "c"}, "data": {"text": "x".repeat(1024)}});
    tenant.post(CONFIG_MAPS, &map).is_success()
}

pub fn run(rounds: u16) -> Result<()> {
    let etcd = Etcd::start(3, &[]).context("etcd cannot run here")?;
    let mut replicas = [(); 3].map(|()| Lodger::start(env!("CARGO_BIN_EXE_lodger"), &etcd.flags()));
    let tenants: Vec<_> = (0..TENANTS).map(|n| replicas[0].tenant(&format!("t{n}"))).collect();
    for client in tenants.iter().map(|tenant| tenant.client()) {
        ensure!((0..OBJECTS).all(|_| write(&client)), "a write failed before any kill");
    }
    let (mut times, mut moved) = (Vec::new(), Vec::new());
    for round in 0..usize::from(rounds) {
        let (before, victim) = (owners(&etcd), round % 3);
        let survivor = |at: usize| replicas[(victim + 1 + at % 2) % 3].address();
        let clients: Vec<_> = tenants.iter().enumerate().map(|(at, tenant)| tenant.at(survivor(at)).client()).collect();
        let killed = Instant::now();
        replicas[victim].kill();
        std::thread::scope(|scope| {
            for client in &clients {
                scope.spawn(|| eventually("the tenant takes a write", || write(client)));
            }
        });
        times.push(killed.elapsed().as_secs_f64());
        let after = etcd.entries("/lodger/owners/");
        moved.push(after.iter().filter(|(tenant, _, lease)| before.get(tenant) != Some(lease)).count() as f64);
        replicas[victim].restart();
    }
    println!(
        "\nFrom `kill -9` of a replica until each of {TENANTS} tenants has taken a write: {}.",
        spread(&times, " s")
    );
    println!("Tenants that moved: {}. Median (least to most) of {rounds} rounds.", spread(&moved, ""));
    Ok(())
}
