//! Imports while the host, the Tenant and the config change. Each tenant has a host namespace of its own here.

use lodger_harness::{Cluster, Level, NODE_IP, Scratch, eventually};
use serde_json::{Value, json};

use super::{CERTIFICATES, await_condition, await_secret, certificate, configure, importing, operator};
use crate::world::{Mode, World, object, start};

const KITES: &str = "kites.imports.test";

fn kite(name: &str, spec: Value) -> Value {
    object("imports.test/v1", "Kite", name, json!({"spec": spec}))
}

#[test]
fn an_import_follows_the_host_and_loses_nothing_when_it_is_taken_away() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    operator::install(host);
    let fields = json!({"spec.size": "pass", "spec.tail": "pass", "spec.pattern": "readsConfigMap"});
    let kites = json!({"api": {"resource": KITES, "version": "v1", "kind": "Kite"}, "fields": fields});
    let settings = json!({"imports": {"shipped": ["cert-manager"], "resources": [kites]}});
    let Some(mut world) = World::own("changing", Mode::NamespaceEach, &settings) else { return };
    let flags = world.host_flags.clone();
    let check = || crate::setup::check_unfenced(&flags).output().stdout;
    let define =
        |spec| host.admin().kubectl("apply -f -").stdin(operator::definition(KITES, "Kite", spec).to_string()).run();
    let tenant = importing(&world, "changed", &[CERTIFICATES]);

    configure(&tenant, json!({"imports": [CERTIFICATES, KITES]}));
    await_condition(&tenant, "False", "kites.imports.test: the host does not serve it in version v1");
    assert_eq!(check(), "kites.imports.test cannot be imported: the host does not serve it in version v1\n");
    tenant.apply(&[certificate("web", json!({}))]).run();
    await_secret(&tenant, "web", "tls.crt", r#"["web.default.svc"]"#);

    let (admin, role) = (host.admin().client(), "/apis/rbac.authorization.k8s.io/v1/clusterroles/changing-gateway");
    let rules = admin.get(role).ok()["rules"].take();
    let mut fewer = rules.clone();
    let rule = fewer.as_array_mut().unwrap().iter_mut().find(|rule| rule["resources"] == json!(["kites"])).unwrap();
    rule["verbs"] = json!(["get", "list", "watch", "delete"]);
    admin.patch(role, &json!({"rules": fewer})).ok();
    define(json!({"size": {"type": "integer", "maximum": 5}}));
    let lack = "the credential lacks create, patch on kites.imports.test at the cluster scope";
    await_condition(&tenant, "False", lack);
    assert_eq!(check(), format!("{lack}\n"));
    let pattern = object("v1", "ConfigMap", "stripes", json!({}));
    let complaint = tenant.apply(&[pattern, kite("red", json!({"size": 1}))]).fails();
    assert!(complaint.contains(lack), "{complaint}");
    assert!(!world.lodger.admin().kubectl("get tenants -o yaml").run().contains("HostUnfit"));
    admin.patch(role, &json!({"rules": rules})).ok();
    await_condition(&tenant, "True", "");
    tenant.apply(&[kite("red", json!({"size": 1, "pattern": "stripes"}))]).run();
    assert_eq!(tenant.copied("kites,configmaps"), ["red", "stripes"]);

    // The new version has a default for a field that the declaration does not know.
    let big = || tenant.apply(&[kite("big", json!({"size": 9}))]);
    assert!(big().fails().contains("less than or equal to 5"));
    define(json!({"size": {"type": "integer", "maximum": 9}, "line": {"type": "string", "default": "nylon"}}));
    eventually("the schema follows", || big().try_run());
    assert_eq!(tenant.kubectl("get kite red -o jsonpath={.spec.line}").run(), "nylon");
    assert!(tenant.apply(&[kite("big", json!({"line": "steel"}))]).fails().contains("spec.line: Forbidden"));

    configure(&tenant, json!({"imports": [CERTIFICATES]}));
    eventually("the copies go", || tenant.copied("kites,configmaps").is_empty());
    assert!(tenant.apply(&[kite("late", json!({}))]).fails().contains("no longer imported"));
    configure(&tenant, json!({"imports": [CERTIFICATES, KITES]}));
    eventually("they come back", || tenant.copied("kites,configmaps") == ["big", "red", "stripes"]);

    host.admin().kubectl(&format!("delete crd {KITES}")).run();
    tenant.kubectl("delete kite big").run();

    // Its `Drop` would delete the tenant.
    let tenant = std::mem::ManuallyDrop::new(tenant);
    let (api, selector) = (tenant.api.clone(), tenant.selector.clone());
    let bare = Scratch::of_process().write("no-imports.yaml", "");
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    world.lodger.restart_with(&[&["--config", &bare, "--advertise-address", NODE_IP], &flags[2..]].concat());
    let on_host =
        || host.admin().kubectl(&format!("get certificates,secrets,configmaps -A -o name -l {selector}")).run();
    eventually("the records are enough to clear the host", || on_host().is_empty());
    assert!(
        world.lodger.admin().kubectl("get tenant changed -o yaml").run().contains("the config does not declare it")
    );
    let late = api.kubectl("create -f -").stdin(kite("late", json!({})).to_string()).fails();
    assert!(late.contains("no longer imported"), "{late}");
    api.kubectl("get certificate/web secret/web").run();
    api.kubectl("delete kite red").run();
    eventually("the definition goes with its last object", || !api.kubectl("get crd -o name").run().contains(KITES));
}

