//! A great many updates of a few objects.

use anyhow::Result;

use crate::bench::Bench;
use crate::config_maps;
use crate::footprint::{Footprint, await_purge, expect_back};
use crate::report::count;

/// One for each sender. More than usual are in flight, as only the end is measured.
const OBJECTS: usize = 256;

pub fn run(bench: &Bench) -> Result<()> {
    let (lodger, updates) = (bench.lodger(&[]), bench.options.updates);
    let user = config_maps::account(&lodger.tenant("busy"), "churn");
    config_maps::store(&user, "churn", OBJECTS)?;
    await_purge(bench);
    let before = Footprint::of(&lodger)?;
    config_maps::updates("churn")?.in_flight(OBJECTS).send(&user, updates)?;
    let full = Footprint::of(&lodger)?;
    expect_back(bench, "churn", format!("{} updates", count(updates)), lodger, [before, full]);
    Ok(())
}
