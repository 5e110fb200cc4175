//! Aggregated APIs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper_util::rt::TokioIo;
use lodger_harness::{Lodger, Request, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::server::{Answer, Seen, Server, Setup};
use crate::side::{BINARY, LODGER, Side, compare};

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

fn api(seen: &Seen) -> Answer {
    let resources = json!([
        {"name": "kites", "singularName": "kite", "namespaced": true, "kind": "Kite", "verbs": ["get", "list"], "shortNames": ["kt"]},
        {"name": "kites/line", "singularName": "", "namespaced": true, "kind": "Line", "verbs": ["get"]},
    ]);
    let header = |name| seen.headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect::<Vec<_>>();
    match seen.path.split('/').skip(1).collect::<Vec<_>>().as_slice() {
        ["apis", group, "v1"] => Answer::Json(
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{group}/v1"), "resources": resources}),
        ),
        ["openapi", "v3", "apis", ..] => {
            Answer::Json(json!({"openapi": "3.0.0", "info": {"title": "Kites", "version": "1"}, "paths": {}}))
        }
        ["openapi", "v2"] => Answer::Json(json!({
            "swagger": "2.0", "info": {"title": "Kites", "version": "1"},
            "paths": {"/apis/kites.test/v1/kites": {"get": {"operationId": "listKites", "responses": {
                "200": {"description": "OK", "schema": {"$ref": "#/definitions/test.kites.v1.Kite"}},
            }}}, "/apis/foreign.test/v1/kites": {}},
            "definitions": {"test.kites.v1.Kite": {
                "type": "object", "properties": {"tail": {"type": "string", "description": "What trails behind."}},
                "x-kubernetes-group-version-kind": [{"group": "kites.test", "version": "v1", "kind": "Kite"}],
            }},
        })),
        [.., "kites"] if seen.query.contains("watch") => Answer::Stream(json!({"type": "ADDED"})),
        [.., "line"] => Answer::Echo,
        [.., "moved"] => Answer::Redirect("/elsewhere".into()),
        [.., "kites"] => Answer::Json(json!({
            "kind": "KiteList", "apiVersion": "v1", "items": [], "query": seen.query, "sent": seen.body,
            "user": header("x-remote-user"), "groups": header("x-remote-group"), "forged": header("x-remote-extra-forged"),
            "extra": header("x-remote-extra-a.test%2fb"), "leaked": [header("authorization"), header("impersonate-user")],
        })),
        _ => Answer::Text(404, "{}".into()),
    }
}

/// Hands `v1` of the group `NAME.test` to the Service `api`, which is not there yet.
pub fn register(side: &Side, port: u16, ca_bundle: &str) {
    let (group, service) =
        (format!("{}.test", side.name), json!({"namespace": side.name, "name": "api", "port": port}));
    let spec = json!({
        "group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10, "service": service, "caBundle": ca_bundle,
    });
    side.client.post(API_SERVICES, &json!({"metadata": {"name": format!("v1.{group}")}, "spec": spec})).ok();
}

pub fn add_service(side: &Side) {
    let alias = json!({"metadata": {"name": "api"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    side.client.post(&side.path("services"), &alias).ok();
}

pub fn await_condition(side: &Side, reason: &str) -> Value {
    eventually(reason, || {
        let condition =
            side.client.get(&format!("{API_SERVICES}/v1.{}.test", side.name)).ok()["status"]["conditions"][0].clone();
        if condition["reason"] == reason { Ok(condition) } else { Err(condition) }
    })
}

fn await_discovery(side: &Side, freshness: &str) -> Value {
    eventually(freshness, || {
        let list = side.client.send(Request::get("/apis").header("accept", AGGREGATED)).ok();
        let own = list["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|group| group["metadata"]["name"] == format!("{}.test", side.name));
        own.filter(|group| group["versions"][0]["freshness"] == freshness).cloned()
    })
}

pub fn setup(name: &str) -> Setup {
    Setup { names: vec![format!("api.{name}.svc")], ..Setup::default() }
}

#[test]
fn an_aggregated_api_is_discovered_and_proxied() {
    let server = Server::start(setup("kites"), api);
    compare("kites", |side| {
        let kites = "/apis/kites.test/v1/namespaces/kites/kites";
        register(side, server.address.port(), &server.ca_bundle);
        side.note("no service", await_condition(side, "ServiceNotFound"));
        eventually("it is unavailable", || side.client.get(kites).code == 503);
        add_service(side);
        side.note("available", await_condition(side, "Passed"));
        eventually("it is proxied", || side.client.get(kites).is_success());
        side.note("aggregated discovery", await_discovery(side, "Current"));
        for path in ["/apis/kites.test", "/apis/kites.test/v1"] {
            side.expect(path, 200, &side.client.get(path));
        }
        let groups = side.client.get("/apis").ok();
        side.note(
            "groups",
            groups["groups"].as_array().unwrap().iter().find(|group| group["name"] == "kites.test").unwrap().clone(),
        );
        let request = Request::new("POST", &format!("{kites}?a=b%26c")).json(&json!({"colour": "red"}));
        let response =
            side.send(request.header("x-remote-user", "mallory").header("impersonate-extra-a.test%2Fb", "c"));
        assert_eq!(response.ok()["user"], json!(["alice"]));
        side.expect("identity", 200, &response);
        side.expect("forbidden", 403, &side.client.send(Request::get(kites).header("impersonate-user", "bob")));
        assert_eq!(side.client.stream(&format!("{kites}?watch=1")).event()["type"], "ADDED");
        assert_eq!(side.client.get(&format!("{kites}/moved")).code, 502);
        assert!(side.admin.kubectl("api-resources --api-group=kites.test").run().contains("Kite"));
        let explain = || side.admin.kubectl("explain kites.tail --output plaintext-openapiv2").try_run();
        assert!(eventually("version 2 of OpenAPI describes it", explain).contains("What trails behind."));
        side.client.delete(&format!("{API_SERVICES}/v1.kites.test")).ok();
        eventually("it is gone", || {
            side.client.get(kites).code == 404 && !side.client.get("/apis").text().contains("kites")
        });
    });
}

#[test]
fn the_server_can_verify_the_gateway_and_take_upgrades() {
    let side = Side::tenant(&LODGER, "upgrades");
    let trust = side.client.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication").ok();
    let client_ca = trust["data"]["requestheader-client-ca-file"].as_str().map(String::from);
    let server = Server::start(Setup { client_ca, ..setup("upgrades") }, api);
    add_service(&side);
    register(&side, server.address.port(), &server.ca_bundle);
    await_condition(&side, "Passed");
    let kites = "/apis/upgrades.test/v1/namespaces/default/kites";
    assert_eq!(side.client.send(Request::get(kites).header("x-remote-extra-forged", "1")).ok()["forged"], json!([]));
    let echoed = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let config = kube::config::Kubeconfig::read_from(side.admin.path()).unwrap();
        let client =
            kube::Client::try_from(kube::Config::from_custom_kubeconfig(config, &Default::default()).await.unwrap());
        let request =
            http::Request::get(format!("{kites}/a/line")).header("connection", "Upgrade").header("upgrade", "echo");
        let response = client.unwrap().send(request.body(kube::client::Body::empty()).unwrap()).await.unwrap();
        let mut stream = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
        stream.write_u32(7).await.unwrap();
        stream.read_u32().await.unwrap()
    });
    assert_eq!(echoed, 7);
    assert!(server.take().iter().all(|seen| seen.is_certified));
}

#[test]
fn the_first_request_of_a_tenant_that_is_loaded_again_finds_its_api() {
    let (mut lodger, server) = (Lodger::start(BINARY, &[]), Server::start(setup("again"), api));
    let side = Side::tenant(&lodger, "again");
    add_service(&side);
    register(&side, server.address.port(), &server.ca_bundle);
    await_condition(&side, "Passed");
    lodger.restart();
    assert_eq!(side.admin.client().get("/apis/again.test/v1").ok()["resources"][0]["name"], "kites");
}

#[test]
fn one_that_hangs_is_stale_and_no_listing_waits_for_it() {
    let (side, hangs) = (Side::tenant(&LODGER, "hanging"), Arc::new(AtomicBool::new(false)));
    let switch = hangs.clone();
    let server = Server::start(
        setup("hanging"),
        move |seen| if switch.load(Ordering::SeqCst) { Answer::Hang } else { api(seen) },
    );
    add_service(&side);
    register(&side, server.address.port(), &server.ca_bundle);
    let resources = await_discovery(&side, "Current")["versions"][0]["resources"].take();
    let document = || {
        let index = side.client.get("/openapi/v3?timeout=32s").json();
        Some(side.client.get(index["paths"]["apis/hanging.test/v1"]["serverRelativeURL"].as_str()?).ok())
    };
    eventually("its OpenAPI is known", document);
    hangs.store(true, Ordering::SeqCst);
    let probe_now =
        |mark| side.client.patch(&side.path("services/api"), &json!({"metadata": {"labels": {"mark": mark}}})).ok();
    probe_now("a");
    assert_eq!(await_discovery(&side, "Stale")["versions"][0]["resources"], resources);
    assert!(await_condition(&side, "FailedDiscoveryCheck")["message"].as_str().unwrap().contains("deadline exceeded"));
    assert_eq!(document().unwrap()["info"]["title"], "Kites");
    for path in ["/apis/hanging.test/v1", "/apis/hanging.test/v1/kites"] {
        assert_eq!(side.client.get(path).code, 503);
    }
    side.admin.kubectl("create configmap unhindered").run();
    // Nothing of this API's can be deleted, so no namespace waits for it.
    side.admin.kubectl("create namespace brief").run();
    side.admin.kubectl("delete namespace brief").run();
    hangs.store(false, Ordering::SeqCst);
    probe_now("b");
    await_discovery(&side, "Current");
}

#[test]
fn the_gateway_shows_the_old_front_proxy_ca_until_it_retires_and_revocation_ends_a_stream() {
    let side = Side::tenant(&LODGER, "rotating");
    let trust = side.client.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication").ok();
    let client_ca = trust["data"]["requestheader-client-ca-file"].as_str().map(String::from);
    let server = Server::start(Setup { client_ca, ..setup("rotating") }, api);
    LODGER.cli("certs rotate front-proxy-ca --tenant rotating").run();
    add_service(&side);
    register(&side, server.address.port(), &server.ca_bundle);
    await_condition(&side, "Passed");
    let (kites, jo) = (
        "/apis/rotating.test/v1/kites",
        LODGER.kubeconfig("tenant kubeconfig rotating --user jo --group system:masters"),
    );
    let mut watch = jo.client().stream(&format!("{kites}?watch=1"));
    watch.event();
    LODGER.cli("tenant revoke rotating --user jo").run();
    assert_eq!((watch.line(), side.client.get(kites).code), (None, 200));
    LODGER.cli("certs rotate front-proxy-ca --tenant rotating --overlap 0").run();
    assert_eq!(side.client.get(kites).code, 503, "this server never learns of the new CA");
}
