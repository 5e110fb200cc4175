//! Gives the same work to Lodger and to kube-apiserver with etcd, by turns, and prints how they compare.

mod driver;
mod failover;
mod flood;
mod latency;
mod report;
mod rollouts;
mod workloads;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use lodger_harness::{Cluster, Level, Lodger};
use serde_json::json;

use crate::report::Row;
use crate::workloads::{Servers, WORKLOADS};

/// The driver shares the processors with the servers, so what it spends is taken from their figures.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAILOVER: &str = "failover";
const FLOOD: &str = "flood";

#[derive(Parser)]
struct Options {
    /// The workloads to run; all of them by default
    #[arg(value_parser = WORKLOADS.iter().map(|workload| workload.name).chain([FLOOD, FAILOVER]).collect::<Vec<_>>())]
    workloads: Vec<String>,
    /// How often each side is measured, after one round of warming up
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long each measurement of a rate lasts
    #[arg(long, default_value = "3s", value_parser = parse_duration)]
    duration: Duration,
    /// How many objects the flooding tenant of `flood` begins with
    #[arg(long, default_value_t = 20_000)]
    objects: usize,
    /// What `cargo bench` passes to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn parse_duration(text: &str) -> Result<Duration> {
    let duration = Duration::try_from(text.parse::<jiff::SignedDuration>()?)?;
    ensure!(!duration.is_zero(), "a measurement takes some time");
    Ok(duration)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let chosen = |name| options.workloads.is_empty() || options.workloads.iter().any(|chosen| chosen == name);
    if cfg!(debug_assertions) {
        println!("This is a debug build: the figures show only that the benchmark works.\n");
    }
    if WORKLOADS.iter().any(|workload| chosen(workload.name)) {
        report::print_heading(options.rounds);
    }
    for workload in WORKLOADS.iter().filter(|workload| chosen(workload.name)) {
        // New servers, so that no workload pays for what an earlier one stored.
        let cluster = Cluster::start(Level::Api).context("kube-apiserver cannot run here")?;
        let lodger = Lodger::start(env!("CARGO_BIN_EXE_lodger"), &[]);
        // The peer runs no controllers either.
        let tenant = lodger.tenant_with("bench", json!({"controllers": "External"}));
        let servers =
            Servers { lodger: &lodger, administrators: [&tenant, cluster.admin()], duration: options.duration };
        let void = || format!("the run is void: {} failed", workload.name);
        let mut sides = (workload.prepare)(&servers).with_context(void)?;
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..=usize::from(options.rounds) {
            for side in [round % 2, 1 - round % 2] {
                let sample = sides[side]().with_context(void)?;
                samples[side].extend((round > 0).then_some(sample));
            }
        }
        println!("{}", Row { title: workload.title, unit: workload.unit, samples });
    }
    if chosen(FLOOD) {
        flood::run(options.duration * options.rounds.into(), options.objects)
            .context("the run is void: flood failed")?;
    }
    if chosen(FAILOVER) {
        failover::run(options.rounds).context("the run is void: failover failed")?;
    }
    Ok(())
}
