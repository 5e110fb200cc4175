//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};

use crate::WORKLOADS;
use crate::abuse::Abuse;

#[derive(Parser)]
pub struct Options {
    /// The workloads to run; all but `soak` by default
    #[arg(value_parser = workload())]
    pub workloads: Vec<String>,
    /// Workloads to leave out
    #[arg(long, value_name = "WORKLOAD,...", value_delimiter = ',', value_parser = workload())]
    pub skip: Vec<String>,
    /// How often each side is measured
    #[arg(long, default_value_t = 5, value_parser = at_least(1))]
    pub rounds: usize,
    /// How long each measurement of a rate lasts
    #[arg(long, default_value = "2s", value_parser = parse_duration)]
    pub duration: Duration,
    /// Also draw the comparisons with the peer, as SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// The server to measure, in place of this build
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_lodger"), hide_default_value = true)]
    pub binary: String,
    /// A folder with the YAML files of the CRDs that a realistic tenant has, in place of made-up ones
    #[arg(long, value_name = "DIR")]
    pub crds: Option<PathBuf>,
    /// What the hostile tenants do in `hostile` and `soak`
    #[arg(long, value_name = "ABUSE,...", value_delimiter = ',')]
    pub abuses: Vec<Abuse>,

    /// Tenants in `tenants`
    #[arg(long, default_value_t = 10_000, value_parser = at_least(2), help_heading = "Sizes")]
    pub tenants: usize,
    /// Objects in `objects`; `flood` begins with a fifth as many
    #[arg(long, default_value_t = 100_000, value_parser = at_least(1000), help_heading = "Sizes")]
    pub objects: usize,
    /// Updates in `churn`
    #[arg(long, default_value_t = 1_000_000, value_parser = at_least(1), help_heading = "Sizes")]
    pub updates: usize,
    /// Watchers in `watch`
    #[arg(long, default_value_t = 1000, value_parser = at_least(1), help_heading = "Sizes")]
    pub watchers: usize,
    /// Pods in `pods` and `replicas`; `binding` and the neighbour of `refused` and `crashing` have five times as many
    #[arg(long, default_value_t = 1000, value_parser = at_least(10), help_heading = "Sizes")]
    pub pods: usize,
    /// Nodes in `nodes`; `binding` has a fifth as many
    #[arg(long, default_value_t = 5000, value_parser = at_least(1), help_heading = "Sizes")]
    pub nodes: usize,
    /// Definitions in `discovery`
    #[arg(long, default_value_t = 300, value_parser = at_least(10), help_heading = "Sizes")]
    pub definitions: usize,
    /// Tenants of each sort in `clones`
    #[arg(long, default_value_t = 1000, value_parser = at_least(1), help_heading = "Sizes")]
    pub clones: usize,
    /// Tenants in `turns`
    #[arg(long, default_value_t = 5000, value_parser = at_least(1), help_heading = "Sizes")]
    pub turns: usize,
    /// Tenants in `empty`
    #[arg(long, default_value_t = 100_000, value_parser = at_least(1), help_heading = "Sizes")]
    pub empty: usize,
    /// The server's memory in `turns`, `hostile` and `soak`
    #[arg(long, value_name = "MiB", default_value_t = 1024, value_parser = at_least(192), help_heading = "Sizes")]
    pub budget: usize,
    /// Scales the number of objects, requests and tenants in each abuse
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = at_least(1), help_heading = "Sizes")]
    pub hostility: usize,
    /// How long an abuse lasts: at least in `hostile`, and roughly in `soak`
    #[arg(long, default_value = "10s", value_parser = parse_duration, help_heading = "Sizes")]
    pub abuse_time: Duration,
    /// How long tenants are left alone so that they are unloaded. The server does that after about 20 s.
    #[arg(long, default_value = "30s", value_parser = parse_duration, help_heading = "Sizes")]
    pub settle: Duration,
    /// The least time over which idle tenants' CPU is measured. The server tidies up once a minute.
    #[arg(long, default_value = "61s", value_parser = parse_duration, help_heading = "Sizes")]
    pub idle: Duration,
    /// How long memory and disk get to come back. The watch history keeps what was replaced for up to six minutes.
    #[arg(long, default_value = "390s", value_parser = parse_duration, help_heading = "Sizes")]
    pub rest: Duration,

    /// Decides what each tenant does, and when the server is killed
    #[arg(long, default_value_t = 1, help_heading = "Soak")]
    pub seed: u64,
    /// How long it runs before its last checks
    #[arg(long, default_value = "30m", value_parser = parse_duration, help_heading = "Soak")]
    pub soak_time: Duration,
    /// Hostile tenants
    #[arg(long, default_value_t = 4, value_parser = at_least(1), help_heading = "Soak")]
    pub abusers: usize,
    /// The pause before each request of a hostile sender. A tenant has up to 64 senders.
    #[arg(long, default_value = "50ms", value_parser = parse_duration, help_heading = "Soak")]
    pub pace: Duration,
    /// The mean time between kills
    #[arg(long, default_value = "2m", value_parser = parse_duration, help_heading = "Soak")]
    pub kill_every: Duration,
    /// How long a start may take until the management API answers. On etcd it gets 10 s more.
    #[arg(long, default_value = "5s", value_parser = parse_duration, help_heading = "Soak")]
    pub start_limit: Duration,
    /// Store in etcd, in place of the embedded log
    #[arg(long, help_heading = "Soak")]
    pub on_etcd: bool,

    /// What `cargo bench` passes to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn workload() -> PossibleValuesParser {
    PossibleValuesParser::new(WORKLOADS.iter().map(|(name, _)| name))
}

fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    (least..).into()
}

fn parse_duration(text: &str) -> Result<Duration> {
    let duration = Duration::try_from(text.parse::<jiff::SignedDuration>()?)?;
    ensure!(!duration.is_zero(), "a measurement takes some time");
    Ok(duration)
}
