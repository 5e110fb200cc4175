//! `lodger doctor`.

use serde_json::{Value, json};

use crate::aggregation::{await_condition, register};
use crate::conversion::{DEFINITIONS, definition};
use crate::server::{Server, Setup};
use crate::side::{LODGER, REGISTRATION, Side, only};
use crate::webhooks::webhook;

fn findings(tenant: &str) -> Vec<Value> {
    let mut diagnosis =
        LODGER.admin().client().get(&format!("/apis/lodger.dev/v1alpha1/tenants/{tenant}/diagnosis")).ok();
    serde_json::from_value(diagnosis["findings"].take()).unwrap()
}

fn report(tenant: &str) -> String {
    let output = LODGER.cli(&format!("doctor {tenant}")).output();
    assert_eq!(output.code, Some(1), "{}", output.stderr);
    output.stdout
}

#[test]
fn an_operator_is_told_the_definition_and_the_rule_that_it_lacks() {
    let side = Side::tenant(&LODGER, "operator");
    let rules = json!([{"apiGroups": ["doctor.test"], "resources": ["gauges"], "verbs": ["list"]}]);
    let operator = side.admin.service_account("operator", "manager", rules).client();
    let (own, all) = ("/apis/doctor.test/v1/namespaces/operator/gauges", "/apis/doctor.test/v1/gauges");
    let missing = operator.get(own);
    assert!(missing.code == 404 && missing.text().contains("gauges"), "{missing:?}");
    assert_eq!([operator.get(all).code, operator.get(all).code], [403, 403]);
    let text = report("operator");
    for expected in [
        "system:serviceaccount:operator:manager asked for \"gauges\"",
        "install the CustomResourceDefinition gauges.doctor.test",
        "may not list resource \"gauges\" in API group \"doctor.test\" at the cluster scope\n  Seen: 2x",
        "with a ClusterRole and a ClusterRoleBinding",
    ] {
        assert!(text.contains(expected), "{expected} is not in {text}");
    }
    side.client.post(DEFINITIONS, &definition("doctor.test", Value::Null)).ok();
    operator.get(own).ok();
    let left = findings("operator");
    assert_eq!(left.len(), 1, "{left:?}");
    let rule: Value = serde_json::from_str(left[0]["cure"].as_str().unwrap().split(' ').nth(1).unwrap()).unwrap();
    let role = json!({"metadata": {"name": "cure"}, "rules": [rule]});
    side.client.post("/apis/rbac.authorization.k8s.io/v1/clusterroles", &role).ok();
    side.admin.kubectl("create clusterrolebinding cure --clusterrole=cure --serviceaccount=operator:manager").run();
    operator.get(all).ok();
    assert!(LODGER.cli("doctor operator").run().starts_with("Nothing is wrong"));
}

#[test]
fn failing_webhooks_and_api_services_are_reported_until_they_are_mended() {
    let (side, server) = (Side::tenant(&LODGER, "ailing"), Server::start(Setup::default(), webhook));
    let mut hook = side.webhook("quiet", server.at("/broken"), only("one"));
    hook["failurePolicy"] = json!("Ignore");
    side.install("mutating", &server, vec![hook]);
    side.create("one", json!({})).ok();
    register(&side, server.address.port(), "");
    await_condition(&side, "ServiceNotFound");
    let text = report("ailing");
    assert!(text.contains("The webhook quiet.hooks.test fails") && text.contains("out of order"), "{text}");
    assert!(text.contains("v1.ailing.test is not available: service/api in \"ailing\" is not present"), "{text}");
    side.client.delete(&format!("{REGISTRATION}/mutatingwebhookconfigurations/ailing")).ok();
    side.client.delete("/apis/apiregistration.k8s.io/v1/apiservices/v1.ailing.test").ok();
    assert_eq!(findings("ailing"), [] as [Value; 0]);
    assert!(LODGER.cli("doctor nobody").fails().contains("\"nobody\" not found"));
}

#[test]
fn only_the_latest_failures_are_kept_and_their_text_stays_text() {
    let side = Side::tenant(&LODGER, "noisy");
    for number in 0..100 {
        side.client.get(&format!("/apis/noise.test/v1/n{number}%1B{}", "x".repeat(2000)));
    }
    let kept = findings("noisy");
    assert_eq!(kept.len(), 64);
    assert!(kept[0]["message"].as_str().unwrap().contains("n99") && kept[0].to_string().len() < 1500, "{}", kept[0]);
    assert!(!report("noisy").contains('\u{1b}'));
}
