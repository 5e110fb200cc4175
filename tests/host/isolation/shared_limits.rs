//! The limits that hold with no setting, for each tenant and for all together.

use lodger_harness::eventually;
use serde_json::{Value, json};

use super::{DEFAULT, assert_refused, create, gated, idle, isolated, set};
use crate::world::{Mode, World, claim_spec, in_both_modes, object, service};

const REPORT: &str = "/api/v1/namespaces/kube-system/resourcequotas/tenant";

fn on_nodes(name: &str, ports: u16) -> Value {
    let ports: Vec<_> = (1..=ports).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    service(name, "web", json!({"type": "NodePort", "ports": ports}))
}

in_both_modes!(the_default_quota_holds_and_shows_until_it_is_lifted);
fn the_default_quota_holds_and_shows_until_it_is_lifted(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let tenant = world.tenant("unbounded");
    let await_report = |field: &str, name: &str, expected: Value| {
        eventually(name, || {
            let status = tenant.api.client().get(REPORT).json()["status"].take();
            if status[field][name] == expected { Ok(()) } else { Err(status) }
        })
    };
    await_report("hard", "services.nodeports", json!("100"));
    assert_refused(
        create(&tenant, &on_nodes("greedy", 101)),
        "limited: services.nodeports=100; the operator sets it with isolation.quota",
    );
    let mut huge = object("v1", "PersistentVolumeClaim", "huge", json!({"spec": claim_spec("none")}));
    huge["spec"]["resources"]["requests"]["storage"] = json!("6Ti");
    assert_refused(create(&tenant, &huge), "limited: requests.storage=5Ti");
    tenant.apply(&[on_nodes("modest", 2), idle("web")]).run();
    await_report("used", "services.nodeports", json!("2"));
    await_report("used", "pods", json!("1"));
    assert!(tenant.on_host("resourcequotas").is_empty());
    let client = tenant.api.client();
    assert_refused(client.patch(REPORT, &json!({"spec": {"hard": {"pods": "9"}}})), "only the operator");
    assert_refused(client.delete(REPORT), "only the operator");

    set(&tenant, json!({"quota": {"requests.storage": "unlimited"}}));
    create(&tenant, &huge).ok();
    await_report("hard", "requests.storage", json!(null));
    await_report("hard", "pods", json!("1k"));
}

#[test]
fn the_bytes_of_copied_secrets_and_config_maps_are_limited() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = isolated(
        world,
        "bulky",
        json!({"quota": {"lodger.dev/secret-bytes": "100Ki", "lodger.dev/configmap-bytes": "100Ki"}}),
    );
    let text = |kibibytes: usize| json!({"text": "x".repeat(kibibytes << 10)});
    let naming = |name: &str, secrets: &[&str]| {
        let sources = secrets.iter().map(|name| json!({"secretRef": {"name": name}}));
        gated(
            name,
            json!({}),
            json!({"envFrom": sources.chain([json!({"configMapRef": {"name": "late"}})]).collect::<Value>()}),
        )
    };
    for name in ["a", "b", "c"] {
        create(&tenant, &object("v1", "Secret", name, json!({"stringData": text(30)}))).ok();
    }
    assert_refused(create(&tenant, &naming("all", &["a", "b", "c"])), "limited: lodger.dev/secret-bytes=100Ki");
    eventually("the refusal leaves nothing", || tenant.on_host("secrets").is_empty());
    create(&tenant, &naming("some", &["a", "b"])).ok();
    let grown = tenant.api.client().patch(&format!("{DEFAULT}/secrets/a"), &json!({"stringData": text(60)}));
    assert_refused(grown, "lodger.dev/secret-bytes");
    assert_refused(
        create(&tenant, &object("v1", "ConfigMap", "late", json!({"data": text(200)}))),
        "lodger.dev/configmap-bytes",
    );
    create(&tenant, &object("v1", "ConfigMap", "unused", json!({"data": text(200)}))).ok();
}

#[test]
fn all_tenants_together_leave_the_host_its_node_ports_under_a_race() {
    let Some(world) = World::own("porting", Mode::Shared, &json!({"nodePorts": 10})) else { return };
    let tenants = ["a", "b", "c", "d"].map(|name| world.tenant(name));
    let replies: Vec<_> = std::thread::scope(|scope| {
        let racers = tenants.each_ref().map(|tenant| scope.spawn(move || create(tenant, &on_nodes("web", 4))));
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    let winner = replies.iter().position(|reply| reply.is_success()).unwrap();
    let refused: Vec<_> = replies.into_iter().filter(|reply| !reply.is_success()).collect();
    assert!((2..=3).contains(&refused.len()), "{}", refused.len());
    refused.into_iter().for_each(|reply| assert_refused(reply, "host.nodePorts"));
    assert_refused(create(&tenants[winner], &on_nodes("more", 7)), "host.nodePorts");
    tenants[winner].kubectl("delete service web").run();
    eventually("a deletion makes room", || create(&tenants[winner], &on_nodes("more", 6)).is_success());
    for tenant in &tenants {
        world.lodger.cli(&format!("tenant delete {} --wait", tenant.name)).run();
    }
}

#[test]
fn a_pods_tokens_count_for_their_bytes() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = isolated(world, "tokenful", json!({"quota": {"lodger.dev/secret-bytes": "50Ki"}}));
    let asking = |name: &str, bytes: usize| {
        let token = json!({"serviceAccountToken": {"path": "token", "audience": "a".repeat(bytes)}});
        gated(name, json!({"volumes": [{"name": "token", "projected": {"sources": [token]}}]}), json!({}))
    };
    create(&tenant, &asking("small", 10)).ok();
    assert_refused(create(&tenant, &asking("large", 50 << 10)), "lodger.dev/secret-bytes");
}

#[test]
fn a_clone_is_held_to_its_own_quota() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = world.tenant("roomy");
    tenant.apply(&[on_nodes("a", 2), on_nodes("b", 2)]).run();
    set(&tenant, json!({"quota": {"services.nodeports": 3}}));
    let spec = json!({"cloneOf": "roomy", "isolation": {"quota": {"services.nodeports": 3}}});
    let clone = object("lodger.dev/v1alpha1", "Tenant", "cramped", json!({"spec": spec}));
    world.lodger.admin().kubectl("create -f -").stdin(clone.to_string()).run();
    let clone = eventually("it is served", || {
        world.lodger.cli("tenant kubeconfig cramped").try_run().map(|_| world.existing("cramped"))
    });
    crate::storage::await_event(&clone, "FailedCreate", "services.nodeports=3");
    assert_eq!(clone.on_host("services").len(), 1);
}
