//! What many tenants with the same operators' CRDs cost.

use anyhow::{Result, ensure};
use lodger_harness::{Lodger, Request};
use serde_json::json;

use crate::bench::Bench;
use crate::driver::{block_on, for_each};
use crate::footprint::{Footprint, await_purge};
use crate::management::{Management, TENANTS};
use crate::operators::{self, Operators};
use crate::report::{Row, Target, Unit, count};

const AT_ONCE: usize = 4;
/// In MiB.
const BOUND: Target = Target::Under(200.0);

pub fn run(bench: &Bench) -> Result<()> {
    let (operators, tenants) = (Operators::load(bench)?, bench.options.clones);
    let bytes: usize = operators.definitions.iter().map(|definition| definition.to_string().len()).sum();
    let crds = format!("{} CRDs ({} KiB)", operators.definitions.len(), count(bytes >> 10));
    for (title, spec) in [
        (format!("{} clones of a tenant with {crds}", count(tenants)), json!({"cloneOf": "template"})),
        (format!("{} tenants with them as manifests", count(tenants)), json!({"manifests": operators.manifests})),
    ] {
        let lodger = with_template(bench, &operators)?;
        block_on(async {
            let management = Management::new(&lodger.admin());
            for_each(tenants, AT_ONCE, async |number| {
                operators.await_served(&management.create_and_enter(&format!("t{number}"), &spec).await?).await
            })
            .await
        })?;
        std::thread::sleep(bench.options.settle);
        let Footprint { memory, disk } = Footprint::of(&lodger)?;
        bench.report(Row::new(format!("Memory for {title}"), Unit::Cost(" MiB"), vec![memory]).target(BOUND));
        bench.report(Row::new("Disk for them", Unit::Cost(" MiB"), vec![disk]).target(BOUND));
        let listed = block_on(Management::new(&lodger.admin()).link.drain(Request::get(TENANTS)))?;
        let each = listed as f64 / 1024.0 / tenants as f64;
        bench.report(Row::new("A list of their Tenants", Unit::Cost(" KiB each"), vec![each]));
    }
    while_loaded(bench, &operators)
}

fn with_template(bench: &Bench, operators: &Operators) -> Result<Lodger> {
    let lodger = bench.lodger(&[]);
    let management = Management::new(&lodger.admin());
    block_on(async { operators.install(&management.create_and_enter("template", &json!({})).await?).await })?;
    Ok(lodger)
}

/// Each clone has an open watch, and has validated an object of each kind.
fn while_loaded(bench: &Bench, operators: &Operators) -> Result<()> {
    let (lodger, tenants) = (with_template(bench, operators)?, bench.options.clones.div_ceil(5));
    let samples: Vec<_> = operators.definitions.iter().map(operators::sample).collect();
    await_purge(bench);
    let before = Footprint::of(&lodger)?;
    let after = block_on(async {
        let management = Management::new(&lodger.admin());
        let _watches = for_each(tenants, AT_ONCE, async |number| {
            let tenant = management.create_and_enter(&format!("t{number}"), &json!({"cloneOf": "template"})).await?;
            operators.await_served(&tenant).await?;
            for (path, object) in &samples {
                let response = tenant.send(Request::new("POST", &format!("{path}?dryRun=All")).json(object)).await?;
                ensure!([201, 422].contains(&response.code), "the object was not validated: {response:?}");
            }
            Ok((tenant.watch(&format!("{}?watch=1", samples[0].0)).await?, tenant))
        })
        .await?;
        tokio::time::sleep(bench.options.settle).await;
        Footprint::of(&lodger)
    })?;
    let title = format!("Memory of such a clone while a watch keeps it loaded, among {}", count(tenants));
    bench.report(Row::new(title, Unit::Cost(" KiB"), vec![(after.memory - before.memory) * 1024.0 / tenants as f64]));
    Ok(())
}
