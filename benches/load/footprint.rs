//! A server's memory and disk, and whether they come back.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::Result;
use lodger_harness::{Lodger, usage};

use crate::bench::Bench;
use crate::report::{MEBIBYTE, Row, Target, Unit, figure};

/// What may stay, in MiB, for memory and disk to count as having come back.
const MEMORY_KEPT: f64 = 32.0;
const DISK_KEPT: f64 = 4.0;
/// The allocator keeps freed memory for up to ten seconds.
const PURGE_TIME: Duration = Duration::from_secs(12);

/// Waits until new servers have given back what they needed only to start, so that no growth can hide in that.
pub fn await_purge(bench: &Bench) {
    std::thread::sleep(PURGE_TIME.min(bench.options.idle));
}

/// In MiB.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub memory: f64,
    pub disk: f64,
}

impl Footprint {
    pub fn of(server: &Lodger) -> Result<Self> {
        let files = std::fs::read_dir(server.data_dir())?.map(|file| Ok(file?.metadata()?.size()));
        let disk = files.sum::<Result<u64>>()? as f64 / MEBIBYTE;
        Ok(Self { memory: usage::memory(&[server.id()]) as f64 / MEBIBYTE, disk })
    }
}

/// Leaves the server to rest, and then reports what it has kept of its growth from `before` to `full`.
pub fn expect_back(
    bench: &Bench,
    workload: &'static str,
    after: String,
    server: Lodger,
    [before, full]: [Footprint; 2],
) {
    bench.postpone(workload, bench.options.rest, move |bench| {
        let now = Footprint::of(&server)?;
        for (what, sizes, bound) in [
            ("Memory", [before.memory, full.memory, now.memory], MEMORY_KEPT),
            ("Disk", [before.disk, full.disk, now.disk], DISK_KEPT),
        ] {
            let title = format!("{what} kept after {after} ({} MiB)", sizes.map(figure).join(", then "));
            bench.report(Row::new(title, Unit::Cost(" MiB"), vec![sizes[2] - sizes[0]]).target(Target::Under(bound)));
        }
        Ok(())
    });
}
