//! The operator's hooks, on tenants' requests and on the way to the host.

use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use lodger_harness::{Cluster, Daemon, Level, Request, Scratch, eventually, free_port};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::servers::serve;
use crate::world::{BINARY, Mode, World, least_rights, object, plain_pod, pod, service, start};

/// `config` is YAML in block style.
fn world(host: &'static Cluster, name: &str, config: &str) -> World {
    let host_flags = least_rights(host, name, Mode::Shared, &json!({}));
    std::fs::write(&host_flags[1], config).unwrap();
    World { host, lodger: start(&host_flags), host_flags }
}

#[test]
fn the_example_refuses_floating_tags_and_rewrites_images_out_of_the_tenants_sight() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let (folder, address) = (Scratch::new("hook"), format!("127.0.0.1:{}", free_port()));
    let mut command = folder.command(std::path::Path::new(BINARY).with_file_name("examples/hook"));
    command.args([&address, "test.local"]);
    let mut hook = Daemon::start(command, folder.path("hook.log"));
    hook.await_that("it listens", |_| TcpStream::connect(&address).is_ok());
    let hooks = include_str!("../../examples/hook.yaml").replace("127.0.0.1:9443", &address);
    let world = world(host, "exemplary", &format!("{hooks}isolation: {{cachedImages: ['*']}}\n"));
    let tenant = world.tenant("hooked");
    let complaint = tenant.apply(&[pod("loose", json!({}), json!({"image": "busybox"}))]).fails();
    assert!(
        complaint.contains(r#""fixed-tags" denied the request: hooked must give busybox a fixed tag"#),
        "{complaint}"
    );
    assert_eq!(tenant.kubectl("get validatingwebhookconfigurations,mutatingwebhookconfigurations -o name").run(), "");

    tenant.run(&[pod("web", json!({}), json!({"image": "busybox:1"}))]);
    let images = |list: &str| {
        [tenant.get("pods", "web"), tenant.copy_of("pods", "web")].map(|own| own["spec"][list][0]["image"].clone())
    };
    assert_eq!(images("containers"), ["busybox:1", "test.local/busybox:1"]);
    tenant.kubectl("debug web --profile=baseline --image=busybox:1 -- true").run();
    assert_eq!(images("ephemeralContainers"), ["busybox:1", "test.local/busybox:1"]);
    tenant.kubectl("set image pod/web main=busybox:2").run();
    assert_eq!(images("containers"), ["busybox:2", "test.local/busybox:2"]);
    tenant.on_copy(&tenant.copy_of("pods", "web"), "set image {} main=edited:1").run();
    eventually("an edit is undone, to the hook's image", || images("containers")[1] == "test.local/busybox:2");

    tenant.kubectl("create deployment loose --image=busybox:latest").run();
    eventually("a controller's pods are refused too", || {
        tenant.kubectl("describe replicasets").run().contains("fixed-tags")
    });
}

