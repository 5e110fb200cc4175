//! Endpoints, EndpointSlices and mirroring.

use lodger_harness::eventually;
use serde_json::{Value, json};

use crate::kubelet::{PODS, name, web_pod};
use crate::stage::{Stage, on_both};

const SLICES: &str = "discovery.k8s.io/v1/endpointslices";

/// Without what differs from cluster to cluster, and with every list in one order.
fn comparable(mut value: Value) -> Value {
    match &mut value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| *item = comparable(item.take()));
            items.sort_by_key(Value::to_string);
        }
        Value::Object(fields) => {
            fields.remove("uid");
            fields.values_mut().for_each(|field| *field = comparable(field.take()));
        }
        _ => {}
    }
    value
}

/// The slices, if they have so many endpoints that are ready and that are not.
fn slices(stage: &Stage, counts: [usize; 2]) -> Result<Value, Vec<Value>> {
    let slices = stage.here(SLICES).list();
    let endpoints = slices.iter().flat_map(|slice| slice["endpoints"].as_array()).flatten();
    let count = |ready: bool| endpoints.clone().filter(|endpoint| endpoint["conditions"]["ready"] == ready).count();
    if slices.is_empty() || [count(true), count(false)] != counts {
        return Err(slices);
    }
    let brief = |slice: &Value| {
        let (labels, owners) = (&slice["metadata"]["labels"], &slice["metadata"]["ownerReferences"]);
        json!([labels, owners, slice["addressType"], slice["ports"], slice["endpoints"]])
    };
    Ok(comparable(slices.iter().map(brief).collect()))
}

#[test]
fn a_service_lists_its_pods_by_port_and_readiness() {
    on_both(|stage| {
        let node = stage.add_node("a", json!({"topology.kubernetes.io/zone": "north"}));
        let spec =
            json!({"clusterIP": "None", "selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "http"}]});
        stage.here("v1/services").create("web", json!({"metadata": {"labels": {"team": "a"}}, "spec": spec}));
        let empty = eventually("there is an empty slice", || slices(stage, [0, 0]));

        let pods = [(1, 8080, "True"), (2, 8080, "False"), (3, 9090, "True")].map(|(number, port, ready)| {
            let mut pod = web_pod(json!({"nodeName": node, "hostname": format!("h{number}"), "subdomain": "web"}));
            pod["spec"]["containers"][0]["ports"] = json!([{"name": "http", "containerPort": port}]);
            let (ip, conditions) = (format!("10.1.0.{number}"), json!([{"type": "Ready", "status": ready}]));
            let status = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions});
            (stage.here(PODS).create(&format!("p{number}"), pod), status)
        });
        // Reports are repeated, since a real cluster overrules them once it finds that the node is silent.
        let report = || pods.iter().for_each(|(pod, status)| stage.report(pod, status.clone()));
        let observe = |counts, listed: usize| {
            eventually("the endpoints follow the pods", || {
                report();
                let endpoints = stage.here("v1/endpoints").get("web").unwrap_or_default();
                let subsets = comparable(endpoints["subsets"].clone());
                let has_all = subsets.to_string().matches("10.1.0.").count() == listed;
                Some((
                    slices(stage, counts).ok().filter(|_| has_all)?,
                    subsets,
                    endpoints["metadata"]["labels"].clone(),
                ))
            })
        };
        let full = observe([2, 1], 3);
        stage.here(PODS).delete_with(name(&pods[0].0), json!({"gracePeriodSeconds": 3600}));
        let draining = observe([1, 2], 2);

        stage.here("v1/services").delete("web");
        stage.here("v1/endpoints").await_gone("web");
        eventually("the slices are gone", || stage.here(SLICES).list().is_empty());
        stage.cluster_wide("v1/nodes").delete(&node);
        (empty, full, draining)
    });
}

#[test]
fn endpoints_written_by_hand_are_mirrored() {
    on_both(|stage| {
        let subset = json!({
            "addresses": [{"ip": "10.2.0.1", "hostname": "one"}, {"ip": "fd00::1"}],
            "notReadyAddresses": [{"ip": "10.2.0.2"}],
            "ports": [{"port": 5432}],
        });
        stage.here("v1/endpoints").create("db", json!({"metadata": {"labels": {"team": "a"}}, "subsets": [subset]}));
        stage.here("v1/services").create("db", json!({"spec": {"ports": [{"port": 5432}]}}));
        let mirrored = eventually("they are mirrored", || slices(stage, [2, 1]));
        let skip = json!({"metadata": {"labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}}});
        stage.here("v1/endpoints").patch("db", skip);
        eventually("the slices are gone", || stage.here(SLICES).list().is_empty());
        mirrored
    });
}
