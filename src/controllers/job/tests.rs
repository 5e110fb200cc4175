use super::*;
use crate::controllers::workload::time::second;

/// Reconciles a Job once, at second 100, and summarizes the decisions.
fn reconcile(spec: &Value, status: &Value, pods: &str) -> String {
    let mut whole = json!({"parallelism": 2, "completions": 3, "backoffLimit": 2});
    whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    let (spec, old): (Spec, Status) = serde_json::from_value(json!([whole, status])).unwrap();
    let runs: Vec<_> = Pod::samples(pods).into_iter().map(JobPod::new).collect();
    let status_update = StatusUpdate::new(&spec, &old, &runs, false, second(100));
    let (plan, status) = (plan::plan(&spec, &status_update, &runs, second(100)), &status_update.status);
    let names = |runs: &[&JobPod]| Pod::names(runs.iter().map(|run| &run.pod));
    let start = |start: &NewPod| start.index.map_or("+".into(), |index| format!("{index}/{}", start.failures));
    let end = ["Complete", "Failed"].into_iter().find(|end| status.conditions.if_true(end).is_some());
    let number = |number: i64| if number == 0 { String::new() } else { number.to_string() };
    let parts = [
        ("succeeded", number(status_update.successes())),
        ("failed", number(status_update.failures())),
        ("lost", status_update.failed.to_string()),
        ("release", names(&status_update.settled)),
        ("stop", names(&plan.stop)),
        ("start", plan.start.iter().map(start).collect::<Vec<_>>().join(" ")),
        ("retry", number(plan.retry.map_or(0, |retry| retry.as_second()))),
        (end.unwrap_or("verdict"), status.verdict().map(|verdict| verdict.reason.clone()).unwrap_or_default()),
    ];
    let said = parts.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name} {value}"));
    said.collect::<Vec<_>>().join(", ")
}

fn check(spec: &Value, rows: &[(Value, &str, &str)]) {
    for (status, pods, expected) in rows {
        assert_eq!(reconcile(spec, status, pods), *expected, "{status} {pods}");
    }
}

fn fresh() -> Value {
    json!({})
}

#[test]
fn each_pod_is_counted_once() {
    let listed = || json!({"uncountedTerminatedPods": {"succeeded": ["a"]}});
    let rows = [
        (fresh(), "", "start + +"),
        (fresh(), "a succeeded tracked, b ready tracked", "succeeded 1, release a, start +"),
        (listed(), "a succeeded tracked, b ready tracked", "succeeded 1, release a, start +"),
        (listed(), "a succeeded, b ready tracked", "succeeded 1, start +"),
        (listed(), "", "succeeded 1, start + +"),
        (json!({"succeeded": 2}), "a ready tracked, b pending tracked", "succeeded 2, stop b"),
        (json!({"succeeded": 2}), "a succeeded tracked", "succeeded 3, release a, verdict CompletionsReached"),
        (json!({"succeeded": 3}), "a succeeded", "succeeded 3, Complete CompletionsReached"),
    ];
    check(&json!({}), &rows);
    check(&json!({"completions": null}), &[(json!({"succeeded": 1}), "a ready tracked", "succeeded 1")]);
}

#[test]
fn failures_delay_and_then_end_a_job() {
    let failing = || json!({"conditions": [{"type": "FailureTarget", "status": "True", "reason": "Why"}]});
    let rows = [
        (fresh(), "a failed tracked since=95", "failed 1, release a, retry 105"),
        (json!({"failed": 2}), "a failed since=80, b failed since=95", "failed 2, retry 115"),
        (json!({"failed": 1}), "a failed since=95, b succeeded since=96", "failed 1, start + +"),
        (fresh(), "a ready tracked deleting", "failed 1, release a, start + +"),
        (
            json!({"failed": 2}),
            "a failed tracked, b ready tracked",
            "failed 3, release a, verdict BackoffLimitExceeded",
        ),
        (failing(), "b ready tracked", "failed 1, release b, stop b, verdict Why"),
        (failing(), "b ready deleting", "verdict Why"),
        (failing(), "", "Failed Why"),
    ];
    check(&json!({}), &rows);
    let restarting = json!({"template": {"spec": {"restartPolicy": "OnFailure"}}});
    check(&restarting, &[(fresh(), "a running tracked restarts=2", "verdict BackoffLimitExceeded")]);
    check(&json!({"podReplacementPolicy": "Failed"}), &[(fresh(), "a ready tracked deleting", "start +")]);
}

#[test]
fn a_deadline_does_not_run_while_suspended() {
    let started = || json!({"startTime": second(10)});
    let suspended = json!({"startTime": second(10), "conditions": [{"type": "Suspended", "status": "True"}]});
    let rows = [(started(), "", "Failed DeadlineExceeded"), (suspended, "", "start + +")];
    check(&json!({"activeDeadlineSeconds": 90}), &rows);
    check(&json!({"activeDeadlineSeconds": 90, "suspend": true}), &[(started(), "a ready tracked", "stop a")]);
}

#[test]
fn the_first_matching_failure_rule_decides() {
    let rule =
        |action, operator, code| json!({"action": action, "onExitCodes": {"operator": operator, "values": [code]}});
    let rows = [
        (fresh(), "a failed tracked exit=3", "release a, start + +"),
        (fresh(), "a failed tracked exit=1", "failed 1, release a, start + +"),
        (fresh(), "a failed tracked exit=7", "failed 1, release a, verdict PodFailurePolicy"),
    ];
    check(&json!({"podFailurePolicy": {"rules": [rule("Ignore", "In", 3), rule("FailJob", "NotIn", 1)]}}), &rows);
}

#[test]
fn each_index_has_one_pod() {
    let rows = [
        (json!({"completedIndexes": "1"}), "", "succeeded 1, start 0/0 2/0"),
        (fresh(), "a ready tracked index=0, b pending tracked index=0, c ready tracked index=9", "stop c b"),
        (json!({"completedIndexes": "0"}), "a succeeded tracked index=0", "succeeded 1, release a, start 1/0 2/0"),
    ];
    check(&json!({"completionMode": "Indexed"}), &rows);
    let policy = json!({"rules": [{"succeededIndexes": "0,2", "succeededCount": 1}]});
    let rows = [
        (json!({"completedIndexes": "1"}), "a ready tracked index=0", "succeeded 1, start 2/0"),
        (json!({"completedIndexes": "2"}), "a ready tracked index=0", "succeeded 1, stop a, verdict SuccessPolicy"),
    ];
    check(&json!({"completionMode": "Indexed", "successPolicy": policy}), &rows);
}

#[test]
fn an_index_hands_its_failures_to_its_next_pod() {
    let rows = [
        (fresh(), "a failed tracked index=0 since=95", "start 1/0 2/0, retry 105"),
        (fresh(), "a failed tracked index=0", "start 0/1 1/0"),
        (fresh(), "a failed tracked index=0, b ready tracked index=0 failures=1", "failed 1, release a, start 1/0"),
        (fresh(), "b failed tracked index=0 failures=1", "failed 1, lost 0, release b, start 1/0 2/0"),
        (json!({"failedIndexes": "0", "completedIndexes": "1,2"}), "", "succeeded 2, lost 0, Failed FailedIndexes"),
        (json!({"failedIndexes": "0,1"}), "", "lost 0,1, Failed MaxFailedIndexesExceeded"),
    ];
    check(&json!({"completionMode": "Indexed", "backoffLimitPerIndex": 1, "maxFailedIndexes": 1}), &rows);
}
