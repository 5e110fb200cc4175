//! Which addresses Lodger dials for a tenant. Every address here is that of a listener of the test's own.

use lodger_harness::{BUSYBOX, Cluster, Level, Lodger, NODE_IP, Scratch, eventually};
use serde_json::{Value, json};

use crate::server::{Answer, Server, Setup};
use crate::side::{BINARY, LODGER, REGISTRATION, Side, only};
use crate::webhooks::webhook;

const REFUSAL: &str = "outside the addresses that tenants may have Lodger call";
const WAYS: [&str; 4] = ["address", "name", "alias", "endpoint"];

fn server(namespace: &str, address: Option<&str>) -> Server {
    let names = ["alias", "endpoint", "pods"].map(|name| format!("{name}.{namespace}.svc")).to_vec();
    Server::start(Setup { names, address: address.map(|own| own.parse().unwrap()), ..Setup::default() }, webhook)
}

fn register(side: &Side, hooks: Vec<(&str, Value)>) {
    let hooks: Vec<_> = hooks.into_iter().map(|(case, client)| side.webhook(case, client, only(case))).collect();
    let configuration = json!({"metadata": {"name": "guarded"}, "webhooks": hooks});
    side.client.post(&format!("{REGISTRATION}/validatingwebhookconfigurations"), &configuration).ok();
}

fn service(side: &Side, server: &Server, name: &str, spec: Value) -> Value {
    side.client.post(&side.path("services"), &json!({"metadata": {"name": name}, "spec": spec})).ok();
    let service = json!({"namespace": side.name, "name": name, "port": server.address.port(), "path": "/deny"});
    json!({"service": service, "caBundle": server.ca_bundle})
}

/// Names the server in each of the [`WAYS`].
fn point_at(side: &Side, server: &Server) {
    let (ip, port) = (server.address.ip(), server.address.port());
    let slice = json!({
        "metadata": {"name": "own", "labels": {"kubernetes.io/service-name": "endpoint"}},
        "addressType": "FQDN", "endpoints": [{"addresses": [ip]}], "ports": [{"port": port}],
    });
    side.client.post(&format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", side.name), &slice).ok();
    let clients = [
        server.at("/deny"),
        json!({"url": format!("https://localhost:{port}/deny"), "caBundle": server.ca_bundle}),
        service(side, server, "alias", json!({"type": "ExternalName", "externalName": "localhost"})),
        service(side, server, "endpoint", json!({"ports": [{"port": port}]})),
    ];
    register(side, WAYS.into_iter().zip(clients).collect());
}

#[test]
fn a_gateway_that_others_can_reach_dials_only_the_operators_ranges() {
    let config = |name, ranges| Scratch::of_process().write(name, format!("endpointRanges: [{ranges}]\n"));
    // Loopback is allowed by default only while Lodger says that it is on loopback itself.
    let flags = |config| ["--advertise-address", NODE_IP, "--config", config];
    let Some(_network) = Cluster::shared(Level::Node) else { return };
    let (elsewhere, here) = (config("elsewhere.yaml", "127.0.0.2/32"), config("here.yaml", "127.0.0.1/32"));
    let (mut lodger, server) = (Lodger::start(BINARY, &flags(&elsewhere)), server("guarded", None));
    let mut side = Side::tenant(&lodger, "guarded");
    point_at(&side, &server);
    for way in WAYS {
        let response = side.create(way, json!({}));
        assert!(response.text().contains(REFUSAL), "{way}: {response:?}");
    }
    assert_eq!(server.connections(), 0);
    lodger.restart_with(&flags(&here));
    side.client = side.admin.client();
    for way in WAYS {
        let response = side.create(way, json!({}));
        assert!(response.text().contains("not today"), "{way}: {response:?}");
    }
}

#[test]
fn with_a_host_a_service_reaches_the_tenants_pods_and_nothing_else_is_dialled() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let lodger = Lodger::start(BINARY, &["--host-kubeconfig", host.admin().path(), "--advertise-address", NODE_IP]);
    let (side, behind_pod, local) =
        (Side::tenant(&lodger, "hosted"), server("hosted", Some(NODE_IP)), server("hosted", None));
    let cached = json!({"spec": {"isolation": {"cachedImages": [BUSYBOX]}}});
    lodger.admin().kubectl("patch tenant hosted --type=merge -p").arg(cached.to_string()).run();
    lodger.cli("tenant kubeconfig hosted").run();
    // The image has no TLS server, so the pod passes its connections on to the test's.
    let command = format!("exec nc -ll -p 8443 -e nc {NODE_IP} {}", behind_pod.address.port());
    side.admin
        .kubectl(&format!("-n hosted run hook --labels=app=hook --image={BUSYBOX} --command -- sh -c"))
        .arg(command)
        .run();
    let spec = json!({"selector": {"app": "hook"}, "ports": [{"port": behind_pod.address.port(), "targetPort": 8443}]});
    let pods = service(&side, &behind_pod, "pods", spec);
    register(&side, vec![("pods", pods), ("node", behind_pod.at("/deny")), ("local", local.at("/deny"))]);
    for way in ["node", "local"] {
        assert!(side.create(way, json!({})).text().contains(REFUSAL), "{way}");
    }
    assert_eq!(behind_pod.connections() + local.connections(), 0);
    side.await_refusal("pods", "not today");
}

#[test]
fn a_redirect_to_another_server_is_not_followed() {
    let (side, target) = (Side::tenant(&LODGER, "redirected"), server("redirected", None));
    let url = format!("https://{}/allow", target.address);
    let redirecting = Server::start(Setup::default(), move |_| Answer::Redirect(url.clone()));
    register(&side, vec![("one", redirecting.at("/"))]);
    assert!(side.create("one", json!({})).text().contains("to the same server is followed"));
    assert_eq!(target.connections(), 0);
}

#[test]
fn calls_share_a_connection() {
    let (side, server) = (Side::tenant(&LODGER, "pooled"), server("pooled", None));
    register(&side, vec![("one", server.at("/deny"))]);
    eventually("a call needs no new connection", || {
        let before = server.connections();
        assert!(side.create("one", json!({})).text().contains("not today"));
        server.connections() == before
    });
}
