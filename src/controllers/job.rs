//! The Job controller: runs pods to completion, and counts each exactly once.
//!
//! A pod has a tracking finalizer until it is counted. A pod that terminates is first listed in the Job's status, then
//! loses its finalizer, and only then moves from the list to a counter. A crash between any two steps loses nothing.

mod cleanup;
mod indexes;
mod plan;
mod run;
mod spec;
mod status_update;

use serde_json::{Value, json};

pub use self::cleanup::{FinishedJobs, StrayPods};
use self::plan::{JobPlan, NewPod};
use self::run::{FAILURES, IGNORED_FAILURES, INDEX, JobPod};
pub use self::spec::JobProgress;
use self::spec::{Spec, Status};
use self::status_update::StatusUpdate;
use super::workload::pod::Pod;
use super::workload::template::{self, annotate};
use super::workload::time::next_at;
use super::workload::{MAX_WRITES, OwnerKind, PODS, SyncContext, View, Wake, Workload};
use super::{Next, finalizers, system_client};
use crate::cluster::Cluster;
use crate::status::Result;
use crate::store::{Event, Object};
use crate::unstructured::{self, put};

pub const JOB: OwnerKind = OwnerKind { resource: "jobs.batch", api_version: "batch/v1", name: "Job" };
const TRACKING: &str = "batch.kubernetes.io/job-tracking";
/// The server adds five characters, and a pod's name must fit in a host name.
const MAX_PREFIX_BYTES: usize = 58;

pub struct JobController;

impl Workload for JobController {
    const COMPONENT: &'static str = "job-controller";
    const KIND: OwnerKind = JOB;

    fn related(cluster: &Cluster, event: &Event, wake: Wake) {
        if event.key.resource() == PODS {
            JOB.wake_claimants(cluster, event, wake);
        }
    }

    async fn sync(&self, work: &SyncContext) -> Result<Next> {
        let progress = JobProgress::of(&work.object);
        if progress.is_managed_elsewhere || progress.end.is_some() {
            return Ok(Next::Never);
        }
        let View::<Spec, Status> { spec, status: old, .. } = work.object.view()?;
        let runs: Vec<_> = claim(work).await?.into_iter().map(JobPod::new).collect();
        let status_update = StatusUpdate::new(&spec, &old, &runs, work.is_deleting(), work.now);
        work.save_status(&old, &status_update.status).await?;
        announce(work, &old, &status_update.status).await;

        let plan =
            if work.is_deleting() { JobPlan::default() } else { plan::plan(&spec, &status_update, &runs, work.now) };
        // A pod that is stopped loses its finalizer first, so that it does not count as a failure.
        let released = plan.stop.iter().filter(|run| run.is_tracked()).chain(&status_update.settled);
        let releases: Vec<_> = released.take(MAX_WRITES).map(|run| release(work, &run.pod.object)).collect();
        work.batch(releases).await?;
        let stopped: Vec<_> = plan.stop.iter().map(|run| &run.pod).collect();
        work.delete_pods(&stopped).await?;
        let created = work.create_pods(plan.start, &|start| pod(work.name(), &spec, start)).await;
        work.report_refusal(&old.conditions, created).await?;
        let deadline = spec.deadline(&status_update.status).filter(|_| status_update.status.verdict().is_none());
        Ok(next_at(plan.retry.into_iter().chain(deadline)))
    }
}

/// Claims the Job's pods. An adopted orphan gets the tracking finalizer.
async fn claim(work: &SyncContext) -> Result<Vec<Pod>> {
    let orphans = work.orphans(PODS);
    let marks = orphans.iter().filter(|pod| !is_tracked(pod)).map(|pod| async move {
        work.update_unchanged(pod, "", &|stored| unstructured::push(stored, "metadata.finalizers", TRACKING)).await
    });
    let marks: Vec<_> = marks.collect();
    let is_all = marks.len() <= MAX_WRITES;
    work.batch(marks).await?;
    if !is_all {
        return Err(crate::status::Status::unavailable("there is more to adopt"));
    }
    work.claim_pods(&|pod| is_tracked(&pod.object)).await
}

fn is_tracked(pod: &Object) -> bool {
    finalizers::has(pod.meta(), TRACKING)
}

async fn release(work: &SyncContext, pod: &Object) -> Result<()> {
    Box::pin(finalizers::remove(&system_client(&work.cluster), pod, TRACKING)).await
}

async fn announce(work: &SyncContext, old: &Status, new: &Status) {
    let (events, job) = (work.events(), &work.object);
    match [old, new].map(|status| status.conditions.if_true("Suspended").is_some()) {
        [false, true] => events.normal(job, "Suspended", "Job suspended").await,
        [true, false] => events.normal(job, "Resumed", "Job resumed").await,
        _ => {}
    }
    if new.conditions.if_true("Complete").is_some() {
        events.normal(job, "Completed", "Job completed").await;
    } else if let Some(failed) = new.conditions.if_true("Failed") {
        events.warning(job, &failed.reason, &failed.message).await;
    }
}

fn pod(job: &str, spec: &Spec, start: NewPod) -> Value {
    let mut pod = template::pod(&spec.template, job);
    unstructured::push(&mut pod, "metadata.finalizers", TRACKING);
    let Some(index) = start.index else { return pod };
    let suffix = format!("-{index}-");
    let prefix = job[..job.floor_char_boundary(MAX_PREFIX_BYTES - suffix.len())].trim_end_matches('.');
    put(&mut pod, "metadata.generateName", [prefix, &suffix].concat());
    put(&mut pod, "spec.hostname", format!("{job}-{index}"));
    template::label(&mut pod, INDEX, index);
    annotate(&mut pod, INDEX, index);
    if spec.backoff_limit_per_index.is_some() {
        annotate(&mut pod, FAILURES, start.failures);
        if start.ignored_failures > 0 {
            annotate(&mut pod, IGNORED_FAILURES, start.ignored_failures);
        }
    }
    let source = json!({"fieldRef": {"fieldPath": format!("metadata.labels['{INDEX}']")}});
    for containers in ["spec.initContainers", "spec.containers"] {
        for container in unstructured::each(&mut pod, containers) {
            if unstructured::each(container, "env").all(|variable| variable["name"] != "JOB_COMPLETION_INDEX") {
                unstructured::push(container, "env", json!({"name": "JOB_COMPLETION_INDEX", "valueFrom": source}));
            }
        }
    }
    pod
}

#[cfg(test)]
mod tests;
