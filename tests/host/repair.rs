//! Drift on the host, and what is left when a data folder is lost.

use lodger_harness::{Cluster, Level, Lodger, NODE_IP, eventually};
use serde_json::{Value, json};

use crate::world::{BINARY, Mode, World, in_both_modes, least_rights, object, plain_pod, pod, service, start};

in_both_modes!(edits_and_deletions_by_hand_are_undone);
fn edits_and_deletions_by_hand_are_undone(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let tenant = world.tenant("drift");
    let map = object("v1", "ConfigMap", "settings", json!({"data": {"A": "1"}}));
    tenant.run(&[
        map,
        service("web", "web", json!({})),
        pod("web", json!({}), json!({"envFrom": [{"configMapRef": {"name": "settings"}}]})),
    ]);

    let map = tenant.copy_of("configmaps", "settings");
    tenant.on_copy(&map, "patch {} -p").arg(r#"{"data": {"A": "2", "B": "3"}}"#).run();
    eventually("the data is restored", || tenant.copy_of("configmaps", "settings")["data"] == map["data"]);

    let before = tenant.copy_of("services", "web");
    tenant.on_copy(&before, "delete {} --wait=false").run();
    let after = eventually("it is made again", || {
        Some(tenant.copy_of("services", "web")).filter(|after| after["metadata"]["uid"] != before["metadata"]["uid"])
    });
    assert_eq!(after["spec"], before["spec"]);

    let copy = tenant.copy_of("pods", "web");
    tenant.on_copy(&copy, "patch {} --type merge -p").arg(r#"{"metadata": {"labels": null}}"#).run();
    assert_eq!(tenant.copy_of("pods", "web")["metadata"]["labels"], copy["metadata"]["labels"]);

    let forged = json!({"status": {"podIP": "192.0.2.1", "podIPs": [{"ip": "192.0.2.1"}]}});
    tenant.kubectl("patch pod web --subresource status --type merge -p").arg(forged.to_string()).run();
    eventually("the host's status stands", || tenant.get("pods", "web")["status"]["podIP"] == copy["status"]["podIP"]);
}

#[test]
fn a_pod_that_vanishes_fails_and_is_not_started_again() {
    let Some(mut world) = World::own("vanishing", Mode::Shared, &json!({})) else { return };
    let api = world.lodger.tenant("acme");
    let mut held = plain_pod("web");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    api.client().post("/api/v1/namespaces/default/pods", &held).ok();
    api.kubectl("wait --for=condition=Ready --timeout=180s pod/web").run();
    world.lodger.kill();
    world.host.admin().kubectl("-n vanishing delete pods --all --force").run();
    world.lodger.restart();
    let ended = eventually("it is being deleted", || {
        Some(api.kubectl("get pod web -o json").json()).filter(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    });
    assert_eq!((&ended["status"]["phase"], &ended["status"]["reason"]), (&json!("Failed"), &json!("RemovedFromHost")));
    api.kubectl("patch pod web -p").arg(r#"{"metadata": {"finalizers": null}}"#).run();
    assert_eq!(api.kubectl("get pods -o name").run(), "");
    eventually("the host is clean", || {
        world.host.admin().kubectl("-n vanishing get pods,secrets -o name").run().is_empty()
    });
}

#[test]
fn a_pod_from_before_there_was_a_host_can_be_deleted() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let mut lodger = Lodger::start(BINARY, &[]);
    let api = lodger.tenant("acme");
    api.client().post("/api/v1/namespaces/default/pods", &plain_pod("web")).ok();
    let flags = least_rights(host, "latecomer", Mode::Shared, &json!({}));
    lodger.restart_with(&flags.iter().map(String::as_str).chain(["--advertise-address", NODE_IP]).collect::<Vec<_>>());
    api.client().delete("/api/v1/namespaces/default/pods/web").ok();
    assert_eq!(api.client().get("/api/v1/namespaces/default/pods/web").code, 404);
}

#[test]
fn another_data_folder_deletes_nothing_until_it_is_told_to() {
    let Some(mut world) = World::own("inherited", Mode::Shared, &json!({})) else { return };
    let host = world.host.admin();
    let on_host = || host.kubectl("-n inherited get pods,secrets,services -o name -l lodger.dev/tenant=acme").run();
    world.lodger.tenant("acme").client().post("/api/v1/namespaces/default/pods", &plain_pod("web")).ok();
    let copy = host.kubectl("-n inherited get pods -o json").json()["items"][0]["metadata"].take();
    let owner = world.lodger.cli(&format!("host whois pod/{} -o json", copy["name"].as_str().unwrap())).json()["items"]
        [0]
    .take();
    assert_eq!(
        ["kind", "tenant", "namespace", "name"].map(|field| owner[field].clone()),
        ["Pod", "acme", "default", "web"]
    );
    let operators = json!({"metadata": {"name": "made-by-an-operator", "labels": copy["labels"], "annotations": copy["annotations"]}});
    host.client().post("/api/v1/namespaces/inherited/secrets", &operators).ok();
    assert_eq!(world.lodger.cli("host prune").run(), "There are no leftovers.\n");
    let before = on_host();
    world.lodger.kill();

    let fresh = start(&world.host_flags);
    fresh.tenant("acme").client().post("/api/v1/namespaces/default/services", &service("own", "web", json!({}))).ok();
    fresh.cli("tenant delete acme --wait").run();
    let leftovers = fresh.cli("host prune -o json").json()["items"].take();
    let kinds: Vec<&Value> = leftovers
        .as_array()
        .unwrap()
        .iter()
        .filter(|left| left["tenant"] == "acme")
        .map(|left| &left["kind"])
        .collect();
    assert_eq!(kinds, ["Pod", "ConfigMap", "Secret"]);
    assert_eq!(on_host(), before);

    fresh.cli(&format!("host prune --delete {}", owner["installation"].as_str().unwrap())).run();
    eventually("only the operator's Secret is left", || on_host() == "secret/made-by-an-operator\n");
    assert_eq!(host.kubectl("-n inherited get services -o name").run().lines().count(), 2);
}
