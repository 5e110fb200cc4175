//! Decides which of a Job's pods to start or to stop.

use std::collections::HashSet;

use jiff::Timestamp;

use super::run::{FailureAction, JobPod};
use super::spec::Spec;
use super::status_update::StatusUpdate;
use crate::controllers::workload::time::{after, doubled};
use crate::controllers::workload::{MAX_WRITES, amount, count};

const FIRST_DELAY_SECONDS: i64 = 10;
const LONGEST_DELAY_SECONDS: i64 = 600;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NewPod {
    pub index: Option<i32>,
    pub failures: i64,
    pub ignored_failures: i64,
}

#[derive(Default)]
pub struct JobPlan<'a> {
    pub start: Vec<NewPod>,
    pub stop: Vec<&'a JobPod>,
    /// When the backoff after a failure ends.
    pub retry: Option<Timestamp>,
}

pub fn plan<'a>(spec: &Spec, status_update: &StatusUpdate, runs: &'a [JobPod], now: Timestamp) -> JobPlan<'a> {
    let mut active: Vec<_> = runs.iter().filter(|run| run.pod.is_active()).collect();
    let mut stop = Vec::new();
    let wanted = match spec.completions {
        _ if spec.suspend || status_update.status.verdict().is_some() => 0,
        Some(completions) => i64::from(completions) - status_update.successes() - status_update.failed.count(),
        // Without `completions`, the first success means that no more pods are started.
        None if status_update.successes() > 0 => count(&active),
        None => spec.parallelism,
    };
    let (wanted, closed, mut taken) =
        (wanted.min(spec.parallelism), status_update.completed.union(&status_update.failed), HashSet::new());
    active.sort_by_cached_key(|run| std::cmp::Reverse(run.pod.deletion_rank(0, now)));
    if spec.is_indexed() {
        let mut keeps_index =
            |run: &JobPod| run.index_in(spec).is_some_and(|index| !closed.contains(index) && taken.insert(index));
        stop.extend(active.extract_if(.., |run| !keeps_index(run)));
    }
    stop.extend(active.drain(amount(wanted).min(active.len())..));
    if let Some(verdict) = status_update.status.verdict() {
        // Pods that fail with the Job must be listed in its status before they are stopped.
        let settled: HashSet<_> = status_update.settled.iter().map(|run| run.pod.name()).collect();
        stop.retain(|run| {
            verdict.kind != super::spec::FAILING || !run.is_tracked() || settled.contains(run.pod.name())
        });
    }
    if !stop.is_empty() || status_update.is_behind {
        stop.truncate(MAX_WRITES);
        return JobPlan { stop, ..JobPlan::default() };
    }

    let stopping: Vec<_> = runs.iter().filter(|run| spec.replaces_only_failed() && run.is_terminating()).collect();
    let room = amount(wanted - count(&active) - count(&stopping)).min(MAX_WRITES);
    let mut retry = delay(spec, runs).filter(|until| room > 0 && *until > now);
    let start = match spec.completions.filter(|_| spec.is_indexed()) {
        _ if retry.is_some() => Vec::new(),
        None => vec![NewPod::default(); room],
        Some(completions) => {
            taken.extend(stopping.iter().filter_map(|run| run.index));
            let starts = closed.missing(completions).filter(|index| !taken.contains(index)).filter_map(|index| {
                let (start, due) = next_try(spec, index, status_update.last_tries.get(&index).copied());
                let due = due.filter(|due| *due > now);
                retry = retry.into_iter().chain(due).min();
                due.is_none().then_some(start)
            });
            starts.take(room).collect()
        }
    };
    JobPlan { start, stop, retry }
}

fn delayed(last: Timestamp, failures: i64) -> Timestamp {
    after(last, doubled(FIRST_DELAY_SECONDS, failures - 1, LONGEST_DELAY_SECONDS))
}

/// Each failure since the last success doubles the wait for the next pod.
fn delay(spec: &Spec, runs: &[JobPod]) -> Option<Timestamp> {
    let success = runs.iter().filter(|run| run.has_succeeded()).map(|run| run.ended).max();
    // A pod that is being deleted and has no tracking finalizer may have been stopped by the Job, so it does not count.
    let failed = |run: &&JobPod| run.has_failed(spec) && (run.is_tracked() || !run.pod.is_deleting());
    let ends = runs.iter().filter(failed).map(|run| run.ended).filter(|ended| Some(*ended) > success);
    Some(delayed(ends.clone().max()?, count(ends))).filter(|_| spec.backoff_limit_per_index.is_none())
}

/// The next pod of an index, and the earliest time at which it may start.
fn next_try(spec: &Spec, index: i32, last: Option<&JobPod>) -> (NewPod, Option<Timestamp>) {
    let Some(last) = last else { return (NewPod { index: Some(index), ..NewPod::default() }, None) };
    let is_ignored = last.failure_action(spec) == FailureAction::Ignore;
    let (failures, ignored_failures) =
        (last.failures + i64::from(!is_ignored), last.ignored_failures + i64::from(is_ignored));
    (NewPod { index: Some(index), failures, ignored_failures }, Some(delayed(last.ended, failures + ignored_failures)))
}
