//! Decides which of a Job's pods to start or to stop.

use std::collections::HashSet;

use jiff::Timestamp;

use super::ledger::Ledger;
use super::run::{FailureAction, Run};
use super::spec::Spec;
use crate::controllers::workload::time::{after, doubled};
use crate::controllers::workload::{MOST_WRITES, amount, count};

const FIRST_DELAY_SECONDS: i64 = 10;
const LONGEST_DELAY_SECONDS: i64 = 600;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Start {
    pub index: Option<i32>,
    pub failures: i64,
    pub ignored_failures: i64,
}

#[derive(Default)]
pub struct Plan<'a> {
    pub start: Vec<Start>,
    pub stop: Vec<&'a Run>,
    /// When the backoff after a failure ends.
    pub retry: Option<Timestamp>,
}

pub fn plan<'a>(spec: &Spec, ledger: &Ledger, runs: &'a [Run], now: Timestamp) -> Plan<'a> {
    let mut active: Vec<_> = runs.iter().filter(|run| run.pod.is_active()).collect();
    let mut stop = Vec::new();
    let wanted = match spec.completions {
        _ if spec.suspend || ledger.status.verdict().is_some() => 0,
        Some(completions) => i64::from(completions) - ledger.successes() - ledger.failed.count(),
        // Without `completions`, the first success means that no more pods are started.
        None if ledger.successes() > 0 => count(&active),
        None => spec.parallelism,
    };
    let (wanted, closed, mut taken) =
        (wanted.min(spec.parallelism), ledger.completed.union(&ledger.failed), HashSet::new());
    active.sort_by_cached_key(|run| std::cmp::Reverse(run.pod.worth(0, now)));
    if spec.is_indexed() {
        let mut has_place =
            |run: &Run| run.index_in(spec).is_some_and(|index| !closed.contains(index) && taken.insert(index));
        stop.extend(active.extract_if(.., |run| !has_place(run)));
    }
    stop.extend(active.drain(amount(wanted).min(active.len())..));
    if let Some(verdict) = ledger.status.verdict() {
        // Pods that fail with the Job must be listed in its status before they are stopped.
        let settled: HashSet<_> = ledger.settled.iter().map(|run| run.pod.name()).collect();
        stop.retain(|run| {
            verdict.kind != super::spec::FAILING || !run.is_tracked() || settled.contains(run.pod.name())
        });
    }
    if !stop.is_empty() || ledger.is_behind {
        stop.truncate(MOST_WRITES);
        return Plan { stop, ..Plan::default() };
    }

    let stopping: Vec<_> = runs.iter().filter(|run| spec.awaits_ends() && run.is_terminating()).collect();
    let room = amount(wanted - count(&active) - count(&stopping)).min(MOST_WRITES);
    let mut retry = delay(spec, runs).filter(|until| room > 0 && *until > now);
    let start = match spec.completions.filter(|_| spec.is_indexed()) {
        _ if retry.is_some() => Vec::new(),
        None => vec![Start::default(); room],
        Some(completions) => {
            taken.extend(stopping.iter().filter_map(|run| run.index));
            let starts = closed.missing(completions).filter(|index| !taken.contains(index)).filter_map(|index| {
                let (start, due) = next_try(spec, index, ledger.last_tries.get(&index).copied());
                let due = due.filter(|due| *due > now);
                retry = retry.into_iter().chain(due).min();
                due.is_none().then_some(start)
            });
            starts.take(room).collect()
        }
    };
    Plan { start, stop, retry }
}

fn delayed(last: Timestamp, failures: i64) -> Timestamp {
    after(last, doubled(FIRST_DELAY_SECONDS, failures - 1, LONGEST_DELAY_SECONDS))
}

/// Each failure since the last success doubles the wait for the next pod.
fn delay(spec: &Spec, runs: &[Run]) -> Option<Timestamp> {
    let success = runs.iter().filter(|run| run.has_succeeded()).map(|run| run.ended).max();
    // A pod that is being deleted and has no tracking finalizer may have been stopped by the Job, so it does not count.
    let failed = |run: &&Run| run.has_failed(spec) && (run.is_tracked() || !run.pod.is_deleting());
    let ends = runs.iter().filter(failed).map(|run| run.ended).filter(|ended| Some(*ended) > success);
    Some(delayed(ends.clone().max()?, count(ends))).filter(|_| spec.backoff_limit_per_index.is_none())
}

/// The next pod of an index, and the earliest time at which it may start.
fn next_try(spec: &Spec, index: i32, last: Option<&Run>) -> (Start, Option<Timestamp>) {
    let Some(last) = last else { return (Start { index: Some(index), ..Start::default() }, None) };
    let is_ignored = last.failure_action(spec) == FailureAction::Ignore;
    let (failures, ignored_failures) =
        (last.failures + i64::from(!is_ignored), last.ignored_failures + i64::from(is_ignored));
    (Start { index: Some(index), failures, ignored_failures }, Some(delayed(last.ended, failures + ignored_failures)))
}
