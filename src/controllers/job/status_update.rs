//! Brings a Job's status up to date with its pods.

mod verdict;

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use self::verdict::JobOutcome;
use super::indexes::Indexes;
use super::run::{FailureAction, JobPod};
use super::spec::{FAILING, SUCCEEDING, Spec, Status, Uncounted};
use crate::controllers::workload::condition::Condition;
use crate::controllers::workload::{MAX_WRITES, count};

pub struct StatusUpdate<'a> {
    pub status: Status,
    /// The pods that may lose their finalizers once the status is saved.
    pub settled: Vec<&'a JobPod>,
    pub completed: Indexes,
    pub failed: Indexes,
    /// With `backoffLimitPerIndex`, the last pod of each index that is to be retried. That pod stays uncounted, and so
    /// stays in the store, until its replacement has taken over its failure count.
    pub last_tries: HashMap<i32, &'a JobPod>,
    /// More pods have ended than one status can list.
    pub is_behind: bool,
}

fn condition(kind: &str, holds: bool, reason: &str, message: &str, now: Timestamp) -> Condition {
    Condition { last_probe_time: Some(now), ..Condition::new(kind, holds, reason, message, now) }
}

impl<'a> StatusUpdate<'a> {
    pub fn new(spec: &Spec, old: &Status, runs: &'a [JobPod], is_deleting: bool, now: Timestamp) -> Self {
        let indexes = |text| Indexes::parse(text, spec.completions.unwrap_or(0));
        let mut status_update = Self {
            status: old.clone(),
            settled: Vec::new(),
            completed: indexes(&old.completed_indexes),
            failed: indexes(old.failed_indexes.as_deref().unwrap_or_default()),
            last_tries: HashMap::new(),
            is_behind: false,
        };
        status_update.count_released(runs);
        status_update.note_indexes(spec, runs);
        if old.verdict().is_none() {
            status_update.note_start(spec, now);
            if !is_deleting {
                status_update.find_last_tries(spec, runs);
            }
        }
        status_update.list_ended(spec, runs, is_deleting);
        let status = &mut status_update.status;
        let active = || runs.iter().filter(|run| run.pod.is_active());
        (status.active, status.ready) = (count(active()), count(active().filter(|run| run.pod.is_ready())));
        status.terminating = count(runs.iter().filter(|run| run.is_terminating()));
        if old.verdict().is_none()
            && let Some(JobOutcome { is_success, reason, message }) = verdict::reach(spec, &status_update, runs, now)
        {
            status_update.status.start_time.get_or_insert(now);
            status_update.status.conditions.set(condition(
                if is_success { SUCCEEDING } else { FAILING },
                true,
                reason,
                &message,
                now,
            ));
        }
        if runs.iter().all(|run| !run.is_tracked()) {
            status_update.finish(now);
        }
        status_update
    }

    pub fn successes(&self) -> i64 {
        self.status.succeeded + count(&self.status.uncounted_terminated_pods.succeeded)
    }

    pub fn failures(&self) -> i64 {
        self.status.failed + count(&self.status.uncounted_terminated_pods.failed)
    }

    fn count_released(&mut self, runs: &[JobPod]) {
        let tracked: HashSet<_> = runs.iter().filter(|run| run.is_tracked()).map(|run| run.pod.object.uid()).collect();
        let Status { succeeded, failed, uncounted_terminated_pods: listed, .. } = &mut self.status;
        for (counter, uids) in [(succeeded, &mut listed.succeeded), (failed, &mut listed.failed)] {
            *counter += count(uids.extract_if(.., |uid| !tracked.contains(uid.as_str())));
        }
    }

