//! What every workload is given: servers, the taking of turns, and somewhere to report.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use lodger_harness::{Cluster, Kubeconfig, Level, Lodger, usage};
use serde_json::json;

use crate::options::Options;
use crate::report::{self, Row};

pub struct Bench {
    pub options: Options,
    pub rows: RefCell<Vec<Row>>,
    /// The workloads that failed.
    pub void: RefCell<Vec<&'static str>>,
    postponed: RefCell<Vec<Postponed>>,
}

type Step = Box<dyn FnOnce(&Bench) -> Result<()>>;

struct Postponed {
    due: Instant,
    workload: &'static str,
    step: Step,
}

/// One side's turn.
#[derive(Clone, Copy)]
pub struct Turn {
    /// Lodger is side 0.
    pub side: usize,
    /// Round 0 warms up, and does not count.
    pub round: usize,
    pub duration: Duration,
}

impl Bench {
    pub fn new(options: Options) -> Self {
        Self { options, rows: RefCell::default(), void: RefCell::default(), postponed: RefCell::default() }
    }

    pub fn lodger(&self, flags: &[&str]) -> Lodger {
        Lodger::start(&self.options.binary, flags)
    }

    pub fn report(&self, row: Row) {
        println!("{row}");
        self.rows.borrow_mut().push(row);
    }

    /// Each side's samples, after a short round of warming up.
    pub fn alternate<T, const SIDES: usize>(&self, sample: impl FnMut(Turn) -> Result<T>) -> Result<[Vec<T>; SIDES]> {
        self.alternate_from(0, sample)
    }

    /// Starts at a round of the caller's choice: 1 for servers that are warm. Each round begins with another side.
    pub fn alternate_from<T, const SIDES: usize>(
        &self,
        first: usize,
        mut sample: impl FnMut(Turn) -> Result<T>,
    ) -> Result<[Vec<T>; SIDES]> {
        let mut samples = [const { Vec::new() }; SIDES];
        for round in first..=self.options.rounds {
            let duration = if round == 0 { self.options.duration / 4 } else { self.options.duration };
            for side in (round..round + SIDES).map(|side| side % SIDES) {
                let sample = sample(Turn { side, round, duration })?;
                samples[side].extend((round > 0).then_some(sample));
            }
        }
        Ok(samples)
    }

    /// A failure, or a panic of the harness, costs only the rows that the workload has yet to report.
    pub fn attempt(&self, workload: &'static str, work: impl FnOnce() -> Result<()>) {
        let start = Instant::now();
        match catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("see the panic above"))) {
            Ok(()) => eprintln!("{workload} took {:.0?}", start.elapsed()),
            Err(error) => {
                eprintln!("{workload} failed: {error:#}");
                report::print_void(workload);
                self.void.borrow_mut().push(workload);
            }
        }
    }

    /// Goes on with a workload after a wait, in which others can run. Its servers must be idle until then.
    pub fn postpone(&self, workload: &'static str, wait: Duration, step: impl FnOnce(&Self) -> Result<()> + 'static) {
        let mut postponed = self.postponed.borrow_mut();
        postponed.push(Postponed { due: Instant::now() + wait, workload, step: Box::new(step) });
        postponed.sort_by_key(|postponed| std::cmp::Reverse(postponed.due));
    }

    pub fn run_what_is_due(&self) {
        let next = || self.postponed.borrow_mut().pop_if(|next| next.due <= Instant::now());
        while let Some(Postponed { workload, step, .. }) = next() {
            self.attempt(workload, || step(self));
        }
    }

    pub fn run_what_is_left(&self) {
        let next = || self.postponed.borrow().last().map(|next| next.due);
        while let Some(due) = next() {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            self.run_what_is_due();
        }
    }
}

/// Lodger with a tenant, and kube-apiserver with etcd.
pub struct Pair {
    pub lodger: Lodger,
    /// The tenant's and the peer's.
    pub administrators: [Kubeconfig; 2],
    peer: Cluster,
}

impl Pair {
    pub fn start(bench: &Bench) -> Result<Self> {
        let (peer, lodger) = (start_peer()?, bench.lodger(&[]));
        // The peer runs no controllers either. Long rounds of creates would fill a tenant with the usual limits.
        let spec = json!({"controllers": "External", "limits": {"objects": 100_000_000, "storedBytes": "100Gi"}});
        Ok(Self { administrators: [lodger.tenant_with("bench", spec), peer.admin().clone()], lodger, peer })
    }

    pub fn await_rest(&self) {
        await_rest(&[self.peer.process_ids(), vec![self.lodger.id()]].concat());
    }
}

pub fn start_peer() -> Result<Cluster> {
    Cluster::start(Level::Api).context("kube-apiserver cannot run here")
}

/// Gives servers a few seconds to finish what the last turn left them to do, so that the next does not pay for it.
pub fn await_rest(processes: &[u32]) {
    const LOOK: Duration = Duration::from_millis(100);
    for _ in 0..50 {
        let before = usage::processor_time(processes);
        std::thread::sleep(LOOK);
        if usage::processor_time(processes) - before <= LOOK / 5 {
            return;
        }
    }
}
