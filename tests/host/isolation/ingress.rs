//! Ingresses' host names. All tests share the host, so each has names of its own.

use lodger_harness::eventually;
use serde_json::{Value, json};

use super::{assert_refused, configured, create, isolated, set};
use crate::world::{Mode, World, in_both_modes, object};

const INGRESSES: &str = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";
const ALIAS: &str = "nginx.ingress.kubernetes.io/server-alias";
const WWW: &str = "nginx.ingress.kubernetes.io/from-to-www-redirect";

fn backend() -> Value {
    json!({"service": {"name": "web", "port": {"number": 80}}})
}

pub fn for_host(name: &str, host: &str) -> Value {
    let rule = json!({"host": host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend()}]}});
    object("networking.k8s.io/v1", "Ingress", name, json!({"spec": {"rules": [rule]}}))
}

fn with(mut ingress: Value, more: Value) -> Value {
    json_patch::merge(&mut ingress, &more);
    ingress
}

fn annotated(ingress: Value, key: &str, value: &str) -> Value {
    with(ingress, json!({"metadata": {"annotations": {key: value}}}))
}

in_both_modes!(a_name_cannot_be_taken_in_any_spelling);
fn a_name_cannot_be_taken_in_any_spelling(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let name = |start: &str| format!("{start}.{}.test", mode.mark("spelling"));
    let owner = isolated(world, "first-come", json!({"ingressWildcards": true}));
    let thief = world.tenant("thief");
    create(&owner, &for_host("shop", &name("shop"))).ok();
    create(&owner, &for_host("again", &name("shop"))).ok();
    create(&owner, &for_host("wild", &name("*.wild"))).ok();
    let own = || for_host("web", &name("own"));
    for (ingress, expected) in [
        (for_host("web", &name("*")), "ingressWildcards"),
        (for_host("web", ""), "spec.rules[0].host"),
        (with(own(), json!({"spec": {"tls": [{"hosts": vec![name("own"); 500]}]}})), "Too many"),
        (with(own(), json!({"spec": {"defaultBackend": backend()}})), "spec.defaultBackend"),
        (annotated(own(), ALIAS, &name("*")), "ingressWildcards"),
        (annotated(own(), "nginx.ingress.kubernetes.io/rewrite-target", "/a\";\n}"), "it must be a path or a URL"),
    ] {
        assert_refused(create(&thief, &ingress), expected);
    }
    set(&thief, json!({"ingressWildcards": true}));
    for ingress in [
        for_host("web", &name("shop")),
        for_host("web", &name("*")),
        for_host("web", &name("deep.below.wild")),
        with(own(), json!({"spec": {"tls": [{"hosts": [name("shop")]}]}})),
        annotated(own(), ALIAS, &format!("{}, {}.", name("other"), name("SHOP"))),
        annotated(for_host("web", &name("www.shop")), WWW, "true"),
    ] {
        let reply = create(&thief, &ingress);
        assert!(!reply.text().contains("first-come"), "{}", reply.text());
        assert_refused(reply, "is taken on the shared host");
    }
    assert_refused(create(&thief, &annotated(own(), ALIAS, "~^.*$")), "it must be host names");

    create(&thief, &with(own(), json!({"spec": {"tls": [{"secretName": "any"}]}}))).ok();
    assert_eq!(thief.copy_of("ingresses", "web")["spec"]["tls"][0]["hosts"], json!([name("own")]));
    let (client, web) = (thief.api.client(), format!("{INGRESSES}/web"));
    assert_refused(client.patch(&web, &json!({"spec": for_host("web", &name("shop"))["spec"]})), "is taken");
    // A status carries annotations.
    assert_refused(
        client.patch(&format!("{web}/status"), &json!({"metadata": {"annotations": {ALIAS: name("shop")}}})),
        "is taken",
    );

    owner.kubectl("delete ingress shop again").run();
    eventually("a name is free when its last Ingress has gone", || {
        create(&thief, &for_host("heir", &name("shop"))).is_success()
    });
}

