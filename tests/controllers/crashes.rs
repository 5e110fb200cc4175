//! Killing Lodger in the middle of a workload's progress.

use lodger_harness::Lodger;
use serde_json::{Value, json};

use crate::deployments::{DEPLOYMENTS, rolled_out, rolling};
use crate::jobs::{JOBS, finish, job};
use crate::kubelet::{extremes, image, new_image};
use crate::stage::{BINARY, Stage};

/// Does `act` to each pending pod and kills the server at once, while the controllers are reacting, a few times over.
fn interrupt(lodger: &mut Lodger, stage: &mut Stage, act: impl Fn(&Stage, &Value)) {
    for _ in 0..3 {
        let pending = lodger_harness::eventually("a pod is pending", || {
            let mut pods = stage.pods();
            pods.retain(|pod| pod["status"]["phase"] == "Pending");
            Some(pods).filter(|pods| !pods.is_empty())
        });
        pending.iter().for_each(|pod| act(stage, pod));
        lodger.restart();
        stage.client = stage.admin.client();
    }
}

#[test]
fn a_rollout_goes_on_within_its_bounds() {
    let mut lodger = Lodger::start(BINARY, &[]);
    let mut stage = Stage::new(lodger.default_tenant(), "crash");
    stage.here(DEPLOYMENTS).create("web", rolling(12, 2, 1));
    rolled_out(&stage, 12);
    let start = stage.start_film();
    stage.here(DEPLOYMENTS).patch("web", new_image("app:2"));
    interrupt(&mut lodger, &mut stage, Stage::start);
    rolled_out(&stage, 12);

    let frames = stage.end_film(&start);
    let (fewest, most) = extremes(&frames);
    assert!(fewest >= 11 && most <= 14, "{fewest} to {most}");
    let mut made: Vec<_> =
        frames.iter().flatten().filter(|pod| image(pod) == "app:2").map(crate::kubelet::name).collect();
    made.sort_unstable();
    made.dedup();
    assert_eq!((made.len(), stage.pods().len(), stage.here("apps/v1/replicasets").list().len()), (12, 12, 2));
}

#[test]
fn a_job_counts_each_pod_once() {
    let mut lodger = Lodger::start(BINARY, &[]);
    let mut stage = Stage::new(lodger.default_tenant(), "crash");
    stage.here(JOBS).create("work", job(json!({"completions": 20, "parallelism": 5})));
    interrupt(&mut lodger, &mut stage, |stage, pod| stage.exit(pod, 0));
    let done = finish(&stage, "work", |_| Some(0));
    assert_eq!(
        (&done["status"]["succeeded"], &done["status"]["failed"], stage.pods().len()),
        (&json!(20), &Value::Null, 20)
    );
}
