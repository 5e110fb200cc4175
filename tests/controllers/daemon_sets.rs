//! DaemonSets.

use serde_json::json;

use crate::kubelet::{extremes, identity, image, new_image, outcome, workload};
use crate::stage::{on_both, on_lodger};

const SETS: &str = "apps/v1/daemonsets";

#[test]
fn each_selected_node_gets_a_pod_and_updates_keep_their_bounds() {
    on_both(|stage| {
        let nodes = ["a", "b", "c"].map(|name| stage.add_node(name, json!({"pool": stage.namespace})));
        let placement = json!({"nodeSelector": {"pool": stage.namespace}, "tolerations": [{"operator": "Exists"}]});
        let sets = stage.here(SETS);
        sets.create("web", workload(json!({"template": {"spec": placement}})));
        let first = stage.settle(SETS, json!({"numberAvailable": 3}));
        let mut pods = stage.await_active(3);
        pods.sort_by_key(|pod| pod["spec"]["affinity"].to_string());

        for (version, surge, bounds) in [("app:2", 0, (2, 3)), ("app:3", 1, (3, 4))] {
            let mut change = new_image(version);
            change["spec"]["updateStrategy"] =
                json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge}});
            let ((), frames) = stage.film(|| {
                sets.patch("web", change);
                stage.settle(SETS, json!({"numberAvailable": 3, "updatedNumberScheduled": 3}));
            });
            let (fewest, most) = extremes(&frames);
            // A stock controller-manager starts on the next node before the last one's old pod has gone.
            assert!(fewest == bounds.0 && (most == bounds.1 || !stage.is_lodger()), "{fewest} to {most}");
            assert!(stage.await_active(3).iter().all(|pod| image(pod) == version));
        }
        stage.cluster_wide("v1/nodes").patch(&nodes[2], json!({"metadata": {"labels": {"pool": null}}}));
        stage.await_active(2);
        let last = stage.settle(SETS, json!({"desiredNumberScheduled": 2, "numberMisscheduled": 0}));
        nodes.iter().for_each(|node| stage.cluster_wide("v1/nodes").delete(node));
        (
            outcome(&first),
            outcome(&last),
            identity(&pods[0], &["controller-revision-hash"]),
            pods[0]["spec"]["tolerations"].clone(),
        )
    });
}

#[test]
fn a_daemon_set_with_no_nodes_says_why() {
    let stage = on_lodger();
    stage.here(SETS).create("web", workload(json!({})));
    assert!(stage.await_event("DaemonSet", "NoNodes").contains("shows no nodes"));
}
