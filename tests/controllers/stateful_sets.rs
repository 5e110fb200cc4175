//! StatefulSets.

use lodger_harness::eventually;
use serde_json::{Value, json};

use crate::kubelet::{identity, image, is_ready, name, new_image, outcome, workload};
use crate::stage::{Stage, on_both};

const SETS: &str = "apps/v1/statefulsets";
const CLAIMS: &str = "v1/persistentvolumeclaims";

/// Each pod that came or went, in order, with the others that were not ready at that moment.
fn story(before: Vec<Value>, frames: Vec<Vec<Value>>) -> Vec<String> {
    let frames = [vec![before], frames].concat();
    let changes = frames.windows(2).filter(|pair| pair[0].len() != pair[1].len()).map(|pair| {
        let (sign, fewer, more) =
            if pair[0].len() < pair[1].len() { ("+", &pair[0], &pair[1]) } else { ("-", &pair[1], &pair[0]) };
        let pod =
            more.iter().find(|pod| fewer.iter().all(|other| name(other) != name(pod))).expect("one pod for one name");
        let unready: String =
            fewer.iter().filter(|pod| !is_ready(pod)).map(|pod| format!(" despite {}", name(pod))).collect();
        format!("{sign}{} {}{unready}", name(pod), image(pod))
    });
    changes.collect()
}

fn change(stage: &Stage, patch: Value, status: Value) -> (Value, Vec<String>) {
    let before = stage.pods();
    let (set, frames) = stage.film(|| {
        stage.here(SETS).patch("web", patch);
        stage.settle(SETS, status)
    });
    (set, story(before, frames))
}

#[test]
fn pods_come_roll_and_go_in_order() {
    on_both(|stage| {
        stage.here(SETS).create("web", workload(json!({"replicas": 0, "serviceName": "peers"})));
        let (_, story) = change(stage, json!({"spec": {"replicas": 3}}), json!({"availableReplicas": 3}));
        assert_eq!(story, ["+web-0 app:1", "+web-1 app:1", "+web-2 app:1"]);
        let first = identity(&stage.pods()[0], &["controller-revision-hash"]);

        let mut canary = new_image("app:2");
        canary["spec"]["updateStrategy"] = json!({"rollingUpdate": {"partition": 1}});
        let (partial, story) = change(stage, canary, json!({"availableReplicas": 3, "updatedReplicas": 2}));
        assert_eq!(story, ["-web-2 app:1", "+web-2 app:2", "-web-1 app:1", "+web-1 app:2"]);
        stage.here("v1/pods").delete("web-0");
        let below = stage.here("v1/pods").await_that("web-0", |_| true);
        assert_eq!(image(&below), "app:1");
        stage.start(&below);

        stage.admin.kubectl("rollout undo statefulset/web -n").arg(&stage.namespace).run();
        let undone = stage.settle(SETS, json!({"availableReplicas": 3, "updatedReplicas": 3}));
        assert_eq!(undone["status"]["currentRevision"], undone["status"]["updateRevision"]);
        let (_, story) = change(stage, json!({"spec": {"replicas": 1}}), json!({"replicas": 1}));
        assert_eq!(story, ["-web-2 app:1", "-web-1 app:1"]);
        let mut revisions: Vec<_> = stage
            .here("apps/v1/controllerrevisions")
            .list()
            .iter()
            .map(|it| json!([it["revision"], it["data"]]))
            .collect();
        revisions.sort_by_key(|revision| revision[0].as_i64());
        (first, outcome(&partial), outcome(&undone), revisions, stage.await_event("StatefulSet", "SuccessfulCreate"))
    });
}

#[test]
fn claims_are_made_for_each_ordinal_and_kept_as_the_policy_says() {
    on_both(|stage| {
        let request = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let spec = json!({
            "replicas": 3, "ordinals": {"start": 5}, "podManagementPolicy": "Parallel",
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": request}],
        });
        let (sets, claims) = (stage.here(SETS), stage.here(CLAIMS));
        sets.create("web", workload(spec));
        let volume = stage.await_active(3)[0]["spec"]["volumes"][0].clone();
        let labels = claims.get("data-web-5").expect("the claim comes first")["metadata"]["labels"].clone();
        sets.patch("web", json!({"spec": {"replicas": 2}}));
        stage.await_active(2);

        let policy = json!({"whenScaled": "Delete", "whenDeleted": "Delete"});
        sets.patch("web", json!({"spec": {"replicas": 1, "persistentVolumeClaimRetentionPolicy": policy}}));
        claims.await_gone("data-web-6");
        claims.await_that("data-web-5", |claim| claim["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet");
        sets.delete("web");
        eventually("only the claim that was retained is left", || claims.list().iter().map(name).eq(["data-web-7"]));
        (volume, labels)
    });
}
