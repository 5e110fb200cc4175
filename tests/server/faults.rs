//! Faults on demand, and the least roles for what a user did.

use lodger_harness::{Client, Request, eventually, tools};
use serde_json::{Value, json};

use crate::{SECRETS, SHARED, assert_contains, named, refused, start};

fn add(tenant: &str, rule: &str) {
    SHARED.cli(&format!("fault add {tenant} {rule}")).run();
}

fn log(tenant: &str) -> Vec<Value> {
    SHARED.cli(&format!("fault log {tenant} -o json")).json()["faults"].as_array().unwrap().clone()
}

fn creates(client: &Client, count: usize) -> Vec<u16> {
    (0..count).map(|_| client.post(SECRETS, &json!({"metadata": {"generateName": "s"}})).code).collect()
}

#[test]
fn a_rule_fails_what_it_matches_so_often_and_in_its_tenant_alone() {
    let (own, other) = (SHARED.tenant("faulty").client(), SHARED.tenant("sound").client());
    add("faulty", "409 --resource secrets --verb create --skip 1 --count 1");
    add("faulty", "429 --resource secrets --verb create --skip 1 --count 1");
    add("faulty", "500 --resource secrets --user jo");
    assert_eq!(creates(&other, 3), [201; 3]);
    assert_eq!(own.post("/api/v1/namespaces/default/configmaps", &named("a")).code, 201);
    assert_eq!(creates(&own, 4), [201, 409, 429, 201]);
    assert_eq!(own.get(SECRETS).ok()["items"].as_array().unwrap().len(), 2);
    let as_jo = Request::get(SECRETS).header("impersonate-user", "jo").header("impersonate-group", "system:masters");
    assert_eq!(own.send(as_jo).code, 500);
    let reported: Vec<_> = log("faulty").iter().map(|own| json!([own["fault"], own["rule"], own["verb"]])).collect();
    assert_eq!(
        json!(reported),
        json!([["Conflict", 0, "create"], ["TooManyRequests", 1, "create"], ["InternalError", 2, "list"]])
    );

    for (rule, cause) in [
        ("delay", "say how long"),
        ("conflict --verb get", "Unsupported value"),
        ("500 --probability 2", "at most 1"),
        ("500 --resource Pod", "must be a plural"),
    ] {
        refused(SHARED.cli(&format!("fault add faulty {rule}")), &[cause]);
    }
}

#[test]
fn a_seed_repeats_its_faults() {
    let run = |name: &str, seed: u32| {
        let client = SHARED.tenant(name).client();
        add(name, &format!("internal-error --probability 0.5 --seed {seed}"));
        creates(&client, 40)
    };
    let first = run("seeded", 7);
    assert!(first.contains(&201) && first.contains(&500));
    assert_eq!(first, run("seeded-again", 7));
    assert_ne!(first, run("seeded-otherwise", 8));
    assert_eq!(log("seeded").len(), first.iter().filter(|code| **code == 500).count());
}

#[test]
fn a_lost_reply_is_a_write_that_was_made() {
    let tenant = SHARED.tenant("losing");
    add("losing", "lost-reply --resource secrets");
    for (name, client) in [("two", tenant.client()), ("one", tenant.http1_client())] {
        assert!(client.try_send(Request::new("POST", SECRETS).json(&named(name))).is_err());
        assert_eq!(tenant.client().get(&format!("{SECRETS}/{name}")).code, 200);
    }
}

#[test]
fn open_watches_are_cut_expired_and_late() {
    let tenant = SHARED.tenant("watched");
    let (client, watching) = (tenant.client(), format!("{SECRETS}?watch=1"));
    let mut cut = client.stream(&watching);
    add("watched", "cut-watch --count 1");
    assert!(!matches!(cut.try_line(), Ok(Some(_))));

    let mut expired = client.stream(&watching);
    add("watched", "expired-watch --count 1");
    let event = expired.event();
    assert_eq!(json!([event["type"], event["object"]["code"]]), json!(["ERROR", 410]));

    add("watched", "late-watch --delay 300ms");
    add("watched", "delay --verb create --delay 200ms");
    let (mut late, start) = (client.stream(&watching), std::time::Instant::now());
    client.post(SECRETS, &named("late")).ok();
    assert_eq!(late.event()["object"]["metadata"]["name"], "late");
    assert!(start.elapsed().as_millis() >= 500, "neither can be early");
}

#[test]
fn controllers_meet_no_fault() {
    let spec = json!({"simulation": {"nodePools": [{}]}, "faults": [{"fault": "InternalError", "resources": ["pods", "pods/status", "replicasets"]}]});
    let client = SHARED.tenant_with("controlled", spec).client();
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let deployments = "/apis/apps/v1/namespaces/default/deployments";
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
    client.post(deployments, &json!({"metadata": {"name": "web"}, "spec": spec})).ok();
    eventually("it rolls out", || client.get(&format!("{deployments}/web")).ok()["status"]["readyReplicas"] == 1);
    assert_eq!(log("controlled").len(), 0);
    assert_eq!(client.get("/api/v1/pods").code, 500);
    SHARED.cli("fault clear controlled").run();
    assert_eq!(client.get("/api/v1/pods").code, 200);
}

#[test]
fn the_least_roles_allow_what_the_user_did_and_no_more() {
    if !tools::available(&["kubectl"]) {
        return;
    }
    let lodger = start();
    let admin = lodger.tenant("acme");
    admin.kubectl("create clusterrolebinding all --clusterrole cluster-admin --user jo").run();
    let jo = lodger.kubeconfig("tenant kubeconfig acme --user jo").client();
    let work = || [creates(&jo, 1)[0], jo.get("/api/v1/namespaces").code, jo.get("/apis/apps/v1/deployments").code];
    assert_eq!(work(), [201, 200, 200]);
    let roles = lodger.cli("doctor acme --rbac jo").run();
    assert_contains(&roles, &["kind: ClusterRole", "kind: RoleBinding"]);
    admin.kubectl("delete clusterrolebinding all").run();
    assert_eq!(work(), [403; 3]);
    admin.kubectl("apply -f -").stdin(roles).run();
    assert_eq!(work(), [201, 200, 200]);
    assert_eq!([jo.get(SECRETS).code, jo.post("/api/v1/namespaces/kube-system/secrets", &named("a")).code], [403; 2]);
}
