//! Tenants that together hold far more than the memory budget, used one after another.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lodger_harness::{Credential, Kubeconfig, Request};
use serde_json::json;

use crate::bench::Bench;
use crate::budgeted::Budgeted;
use crate::config_maps::{self, JSON, MERGE_PATCH, noise};
use crate::driver::{block_on, for_each};
use crate::link::Link;
use crate::management::Management;
use crate::report::{self, Row, Target, Unit, count};

/// A tenant's ConfigMaps, whose data comes to 1 MiB. The large ones come first.
const OBJECTS: usize = 19;
const LARGE: usize = 3;
const AT_ONCE: usize = 16;

/// No two objects have the same.
fn payload(tenant: usize, object: usize) -> String {
    noise((tenant * OBJECTS + object) as u64, if object < LARGE { 320 << 10 } else { 4 << 10 })
}

pub fn run(bench: &Bench) -> Result<()> {
    let (mut server, tenants) = (Budgeted::start(bench, &[]), bench.options.turns);
    let admin = server.lodger.admin();
    let times = block_on(async {
        let bearers = fill(&admin, tenants).await?;
        tokio::time::sleep(bench.options.settle).await;
        let door = Link::new(&admin.with(Credential::Anonymous));
        door.drain(Request::get("/readyz")).await?;
        for_each(tenants, 1, async |tenant| take_turn(&door, tenant, &bearers[tenant]).await).await
    });
    let title = format!("First request to an unloaded tenant at p99, among {} of 1 MiB", count(tenants));
    let row = Row::new(title, Unit::MILLISECONDS, vec![report::p99(server.explain(times)?)]);
    bench.report(row.target(Target::Under(50.0)));
    bench.report(server.peak_row(format!("Peak memory with them, under {}", server.cap()))?);
    Ok(())
}

/// Gives each tenant's `Authorization`.
async fn fill(admin: &Kubeconfig, tenants: usize) -> Result<Vec<String>> {
    let (management, door) = (Management::new(admin), Link::new(&admin.with(Credential::Anonymous)));
    for_each(tenants, AT_ONCE, async |tenant| {
        let name = format!("t{tenant}");
        management.create(&name, &json!({})).await?;
        let bearer = management.bearer(&name, json!({"token": true})).await?;
        for object in 0..OBJECTS {
            let payload = payload(tenant, object);
            let body = format!(r#"{{"metadata": {{"name": "c{object}"}}, "data": {{"payload": "{payload}"}}}}"#);
            let request = Request::new("POST", &config_maps::path("default")).body(JSON, body);
            door.drain(request.header("authorization", &bearer)).await?;
        }
        Ok(bearer)
    })
    .await
}

/// Reads a small object and a large one, and writes. Gives the time of the first request.
async fn take_turn(door: &Link, tenant: usize, bearer: &str) -> Result<Duration> {
    let path = |object: usize| format!("{}/c{object}", config_maps::path("default"));
    let read = async |object: usize| {
        let start = Instant::now();
        let stored = door.call(Request::get(&path(object)).header("authorization", bearer)).await?;
        let time = start.elapsed();
        ensure!(stored["data"]["payload"] == payload(tenant, object), "c{object} of t{tenant} has changed");
        Ok(time)
    };
    let first = read(LARGE).await?;
    read(tenant % LARGE).await?;
    let write = Request::new("PATCH", &path(LARGE)).body(MERGE_PATCH, r#"{"data": {"turn": "taken"}}"#);
    door.drain(write.header("authorization", bearer)).await?;
    Ok(first)
}
