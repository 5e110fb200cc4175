//! A start with a great many tenants that nobody uses.

use anyhow::Result;
use lodger_harness::Request;
use serde_json::json;

use crate::bench::Bench;
use crate::budgeted::time_restart;
use crate::driver::{Load, block_on, for_each};
use crate::footprint::Footprint;
use crate::management::{self, Management};
use crate::report::{Row, Target, Unit, count};

/// How many of the tenants are asked at the end.
const SAMPLE: usize = 100;

pub fn run(bench: &Bench) -> Result<()> {
    let (mut lodger, tenants) = (bench.lodger(&[]), bench.options.empty);
    // `maxTenantsPerAccount` does not apply to the administrator.
    let admin = lodger.admin();
    Load::new(0, |_, number| management::creation(&format!("t{number}"), &json!({}))).send(&admin, tenants)?;
    block_on(Management::new(&admin).enter(&format!("t{}", tenants - 1)))?;
    std::thread::sleep(bench.options.settle);

    let [times] = bench.alternate_from(1, |_| Ok(time_restart(&mut lodger).as_secs_f64()))?;
    std::thread::sleep(bench.options.settle);
    let (memory, management) = (Footprint::of(&lodger)?.memory, Management::new(&admin));
    block_on(for_each(SAMPLE, 1, async |at| {
        let tenant = management.enter(&format!("t{}", at * tenants / SAMPLE)).await?;
        tenant.drain(Request::get("/api/v1/namespaces/default")).await
    }))?;
    let title = format!("From a start with {} empty tenants until the management API answers", count(tenants));
    bench.report(Row::new(title, Unit::SECONDS, times).target(Target::Under(3.0)));
    bench.report(Row::new("Memory with them", Unit::Cost(" MiB"), vec![memory]).target(Target::Under(400.0)));
    Ok(())
}
