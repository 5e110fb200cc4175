//! Removes stray pods' tracking finalizers, and deletes finished Jobs after their TTL.

use super::{JOB, JobProgress, is_tracked, release};
use crate::api::{DeleteOptions, Preconditions};
use crate::cluster::{Cluster, selectors};

use crate::controllers::workload::pod::POD;
use crate::controllers::workload::time::next_at;
use crate::controllers::workload::{OwnerKind, PODS, SyncContext, Wake, Workload};
use crate::controllers::{Next, system_client};
use crate::kinds::Propagation;
use crate::status::{Optional, Result};
use crate::store::{Event, Index, Object, Term};

/// Indexes the pods that have the tracking finalizer by their namespace and their Job, if they have one.
struct TrackedByJob;

impl Index for TrackedByJob {
    fn terms(pod: &Object) -> Vec<Term> {
        Vec::from_iter(is_tracked(pod).then(|| Term::of((pod.namespace(), JOB.controller_of(pod)))))
    }
}

/// Removes the tracking finalizer from pods that no Job is going to count.
pub struct StrayPods;

impl Workload for StrayPods {
    const COMPONENT: &'static str = "job-controller";
    const KIND: OwnerKind = POD;

    fn concerns(pod: &Object) -> bool {
        is_tracked(pod)
    }

    fn related(cluster: &Cluster, event: &Event, wake: Wake) {
        if event.key.resource() == JOB.resource && event.new.as_ref().is_none_or(|job| job.meta().is_deleting()) {
            let terms = [Some(event.key.clone()), None].map(|job| Term::of((event.key.namespace(), job)));
            cluster.store.index::<TrackedByJob>(PODS).get(&terms).iter().for_each(|pod| wake(pod.key().clone()));
        }
    }

    async fn sync(&self, work: &SyncContext) -> Result<Next> {
        let pod = &work.object;
        let counts = |job: &Object| {
            let progress = JobProgress::of(job);
            progress.is_managed_elsewhere || progress.end.is_none()
        };
        let is_wanted = match pod.meta().controller() {
            Some(owner) => {
                work.get(JOB.resource, &owner.name).is_some_and(|job| job.uid() == owner.uid && counts(&job))
            }
            None => {
                let jobs =
                    selectors::selecting(&work.cluster.store, JOB.resource, pod.namespace(), pod.meta().labels.iter());
                !work.is_deleting() && jobs.iter().any(|job| !job.meta().is_deleting() && counts(job))
            }
        };
        if !is_wanted {
            release(work, pod).await?;
        }
        Ok(Next::Never)
    }
}

/// Deletes Jobs whose `ttlSecondsAfterFinished` has passed.
pub struct FinishedJobs;

impl Workload for FinishedJobs {
    const COMPONENT: &'static str = "ttl-after-finished-controller";
    const KIND: OwnerKind = JOB;

    async fn sync(&self, work: &SyncContext) -> Result<Next> {
        let job = &work.object;
        let expires = JobProgress::of(job).expires.filter(|_| !work.is_deleting());
        if expires.is_none_or(|expires| expires > work.now) {
            return Ok(next_at(expires));
        }
        // The precondition guards against a concurrent write that extends the TTL.
        let preconditions = Preconditions { uid: None, resource_version: Some(job.revision().to_string()) };
        let options = DeleteOptions { preconditions, propagation: Some(Propagation::Foreground), grace_seconds: None };
        system_client(&work.cluster).delete(job.key(), &options).await.optional()?;
        Ok(Next::Never)
    }
}