#[test]
fn hooks_have_the_last_word_a_deadline_and_a_failure_policy() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let (port, authority) = serve(move |uri, mut review| {
        let request = review["request"].take();
        let patching = |path: &str, value: &str| {
            let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)})
        };
        review["response"] = match (uri.path(), request["object"]["metadata"]["name"].as_str().unwrap_or_default()) {
            ("/hang", _) => loop {
                std::thread::park();
            },
            ("/garble", _) => patching("/kind", "Other"),
            ("/stamp", _) => patching("/data/stamp", "operator"),
            ("/tenants", _) => patching("/data/stamp", "tenant"),
            ("/down", name) if name.starts_with("stolen") => patching("/metadata/labels/lodger.dev~1tenant", "other"),
            ("/down", name) if name.starts_with("barred") => {
                json!({"allowed": false, "status": {"message": format!("{name} is barred")}})
            }
            ("/down", _) => patching("/metadata/labels/cost-centre", "7"),
            _ => json!({"allowed": false}),
        };
        review["response"]["uid"] = request["uid"].clone();
        noted.lock().push(request);
        review
    });
    let ca_file = Scratch::of_process().write("hooks-ca.pem", BASE64_STANDARD.decode(&authority).unwrap());
    let hook = |path: &str, operations: Value, resources: Value, more: Value| {
        let rules = json!([{"operations": operations, "apiGroups": ["*"], "resources": resources}]);
        let url = format!("https://localhost:{port}/{}", path.split('-').next().unwrap());
        let mut hook = json!({"name": path, "stage": "Request", "url": url, "caFile": ca_file, "rules": rules, "timeoutSeconds": 30});
        json_patch::merge(&mut hook, &more);
        hook
    };
    let hooks = [
        hook("stamp", json!(["CREATE"]), json!(["configmaps"]), json!({"mutating": true, "tenants": ["watched"]})),
        hook("deny", json!(["CONNECT", "DELETE"]), json!(["pods/exec", "secrets", "tenants"]), json!({})),
        hook(
            "hang-open",
            json!(["*"]),
            json!(["limitranges"]),
            json!({"timeoutSeconds": 1, "failurePolicy": "Ignore"}),
        ),
        hook("hang-shut", json!(["*"]), json!(["podtemplates"]), json!({"timeoutSeconds": 1})),
        hook("garble", json!(["CREATE"]), json!(["secrets"]), json!({"mutating": true, "failurePolicy": "Ignore"})),
        hook("down", json!(["*"]), json!(["services"]), json!({"stage": "Host", "mutating": true})),
    ];
    let world = world(host, "hooking", &json!({"hooks": hooks, "endpointRanges": ["127.0.0.1/32"]}).to_string());
    let (tenant, other) = (world.tenant("watched"), world.tenant("unwatched"));
    let rule = json!({"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]});
    let own = json!({"webhooks": [{
        "name": "own.tenant.test", "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "reinvocationPolicy": "IfNeeded", "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/tenants"), "caBundle": authority},
    }]});
    for (tenant, expected) in [(&other, "tenant"), (&tenant, "operator")] {
        tenant
            .apply(&[object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "own", own.clone())])
            .run();
        let map = json!({"metadata": {"name": "a"}, "data": {"a": "b"}});
        let disguised = Request::new("POST", "/api/v1/namespaces/default/configmaps")
            .json(&map)
            .header("impersonate-user", "jo")
            .header("impersonate-group", "system:masters")
            .header("impersonate-extra-lodger.dev%2ftenant", "forged");
        assert_eq!(tenant.api.client().send(disguised).ok()["data"]["stamp"], expected);
    }
    let asker = seen.lock().last().unwrap()["userInfo"].clone();
    assert_eq!((&asker["username"], &asker["extra"]["lodger.dev/tenant"]), (&json!("jo"), &json!(["watched"])));

    tenant.apply(&[plain_pod("web"), object("v1", "Secret", "kept", json!({}))]).run();
    assert!(tenant.kubectl("delete secret kept").fails().contains(r#""deny" denied"#));
    let exec = tenant
        .api
        .client()
        .get("/api/v1/namespaces/default/pods/web/exec?command=true&stdout=true")
        .text()
        .into_owned();
    assert!(exec.contains("denied the request"), "{exec}");
    tenant.apply(&[object("v1", "LimitRange", "open", json!({}))]).run();
    let shut = tenant
        .apply(&[object("v1", "PodTemplate", "shut", json!({"template": {"spec": plain_pod("a")["spec"]}}))])
        .fails();
    assert!(shut.contains(r#"failed calling webhook "hang-shut""#) && !shut.contains(&port.to_string()), "{shut}");
    assert_eq!(world.lodger.log().matches("no answer in 1s").count(), 2);

    tenant.apply(&[service("web", "web", json!({}))]).run();
    assert_eq!(tenant.copy_of("services", "web")["metadata"]["labels"]["cost-centre"], "7");
    assert_eq!(tenant.get("services", "web")["metadata"]["labels"], Value::Null);
    tenant.apply(&[service("web", "another", json!({}))]).run();
    let sent: Vec<_> = seen.lock().iter().filter(|own| own["kind"]["kind"] == "Service").cloned().collect();
    assert_eq!(Vec::from_iter(sent.iter().map(|own| &own["operation"])), ["CREATE", "UPDATE"]);
    assert_eq!(
        (&sent[1]["namespace"], &sent[1]["oldObject"]["metadata"]["name"]),
        (&json!("hooking"), &sent[0]["name"])
    );
    assert!(tenant.apply(&[service("barred", "web", json!({}))]).fails().contains(": barred is barred"));
    assert!(tenant.apply(&[service("stolen", "web", json!({}))]).fails().contains(r#"failed calling webhook "down""#));
    assert_eq!(tenant.copied("services"), ["web"]);
    world.lodger.cli("tenant delete unwatched --wait").run();
}