#[test]
fn one_tenant_wins_a_race_and_keeps_the_name_over_a_restart() {
    let Some(mut world) = configured("naming", Mode::Shared, &json!({}), json!({"ingressWildcards": true})) else {
        return;
    };
    let apis = ["a", "b", "c", "d"].map(|name| world.lodger.tenant(name));
    let race = |round: usize, ingress: &(dyn Fn(usize) -> Value + Sync)| {
        let won: Vec<bool> = std::thread::scope(|scope| {
            let racers = apis.iter().enumerate().map(|(at, api)| {
                let client = api.client();
                scope.spawn(move || client.post(INGRESSES, &ingress(at)).is_success())
            });
            racers.collect::<Vec<_>>().into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        assert_eq!(won.iter().filter(|won| **won).count(), 1, "round {round}: {won:?}");
        won.iter().position(|won| *won).unwrap()
    };
    let hosts = ["a.b.c", "*.b.c", "*.c", "a.b.c"];
    for round in 0..8 {
        race(round, &|at| for_host(&format!("web-{round}"), &format!("{}.race-{round}.test", hosts[at])));
    }
    let catch_all = object("networking.k8s.io/v1", "Ingress", "rest", json!({"spec": {"defaultBackend": backend()}}));
    race(8, &|at| if at % 2 == 0 { catch_all.clone() } else { for_host("rest", "") });
    let winner = race(9, &|_| for_host("kept", "kept.race.test"));
    world.lodger.restart();
    assert_eq!(race(10, &|_| for_host("after", "kept.race.test")), winner);
    world.host.admin().kubectl("-n naming delete ingresses --all --wait=false").run();
}

in_both_modes!(the_operator_keeps_its_own_names_and_restricts_a_tenant_to_given_ones);
fn the_operator_keeps_its_own_names_and_restricts_a_tenant_to_given_ones(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let name = |start: &str| format!("{start}.{}.test", mode.mark("given"));
    let tenant = world.tenant("restricted");
    create(&tenant, &for_host("old", &name("old"))).ok();
    let home = tenant.copy_of("ingresses", "old")["metadata"]["namespace"].take();
    let hosts = format!("/apis/networking.k8s.io/v1/namespaces/{}/ingresses", home.as_str().unwrap());
    for (object, host) in [("console", name("console.apps")), ("apps", name("*.apps"))] {
        world.host.admin().client().post(&hosts, &for_host(object, &host)).ok();
    }
    let rehearse =
        |start: &str| tenant.api.client().post(&format!("{INGRESSES}?dryRun=All"), &for_host("new", &name(start)));
    eventually("the host's own names are taken", || rehearse("shop.apps").code == 403);

    set(&tenant, json!({"ingressHosts": [name("*.apps")]}));
    rehearse("shop.apps").ok();
    assert_refused(rehearse("console.apps"), "is taken");
    assert_refused(rehearse("elsewhere"), "is not among the tenant's host names");
    eventually("what is no longer its own is withdrawn", || tenant.on_host("ingresses").is_empty());
    eventually("it is told", || tenant.kubectl("describe ingress old").run().contains("Withdrawn"));
    set(&tenant, json!({"ingressHosts": null}));
    tenant.copy_of("ingresses", "old");
}

#[test]
fn what_would_stop_the_hosts_nginx_is_refused_even_if_the_operator_lists_it() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = world.tenant("reloading");
    let key = |name: &str| format!("nginx.ingress.kubernetes.io/{name}");
    let at = |object: &str, path: &str| {
        let mut ingress = for_host(object, "reloading.test");
        ingress["spec"]["rules"][0]["http"]["paths"][0]["path"] = json!(path);
        ingress
    };
    let noted = |name: &str, value: &str| annotated(at("web", "/shop"), &key(name), value);
    assert_refused(create(&tenant, &noted("auth-url", "https://auth.test/")), "isolation.annotations");
    set(&tenant, json!({"annotations": [key("*")]}));
    for (ingress, expected) in [
        (noted("proxy-buffer-size", "1g"), "proxy-buffer-size]: Forbidden"),
        (noted("proxy-buffer-size", "1g"), "it must be a size from 1k to 1m"),
        (noted("rewrite-target", "/$path"), "$request_uri"),
        (noted("auth-url", "https://auth.test/$path"), "it must be an http or https URL"),
        (at("web", "/shop(a"), "spec.rules[0].http.paths[0].path"),
    ] {
        assert_refused(create(&tenant, &ingress), expected);
    }

    let web = annotated(noted("proxy-buffer-size", "16k\n"), &key("auth-url"), "https://auth.test/?to=$host");
    create(&tenant, &annotated(web, &key("configuration-snippet"), "expires 1h;")).ok();
    let passed = || {
        let copy = tenant.copy_of("ingresses", "web");
        let all = copy["metadata"]["annotations"].as_object().unwrap().iter();
        all.filter_map(|(own, value)| Some((own.strip_prefix(&key(""))?.to_owned(), value.clone()))).collect::<Value>()
    };
    let mut expected = json!({
        "proxy-buffer-size": "16k", "proxy-buffers-number": "4", "proxy-busy-buffers-size": "32k",
        "auth-url": "https://auth.test/?to=$host", "configuration-snippet": "expires 1h;",
    });
    assert_eq!(passed(), expected);
    tenant.kubectl(&format!("annotate ingress web {}-", key("proxy-buffer-size"))).run();
    expected.as_object_mut().unwrap().retain(|name, _| !name.starts_with("proxy-"));
    assert_eq!(passed(), expected);

    tenant.kubectl("create namespace second").run();
    let second = |path| with(at("web", path), json!({"metadata": {"namespace": "second"}}));
    assert_refused(create(&tenant, &second("/shop/")), "as prefixes of this host name");
    create(&tenant, &second("/shop/cart")).ok();
    // An Ingress does not collide with what it was.
    tenant.api.client().patch(&format!("{INGRESSES}/web"), &json!({"spec": at("web", "/shop/")["spec"]})).ok();
}
