//! Setting a host up: rights, versions, and what the operator shows to tenants.

use lodger_harness::{Cluster, Level, NODE_IP, NODE_NAME, Run, Scratch, eventually};
use serde_json::json;

use crate::networking::fetch;
use crate::world::{BINARY, Mode, World, least_rights, object, plain_pod, pod, service, start};

#[test]
fn a_missing_right_is_named_and_becomes_a_condition_until_it_is_granted() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let (admin, flags) = (host.admin(), least_rights(host, "lacking", Mode::Shared, &json!({})));
    let check = || Run::new(BINARY, &format!("host check {}", flags.join(" "))).output();
    assert_eq!(check().stdout, "The host is fit.\n");
    let role = admin.kubectl("-n lacking get role lacking-gateway -o json").json();
    let lesser = json!({"rules": serde_json::from_str::<serde_json::Value>(&role["rules"].to_string().replace("\"services\"", "\"none\"")).unwrap()});
    admin.kubectl("-n lacking patch role lacking-gateway --type merge -p").arg(lesser.to_string()).run();
    let expected = "the credential lacks get, list, watch, create, patch, delete on services in the namespace lacking";
    eventually("the check fails", || {
        Some(check()).is_some_and(|output| output.code == Some(1) && output.stdout.trim_end() == expected)
    });

    let lodger = start(&flags);
    let api = lodger.tenant("acme");
    let tenants = || lodger.admin().kubectl("get tenants -o wide").run();
    eventually("both tenants show it", || tenants().matches(expected).count() == 2);
    let refusal = api.client().post("/api/v1/namespaces/default/pods", &plain_pod("web"));
    assert!(refusal.code == 503 && refusal.text().contains("services"), "{}", refusal.text());

    admin
        .kubectl("-n lacking patch role lacking-gateway --type merge -p")
        .arg(json!({"rules": role["rules"]}).to_string())
        .run();
    eventually("the condition clears", || !tenants().contains("HostUnfit"));
    eventually("pods are accepted", || {
        api.client().post("/api/v1/namespaces/default/pods", &plain_pod("web")).is_success()
    });
    let door = admin.kubectl("-n lacking get services -l lodger.dev/gateway=api -o jsonpath={..clusterIP}").run();
    eventually("the tenant's Service has the gateway's address", || {
        api.kubectl("get service kubernetes -o jsonpath={..clusterIP}").run() == door
    });
    lodger.cli("tenant delete acme --wait").run();
}

#[test]
fn a_host_that_cannot_be_used_is_named_at_the_first_start() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let scratch = Scratch::new("unusable");
    let closed = scratch.write(
        "closed",
        std::fs::read_to_string(host.admin().path()).unwrap().replace(host.admin().server(), "https://127.0.0.1:1"),
    );
    for (flags, expected) in [
        (format!("--host-kubeconfig {closed}"), "Connection refused"),
        (format!("--host-kubeconfig {}", scratch.write("garbled", "clusters: 7")), "not a usable kubeconfig"),
        (
            format!("--host-kubeconfig {} --host-namespace absent", host.admin().path()),
            "the host has no namespace \"absent\"; create it",
        ),
    ] {
        let serve = format!(
            "serve --listen 127.0.0.1:0 --advertise-address {NODE_IP} --data-dir {} {flags}",
            scratch.subfolder()
        );
        let complaint = Run::new(BINARY, &serve).fails();
        assert!(complaint.contains(expected) && complaint.lines().count() == 1, "{complaint}");
    }
}

