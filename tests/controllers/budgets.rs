//! Disruption budgets.

use serde_json::json;

use crate::deployments::{DEPLOYMENTS, rolled_out, rolling};
use crate::kubelet::{PODS, has_status, name, outcome};
use crate::stage::on_both;

#[test]
fn a_budget_grants_only_the_evictions_that_it_can_spare() {
    on_both(|stage| {
        let budgets = stage.here("policy/v1/poddisruptionbudgets");
        stage.here(DEPLOYMENTS).create("web", rolling(3, 1, 0));
        rolled_out(stage, 3);
        budgets.create("web", json!({"spec": {"maxUnavailable": "30%", "selector": {"matchLabels": {"app": "web"}}}}));
        let whole = budgets.await_that("web", |budget| has_status(budget, &json!({"currentHealthy": 3})));
        let evict = |pod| {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}});
            stage.client.post(&format!("{}/{}/eviction", stage.here(PODS).path, name(pod)), &eviction).code
        };
        let pods = stage.pods();
        assert_eq!([evict(&pods[0]), evict(&pods[1])], [201, 429]);
        let spent = budgets
            .await_that("web", |budget| has_status(budget, &json!({"currentHealthy": 2, "disruptedPods": null})));
        (outcome(&whole), outcome(&spent))
    });
}
