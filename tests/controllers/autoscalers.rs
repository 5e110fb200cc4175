//! HorizontalPodAutoscalers, in clusters that have no metrics.

use serde_json::json;

use crate::deployments::{DEPLOYMENTS, rolling};
use crate::kubelet::{condition, outcome};
use crate::stage::on_both;

#[test]
fn an_autoscaler_keeps_its_bounds_and_says_that_it_has_no_metrics() {
    on_both(|stage| {
        let autoscalers = stage.here("autoscaling/v2/horizontalpodautoscalers");
        for (name, replicas) in [("small", 1), ("fitting", 2)] {
            stage.here(DEPLOYMENTS).create(name, {
                let mut deployment = rolling(replicas, 1, 0);
                deployment["spec"]["selector"]["matchLabels"]["app"] = name.into();
                deployment["spec"]["template"]["metadata"]["labels"]["app"] = name.into();
                deployment
            });
            let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
            autoscalers.create(name, json!({"spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 4}}));
        }
        stage.here(DEPLOYMENTS).await_that("small", |deployment| deployment["spec"]["replicas"] == 2);
        let blind = autoscalers.await_that("fitting", |it| condition(it, "ScalingActive")["status"] == "False");
        (outcome(&blind), stage.await_event("HorizontalPodAutoscaler", "SuccessfulRescale"))
    });
}