#[test]
fn the_operator_shows_nodes_and_classes_and_shares_objects() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let admin = host.admin();
    let password = object("v1", "Secret", "password", json!({"stringData": {"PASSWORD": "first"}}));
    let class = object("storage.k8s.io/v1", "StorageClass", "fast", json!({"provisioner": "test.local/none"}));
    let priority =
        object("scheduling.k8s.io/v1", "PriorityClass", "urgent", json!({"value": 9, "preemptionPolicy": "Never"}));
    admin.kubectl("create namespace platform").run();
    eventually("it has its account", || admin.kubectl("-n platform get serviceaccount default").try_run());
    for object in [plain_pod("postgres"), service("postgres", "postgres", json!({})), password, class, priority] {
        admin.kubectl("-n platform create -f -").stdin(object.to_string()).run();
    }
    let share = |kind, from, to| json!({"kind": kind, "from": {"namespace": "platform", "name": from}, "to": {"namespace": "default", "name": to}, "tenants": ["chosen"]});
    let settings = json!({
        "nodes": "All", "classes": ["StorageClass", "PriorityClass", "IngressClass", "RuntimeClass"],
        "shares": [share("Service", "postgres", "db"), share("Secret", "password", "db")],
    });
    let Some(world) = World::own("sharing", Mode::Shared, &settings) else { return };
    let (tenant, other) = (world.tenant("chosen"), world.tenant("passed-over"));
    eventually("they show", || {
        tenant
            .kubectl(&format!("get storageclass/fast priorityclass/urgent node/{NODE_NAME} service/db secret/db"))
            .try_run()
    });
    assert!(tenant.kubectl("get nodes -o wide").run().contains("containerd://"));
    tenant.run(&[pod(
        "client",
        json!({"priorityClassName": "urgent"}),
        json!({"envFrom": [{"secretRef": {"name": "db"}}]}),
    )]);
    assert_eq!(
        (fetch(&tenant, "client", "db"), tenant.shell("client", "echo $PASSWORD")),
        ("postgres".into(), "first".into())
    );
    assert_eq!(tenant.copy_of("pods", "client")["spec"]["priority"], 9);
    assert!(other.kubectl("get secret/db").fails().contains("not found"));

    admin.kubectl("-n platform patch secret password -p").arg(r#"{"stringData": {"PASSWORD": "next"}}"#).run();
    eventually("a change follows", || tenant.get("secrets", "db")["data"]["PASSWORD"] == "bmV4dA==");
    tenant.kubectl("delete service db --wait=false").run();
    eventually("a share comes back", || tenant.kubectl("get service db").try_run());
    admin.kubectl("delete storageclass fast").run();
    eventually("a deletion follows", || tenant.kubectl("get storageclass -o name").run().is_empty());
    admin.kubectl("-n platform delete pod postgres --wait=false").run();
}

#[test]
fn the_oldest_supported_host_takes_what_lodger_sends() {
    let Some(_network) = Cluster::shared(Level::Node) else { return };
    let Some(old) = Cluster::start_with(Level::Api, "kube-apiserver-1.31", &[]) else { return };
    let flags = least_rights(&old, "old", Mode::Shared, &json!({}));
    old.admin().kubectl("-n old create serviceaccount default").run();
    assert_eq!(Run::new(BINARY, &format!("host check {}", flags.join(" "))).run(), "The host is fit.\n");
    let lodger = start(&flags);
    let api = lodger.tenant("acme");
    for object in [plain_pod("web"), service("web", "web", json!({"type": "NodePort"}))] {
        api.kubectl("create -f -").stdin(object.to_string()).run();
    }
    let name = old.admin().kubectl("-n old get pods -o name").run();
    old.admin()
        .kubectl(&format!("-n old patch {} --subresource status -p", name.trim()))
        .arg(r#"{"status": {"phase": "Running"}}"#)
        .run();
    api.kubectl("wait --for=jsonpath={.status.phase}=Running --timeout=180s pod/web").run();
    api.kubectl("set image pod/web main=other").run();
    let too_new = pod("new", json!({"resources": {"limits": {"cpu": "1"}}}), json!({}));
    assert!(
        api.kubectl("create -f -").stdin(too_new.to_string()).fails().contains(r#"unknown field "spec.resources""#)
    );
    lodger.cli("tenant delete acme --wait").run();
    assert_eq!(old.admin().kubectl("-n old get pods,secrets,configmaps -o name").run(), "");
}
