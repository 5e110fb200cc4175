//! A tenant with many objects: their memory, and what requests cost there and in a tenant with a tenth as many.

use anyhow::{Result, ensure};
use lodger_harness::{Kubeconfig, Request, usage};

use crate::bench::{Bench, await_rest, start_peer};
use crate::config_maps::{self, PAYLOAD};
use crate::driver::Load;
use crate::footprint::await_purge;
use crate::report::{FLAT, PEER, Row, Target, Unit, count};

const FEW: usize = 100;

/// A server's accounts for a namespace with many objects and for one with few.
struct Filled {
    many: Kubeconfig,
    few: Kubeconfig,
    /// How much its memory grew for them, as a multiple of their JSON.
    memory: f64,
}

fn fill(bench: &Bench, administrator: &Kubeconfig, processes: &[u32], objects: usize) -> Result<Filled> {
    let [many, few] = ["many", "few"].map(|namespace| config_maps::account(administrator, namespace));
    config_maps::store(&few, "few", FEW)?;
    await_purge(bench);
    let before = usage::memory(processes);
    config_maps::store(&many, "many", objects)?;
    // Whatever reads leave in caches counts too.
    let list = many.client().get(&config_maps::path("many"));
    ensure!(list.code == 200 && list.body.len() > objects * PAYLOAD, "{list:?}");
    await_rest(processes);
    Ok(Filled { many, few, memory: usage::memory(processes).saturating_sub(before) as f64 / list.body.len() as f64 })
}

pub fn run(bench: &Bench) -> Result<()> {
    let sizes = [bench.options.objects, bench.options.objects / 10];
    // It would take minutes to fill the peer.
    let peer = start_peer().and_then(|peer| fill(bench, peer.admin(), &peer.process_ids(), sizes[1]))?;
    let servers = sizes.map(|_| bench.lodger(&[]));
    let fill = |side: usize| fill(bench, &servers[side].tenant("large"), &[servers[side].id()], sizes[side]);
    let (filled, [large, small]) = ([fill(0)?, fill(1)?], sizes.map(count));
    let row = Row::new(format!("Memory for {large} objects"), Unit::Cost(" times their JSON"), vec![filled[0].memory]);
    bench.report(row.against(format!("{PEER}, with {small}"), vec![peer.memory]).target(Target::Under(2.0)));

    let compare = |title: &str, user: fn(&Filled) -> &Kubeconfig, loads: [&Load; 2]| {
        let [more, fewer] = bench
            .alternate(|turn| loads[turn.side].cost(&servers[turn.side], user(&filled[turn.side]), turn.duration))?;
        let row = Row::new(format!("{title} {large} objects"), Unit::PROCESSOR, more);
        bench.report(row.against(&small, fewer).target(FLAT));
        anyhow::Ok(())
    };
    // The step is a prime, so that they are all read, and out of order.
    let gets =
        sizes.map(|size| Load::new(PAYLOAD, move |_, at| Request::get(&config_maps::stored("many", at * 7919 % size))));
    compare("GET among", |filled| &filled.many, gets.each_ref())?;
    compare("Update among", |filled| &filled.many, [&config_maps::updates("many")?; 2])?;
    let lists = |target: String| Load::new(FEW * PAYLOAD, move |_, _| Request::get(&target));
    let page = lists(format!("{}?limit={FEW}", config_maps::path("many")));
    compare(&format!("List a page of {FEW} out of"), |filled| &filled.many, [&page; 2])?;
    compare(&format!("List a namespace of {FEW} beside"), |filled| &filled.few, [&lists(config_maps::path("few")); 2])
}
