//! A server with a memory budget, and a cgroup that enforces it where one can be made.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use lodger_harness::{Lodger, MemoryCgroup, Request, eventually, usage};

use crate::bench::Bench;
use crate::management;
use crate::report::{MEBIBYTE, Row, Target, Unit, count};

pub struct Budgeted {
    pub lodger: Lodger,
    /// In MiB.
    pub budget: usize,
    /// In bytes, over all restarts.
    peak: u64,
    cgroup: Result<MemoryCgroup>,
}

impl Budgeted {
    pub fn start(bench: &Bench, flags: &[&str]) -> Self {
        let (binary, budget) = (&bench.options.binary, bench.options.budget);
        let cgroup = MemoryCgroup::new((budget as u64) << 20, binary);
        let program = cgroup.as_ref().map_or_else(|_| binary.clone(), MemoryCgroup::launcher);
        let lodger = Lodger::start(&program, &[flags, &["--memory", &format!("{budget}Mi")]].concat());
        Self { lodger, budget, peak: 0, cgroup }
    }

    /// What keeps the server to its budget.
    pub fn cap(&self) -> String {
        let cgroup = match &self.cgroup {
            Ok(cgroup) => format!("a cgroup (v{}) of that size", cgroup.version()),
            Err(error) => format!("no cgroup ({error:#})"),
        };
        format!("a budget of {} MiB and {cgroup}", count(self.budget))
    }

    /// The most that it has had resident, in MiB. It is an error if the server has ended.
    pub fn peak(&mut self) -> Result<f64> {
        if let Some(status) = self.lodger.process().exit_status() {
            let log = self.lodger.log();
            let lines: Vec<_> = log.lines().collect();
            bail!("the server died ({status}). Its log ends:\n{}", lines[lines.len().saturating_sub(10)..].join("\n"));
        }
        self.peak = self.peak.max(self.lodger.peak_memory());
        Ok(self.peak as f64 / MEBIBYTE)
    }

    /// In MiB.
    pub fn resident(&self) -> f64 {
        usage::memory(&[self.lodger.id()]) as f64 / MEBIBYTE
    }

    pub fn peak_row(&mut self, title: String) -> Result<Row> {
        Ok(Row::new(title, Unit::Cost(" MiB"), vec![self.peak()?]).target(Target::Under(self.budget as f64)))
    }

    /// Puts the server's death, if it has died, in place of the errors that followed from it.
    pub fn explain<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            // A process closes its sockets a moment before it can be waited for.
            std::thread::sleep(Duration::from_secs(1));
        }
        self.peak().and(outcome)
    }

    pub fn restart(&mut self) -> Result<Duration> {
        self.peak()?;
        Ok(time_restart(&mut self.lodger))
    }
}

/// From the start that follows a `kill -9` until the management API answers.
pub fn time_restart(lodger: &mut Lodger) -> Duration {
    lodger.kill();
    let start = Instant::now();
    lodger.restart();
    let (client, request) = (lodger.admin().client(), Request::get(&management::path("default")));
    eventually("the management API answers", || client.send(request.clone()).is_success());
    start.elapsed()
}
