//! Jobs and CronJobs.

use lodger_harness::eventually;
use serde_json::{Value, json};

use crate::kubelet::{PODS, condition, identity, name, outcome};
use crate::stage::{Stage, on_both, pod};

pub const JOBS: &str = "batch/v1/jobs";
const INDEX: &str = "batch.kubernetes.io/job-completion-index";

pub fn job(mut spec: Value) -> Value {
    spec["template"] = pod(json!({"restartPolicy": "Never"}), json!({}));
    json!({"spec": spec})
}

/// Ends each pod with the exit code that `code` gives for it, if any, until the Job has ended.
pub fn finish(stage: &Stage, name: &str, code: impl Fn(&Value) -> Option<i32>) -> Value {
    let has_ended = |job: &Value| ["Complete", "Failed"].iter().any(|end| condition(job, end)["status"] == "True");
    stage.run_until((JOBS, name), |pod| code(pod).into_iter().for_each(|code| stage.exit(pod, code)), has_ended)
}

fn index(pod: &Value) -> &str {
    pod["metadata"]["labels"][INDEX].as_str().expect("an index")
}

#[test]
fn a_job_runs_its_completions_and_is_deleted_when_its_time_is_up() {
    on_both(|stage| {
        stage.here(JOBS).create("work", job(json!({"completions": 5, "parallelism": 2})));
        let (done, frames) = stage.film(|| finish(stage, "work", |_| Some(0)));
        let running = |pods: &Vec<Value>| pods.iter().filter(|pod| pod["status"]["phase"] == "Pending").count();
        assert!(frames.iter().all(|pods| running(pods) <= 2));
        let finalizers: Vec<_> = stage.pods().iter().map(|pod| pod["metadata"]["finalizers"].clone()).collect();
        assert_eq!(finalizers, [const { Value::Null }; 5]);
        let event = stage.await_event("Job", "Completed");
        stage.here(JOBS).patch("work", json!({"spec": {"ttlSecondsAfterFinished": 1}}));
        stage.here(JOBS).await_gone("work");
        assert_eq!(stage.pods().len(), 0);
        (outcome(&done), event)
    });
}

#[test]
fn limits_and_policies_end_a_job() {
    let rule =
        |action, code| json!({"rules": [{"action": action, "onExitCodes": {"operator": "In", "values": [code]}}]});
    let indexed = |mut spec: Value| {
        (spec["completionMode"], spec["completions"], spec["parallelism"]) = (json!("Indexed"), json!(3), json!(3));
        spec
    };
    type ExitCode = fn(&Value) -> Option<i32>;
    let cases: [(Value, ExitCode, &str); 6] = [
        (json!({"backoffLimit": 1}), |_| Some(1), "BackoffLimitExceeded"),
        (json!({"activeDeadlineSeconds": 1}), |_| None, "DeadlineExceeded"),
        (json!({"podFailurePolicy": rule("FailJob", 7)}), |_| Some(7), "PodFailurePolicy"),
        (indexed(json!({"backoffLimitPerIndex": 1})), |pod| Some((index(pod) == "1").into()), "FailedIndexes"),
        (
            indexed(json!({"backoffLimitPerIndex": 5, "podFailurePolicy": rule("FailIndex", 1)})),
            |_| Some(1),
            "FailedIndexes",
        ),
        (
            indexed(json!({"successPolicy": {"rules": [{"succeededIndexes": "2"}]}})),
            |pod| (index(pod) == "2").then_some(0),
            "SuccessPolicy",
        ),
    ];
    for (spec, code, reason) in cases {
        on_both(|stage| {
            stage.here(JOBS).create("work", job(spec.clone()));
            let done = finish(stage, "work", code);
            assert_eq!(done["status"]["conditions"][1]["reason"], reason);
            let mut outcome = outcome(&done);
            if reason == "DeadlineExceeded" {
                // On a busy machine the deadline passes before there is a pod to fail.
                outcome["failed"] = Value::Null;
            }
            outcome
        });
    }
}

#[test]
fn suspension_stops_pods_without_counting_them() {
    on_both(|stage| {
        let jobs = stage.here(JOBS);
        jobs.create("work", job(json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2})));
        let first = identity(&stage.await_active(2)[0], &["controller-uid", "batch.kubernetes.io/controller-uid"]);
        jobs.patch("work", json!({"spec": {"suspend": true}}));
        eventually("the pods are gone", || stage.pods().is_empty());
        jobs.await_that("work", |job| condition(job, "Suspended")["status"] == "True");
        jobs.patch("work", json!({"spec": {"suspend": false}}));
        (first, outcome(&finish(stage, "work", |_| Some(0))))
    });
}

#[test]
fn the_pods_of_a_deleted_job_lose_their_finalizers() {
    on_both(|stage| {
        stage.here(JOBS).create("work", job(json!({})));
        let pod = stage.await_active(1).remove(0);
        stage.here(JOBS).delete_with("work", json!({"propagationPolicy": "Background"}));
        stage.here(PODS).await_gone(name(&pod));
    });
}

#[test]
fn a_job_that_another_manages_is_left_alone() {
    on_both(|stage| {
        stage.here(JOBS).create("theirs", job(json!({"managedBy": "example.com/queue"})));
        stage.here(JOBS).create("work", job(json!({})));
        finish(stage, "work", |_| Some(0));
        assert_eq!((stage.here(JOBS).get("theirs").unwrap()["status"].clone(), stage.pods().len()), (json!({}), 1));
    });
}

#[test]
fn a_cron_job_catches_up_once_and_follows_its_concurrency_policy() {
    on_both(|stage| {
        let (crons, jobs) = (stage.here("batch/v1/cronjobs"), stage.here(JOBS));
        let spec = json!({
            "schedule": "0 0 29 2 *", "timeZone": "Asia/Tokyo", "suspend": true, "concurrencyPolicy": "Forbid",
            "successfulJobsHistoryLimit": 0, "jobTemplate": job(json!({})),
        });
        crons.create("leap", json!({"spec": spec}));
        crons.patch("leap/status", json!({"status": {"lastScheduleTime": "2010-01-01T00:00:00Z"}}));
        crons.patch("leap", json!({"spec": {"suspend": false}}));
        let active = |cron: &Value| cron["status"]["active"][0]["name"].as_str().map(String::from);
        let first = active(&crons.await_that("leap", |cron| active(cron).is_some())).unwrap();
        let annotations = jobs.get(&first).unwrap()["metadata"]["annotations"].clone();

        crons.patch("leap", json!({"spec": {"schedule": "1 0 29 2 *"}}));
        // A stock controller-manager answers a change of schedule only at the next time, or the next change.
        crons.patch("leap", json!({"metadata": {"labels": {"look": "again"}}}));
        let refusal = stage.await_event("CronJob", "JobAlreadyActive");
        assert_eq!(jobs.list().len(), 1);
        crons.patch("leap", json!({"spec": {"concurrencyPolicy": "Replace"}}));
        jobs.await_gone(&first);
        let second = active(&crons.await_that("leap", |cron| active(cron).is_some_and(|job| job != first)));

        let has_succeeded = |cron: &Value| cron["status"]["lastSuccessfulTime"].is_string() && active(cron).is_none();
        let done = stage.run_until(("batch/v1/cronjobs", "leap"), |pod| stage.exit(pod, 0), has_succeeded);
        eventually("the history is empty", || jobs.list().is_empty());
        (first, annotations, refusal, second, done["status"]["lastScheduleTime"].clone())
    });
}