#[test]
fn a_deleted_tenant_leaves_nothing_of_its_imports_on_the_host() {
    let Some(world) = super::world() else { return };
    let tenant = importing(world, "leaving", &[CERTIFICATES]);
    tenant.apply(&[certificate("web", json!({}))]).run();
    await_secret(&tenant, "web", "tls.key", "");
    assert_eq!(tenant.on_host("certificates,secrets").len(), 2);
    world.lodger.cli("tenant delete leaving --wait").run();
    assert_eq!(tenant.on_host("certificates,secrets"), [Value::Null; 0]);
}

#[test]
fn a_made_secret_outlives_the_installation_that_its_tenant_came_from_and_comes_back_with_a_restore() {
    let Some(world) = super::world() else { return };
    let tenant = importing(world, "emigrant", &[CERTIFICATES]);
    tenant.apply(&[certificate("web", json!({"commonName": operator::KEEPS_ITS_KEY}))]).run();
    let name = tenant.copy_of(CERTIFICATES, "web")["spec"]["secretName"].take();
    let (host, path) =
        (world.host.admin().client(), format!("/api/v1/namespaces/{}/secrets/{}", super::HOME, name.as_str().unwrap()));
    await_secret(&tenant, "web", "tls.key", "");
    let made = host.patch(&path, &json!({"stringData": {"tls.key": "precious"}})).ok();
    await_secret(&tenant, "web", "tls.key", "precious");
    let snapshot = world.lodger.cli("tenant snapshot emigrant -f -").run();

    let elsewhere = World { host: world.host, lodger: start(&world.host_flags), host_flags: world.host_flags.clone() };
    assert!(elsewhere.lodger.cli("tenant restore -f -").stdin(&snapshot).fails().contains("the Certificate web-"));
    elsewhere.lodger.cli("tenant restore --take-over -f -").stdin(&snapshot).run();
    world.lodger.cli("tenant delete emigrant --wait").run();
    assert_eq!(host.get(&path).ok()["metadata"]["uid"], made["metadata"]["uid"]);

    elsewhere.lodger.cli("tenant delete emigrant --wait").run();
    assert_eq!(host.get(&path).code, 404);
    world.lodger.cli("tenant restore -f -").stdin(&snapshot).run();
    eventually("the operator has seen it", || tenant.copy_of(CERTIFICATES, "web")["status"].is_object());
    assert_eq!(host.get(&path).ok()["data"], made["data"]);
}
