//! The quota and the limit range.

use lodger_harness::eventually;
use serde_json::{Value, json};

use super::{DEFAULT, assert_refused, create, gated, idle, isolated, set};
use crate::world::{Mode, World, claim_spec, in_both_modes, object, service};

in_both_modes!(the_quota_holds_over_all_namespaces_under_a_race);
fn the_quota_holds_over_all_namespaces_under_a_race(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let tenant = isolated(world, "racing", json!({"quota": {"pods": 3}}));
    tenant.kubectl("create namespace second").run();
    let replies: Vec<_> = std::thread::scope(|scope| {
        let racers = (0..16).map(|number| {
            let (mut pod, tenant) = (idle(&format!("web-{number}")), &tenant);
            pod["metadata"]["namespace"] = json!(["default", "second"][number % 2]);
            scope.spawn(move || create(tenant, &pod))
        });
        racers.collect::<Vec<_>>().into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    let (created, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.is_success());
    assert_eq!((created.len(), tenant.on_host("pods").len()), (3, 3));
    for reply in refused {
        assert_refused(reply, "exceeded quota: tenant, requested: pods=1, used: pods=3, limited: pods=3");
    }
    let first = created[0].json()["metadata"].take();
    let first =
        format!("/api/v1/namespaces/{}/pods/{}", first["namespace"].as_str().unwrap(), first["name"].as_str().unwrap());
    tenant.api.client().patch(&format!("{first}/status"), &json!({"status": {"phase": "Succeeded"}})).ok();
    assert_refused(create(&tenant, &idle("on-a-lie")), "exceeded quota");
    tenant.api.client().delete(&first).ok();
    eventually("a deletion makes room", || create(&tenant, &idle("in-its-place")).is_success());
    set(&tenant, json!({"quota": {"pods": 4}}));
    eventually("a higher quota makes room", || create(&tenant, &idle("fourth")).is_success());

    if mode == Mode::Shared {
        return assert!(tenant.on_host("resourcequotas").is_empty());
    }
    let quota = tenant.copy_of("resourcequotas", "tenant");
    assert_eq!(quota["spec"], json!({"hard": {"pods": "4"}}));
    let home = quota["metadata"]["namespace"].as_str().unwrap();
    let beside = world.host.admin().kubectl(&format!("-n {home} run beside --image=none --dry-run=server")).fails();
    assert!(beside.contains("exceeded quota"), "{beside}");
    tenant.on_copy(&quota, "patch {} -p").arg(r#"{"spec": {"hard": {"pods": "99"}}}"#).run();
    eventually("an edit is undone", || tenant.copy_of("resourcequotas", "tenant")["spec"] == quota["spec"]);
    set(&tenant, json!({"quota": null}));
    eventually("it goes with the setting", || tenant.on_host("resourcequotas").is_empty());
    set(&tenant, json!({"quota": {"pods": 9}}));
    assert_eq!(tenant.copy_of("resourcequotas", "tenant")["spec"]["hard"]["pods"], "9");
}

#[test]
fn what_the_host_still_holds_counts_and_no_update_gets_past() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = isolated(world, "hoarding", json!({"quota": {"requests.storage": "1Gi", "services.nodeports": 0}}));
    let client = tenant.api.client();
    let claim = |name| object("v1", "PersistentVolumeClaim", name, json!({"spec": claim_spec("none")}));
    create(&tenant, &claim("first")).ok();
    let copy = tenant.copy_of("pvc", "first");
    tenant.on_copy(&copy, "patch {} --type merge -p").arg(r#"{"metadata": {"finalizers": ["test.local/held"]}}"#).run();
    tenant.kubectl("delete pvc first").run();
    assert_refused(create(&tenant, &claim("second")), "used: requests.storage=1Gi");
    tenant.on_copy(&copy, "patch {} --type merge -p").arg(r#"{"metadata": {"finalizers": null}}"#).run();
    eventually("there is room once the host has let go", || create(&tenant, &claim("second")).is_success());

    let mut held = service("web", "web", json!({}));
    held["metadata"]["finalizers"] = json!(["test.local/held"]);
    create(&tenant, &held).ok();
    let (web, on_nodes) = (format!("{DEFAULT}/services/web"), json!({"spec": {"type": "NodePort"}}));
    assert_refused(client.patch(&web, &on_nodes), "services.nodeports");
    client.delete(&web).ok();
    assert_refused(client.patch(&web, &on_nodes), "services.nodeports");
    set(&tenant, json!({"quota": {"services.nodeports": 1}}));
    client.patch(&web, &on_nodes).ok();
    assert_eq!(tenant.copy_of("services", "web")["spec"]["type"], "NodePort");
}

in_both_modes!(the_limit_range_fills_in_and_bounds_and_a_resize_is_charged);
fn the_limit_range_fills_in_and_bounds_and_a_resize_is_charged(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let range = json!([
        {"type": "Container", "default": {"cpu": "200m"}, "defaultRequest": {"cpu": "100m"}, "max": {"cpu": 1}},
        {"type": "PersistentVolumeClaim", "max": {"storage": "500Mi"}},
    ]);
    let tenant = isolated(world, "bounded", json!({"limitRange": range, "quota": {"limits.cpu": "600m"}}));
    let cpu = |limit: &str| json!({"limits": {"cpu": limit}, "requests": {"cpu": "100m"}});
    let resources = |mut pod: Value| pod["spec"]["containers"][0]["resources"].take();
    let created = create(&tenant, &idle("web")).ok();
    assert_eq!(created["status"]["qosClass"], "Burstable");
    assert_eq!([resources(created), resources(tenant.copy_of("pods", "web"))], [cpu("200m"), cpu("200m")]);
    assert_refused(create(&tenant, &gated("big", json!({}), json!({"resources": cpu("2")}))), "maximum cpu usage");
    let claim = object("v1", "PersistentVolumeClaim", "data", json!({"spec": claim_spec("none")}));
    assert_refused(create(&tenant, &claim), "maximum storage usage");

    let resize = |limit: &str| {
        let patch = json!({"spec": {"containers": [{"name": "main", "resources": cpu(limit)}]}});
        tenant.kubectl("patch pod web --subresource resize -p").arg(patch.to_string())
    };
    assert!(resize("2").fails().contains("maximum cpu usage"));
    assert!(resize("700m").fails().contains("requested: limits.cpu=500m, used: limits.cpu=200m"));
    resize("500m").run();
    assert_refused(create(&tenant, &idle("second")), "used: limits.cpu=500m");
}

#[test]
fn the_overhead_that_the_host_adds_is_reserved_too() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let heavy = json!({"handler": "none", "overhead": {"podFixed": {"cpu": "250m"}}});
    let class = object("node.k8s.io/v1", "RuntimeClass", "heavy", heavy);
    world.host.admin().client().post("/apis/node.k8s.io/v1/runtimeclasses", &class).ok();
    let tenant = isolated(world, "burdened", json!({"runtimeClassName": "heavy", "quota": {"requests.cpu": "300m"}}));
    let asking = |cpu: &str| gated("web", json!({}), json!({"resources": {"requests": {"cpu": cpu}}}));
    assert_refused(create(&tenant, &asking("100m")), "requested: requests.cpu=350m");
    create(&tenant, &asking("50m")).ok();
}