    fn note_indexes(&mut self, spec: &Spec, runs: &[JobPod]) {
        let tracked = || runs.iter().filter(|run| run.is_tracked()).filter_map(|run| Some((run.index_in(spec)?, run)));
        for (index, _) in tracked().filter(|(index, run)| run.has_succeeded() && !self.failed.contains(*index)) {
            self.completed.add(index..=index);
        }
        if spec.is_indexed() {
            (self.status.succeeded, self.status.completed_indexes) =
                (self.completed.count(), self.completed.to_string());
        }
        let Some(limit) = spec.backoff_limit_per_index else { return };
        for (index, run) in tracked().filter(|(index, run)| run.has_failed(spec) && !self.completed.contains(*index)) {
            let failure_action = run.failure_action(spec);
            if failure_action == FailureAction::FailIndex
                || (failure_action != FailureAction::Ignore && run.failures >= limit)
            {
                self.failed.add(index..=index);
            }
        }
        self.status.failed_indexes = Some(self.failed.to_string());
    }

    /// The deadline counts from the last time that the Job was resumed.
    fn note_start(&mut self, spec: &Spec, now: Timestamp) {
        let status = &mut self.status;
        if spec.suspend {
            status.conditions.set_if_changed(condition("Suspended", true, "JobSuspended", "Job suspended", now));
        } else if status.conditions.if_true("Suspended").is_some() {
            status.conditions.set(condition("Suspended", false, "JobResumed", "Job resumed", now));
            status.start_time = Some(now);
        } else {
            status.start_time.get_or_insert(now);
        }
    }

    fn find_last_tries(&mut self, spec: &Spec, runs: &'a [JobPod]) {
        let order = |run: &JobPod| (run.failures + run.ignored_failures, !run.has_failed(spec), run.ended);
        for run in runs.iter().filter(|run| spec.backoff_limit_per_index.is_some() && run.is_tracked()) {
            if let Some(index) = run.index_in(spec) {
                let last = self.last_tries.entry(index).or_insert(run);
                *last = if order(run) > order(last) { run } else { last };
            }
        }
        let is_open = |index| !self.completed.contains(index) && !self.failed.contains(index);
        self.last_tries.retain(|index, run| run.has_failed(spec) && is_open(*index));
    }

    fn list_ended(&mut self, spec: &Spec, runs: &'a [JobPod], is_deleting: bool) {
        let verdict = self.status.verdict().map(|verdict| verdict.kind == FAILING);
        let Uncounted { succeeded, failed } = &mut self.status.uncounted_terminated_pods;
        let listed: HashSet<_> = succeeded.iter().chain(failed.iter()).cloned().collect();
        let is_last_try = |run: &JobPod| {
            run.index.and_then(|index| self.last_tries.get(&index)).is_some_and(|last| std::ptr::eq(*last, run))
        };
        for run in runs.iter().filter(|run| run.is_tracked() && !is_last_try(run)) {
            let uid = run.pod.object.uid();
            let list = if listed.contains(uid) {
                None
            } else if run.has_succeeded() {
                (!spec.is_indexed()).then_some(&mut *succeeded)
            } else if run.has_failed(spec) {
                (run.failure_action(spec) != FailureAction::Ignore).then_some(&mut *failed)
            } else if verdict.is_some() || is_deleting {
                // Pods that are stopped because the Job failed count as failed.
                (verdict == Some(true)).then_some(&mut *failed)
            } else {
                continue;
            };
            match list {
                Some(list) if list.len() >= MAX_WRITES => self.is_behind = true,
                list => {
                    list.into_iter().for_each(|list| list.push(uid.to_owned()));
                    self.settled.push(run);
                }
            }
        }
    }

    /// Adds the `Complete` or `Failed` condition once the outcome is decided and the last pod has stopped.
    fn finish(&mut self, now: Timestamp) {
        let status = &mut self.status;
        let Some(verdict) = status.verdict().filter(|_| status.active + status.terminating == 0).cloned() else {
            return;
        };
        let is_success = verdict.kind == SUCCEEDING;
        let kind = if is_success { "Complete" } else { "Failed" };
        status.conditions.set(condition(kind, true, &verdict.reason, &verdict.message, now));
        status.completion_time = status.start_time.max(Some(now)).filter(|_| is_success);
    }
}
