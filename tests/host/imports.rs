//! The host's custom resources, imported into tenants.

mod changes;
mod operator;

use std::sync::OnceLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lodger_harness::{Cluster, Level, eventually};
use serde_json::{Value, json};

use crate::world::{Mode, Tenant, World, object, pod};

const CERTIFICATES: &str = "certificates.cert-manager.io";
const ROUTES: &str = "httproutes.gateway.networking.k8s.io";
const ALL: [&str; 3] = [CERTIFICATES, "issuers.cert-manager.io", ROUTES];
/// The host namespace of the shared world, where its credential has a Role and nothing more.
const HOME: &str = "importing";

fn world() -> Option<&'static World> {
    static WORLD: OnceLock<Option<World>> = OnceLock::new();
    operator::install(Cluster::shared(Level::Node)?);
    let allow = json!({"clusterIssuers": ["public"], "gateways": ["edge/public"]});
    let imports = json!({"shipped": ["cert-manager", "gateway-api", "vault-secrets-operator"], "allow": allow});
    WORLD.get_or_init(|| World::own(HOME, Mode::Shared, &json!({"imports": imports}))).as_ref()
}

fn configure(tenant: &Tenant, spec: Value) {
    let path = format!("/apis/lodger.dev/v1alpha1/tenants/{}", tenant.name);
    tenant.world.lodger.admin().client().patch(&path, &json!({"spec": spec})).ok();
}

/// Waits for the tenant's `ImportsReady` to have this status, and a message with this in it.
fn await_condition(tenant: &Tenant, status: &str, message: &str) {
    let (admin, path) =
        (tenant.world.lodger.admin().client(), format!("/apis/lodger.dev/v1alpha1/tenants/{}", tenant.name));
    eventually(&format!("ImportsReady is {status}: {message}"), || {
        let conditions = admin.get(&path).ok()["status"]["conditions"].take();
        let is_it = |own: &Value| {
            own["type"] == "ImportsReady"
                && own["status"] == status
                && own["message"].as_str().unwrap().contains(message)
        };
        if conditions.as_array().unwrap().iter().any(is_it) { Ok(()) } else { Err(conditions) }
    });
}

fn importing<'a>(world: &'a World, name: &str, imports: &[&str]) -> Tenant<'a> {
    let tenant = world.tenant(name);
    configure(&tenant, json!({"imports": imports}));
    await_condition(&tenant, "True", "");
    let last = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", imports[imports.len() - 1]);
    eventually("the settings are in force", || tenant.api.client().get(&last).is_success());
    tenant
}

fn certificate(name: &str, more: Value) -> Value {
    let mut spec = json!({"secretName": name, "issuerRef": {"name": "own"}, "dnsNames": ["web.default.svc"]});
    json_patch::merge(&mut spec, &more);
    object("cert-manager.io/v1", "Certificate", name, json!({"spec": spec}))
}

fn issuer(secret: &str) -> Value {
    object("cert-manager.io/v1", "Issuer", "own", json!({"spec": {"ca": {"secretName": secret}}}))
}

fn authority(key: &str) -> Value {
    object("v1", "Secret", "authority", json!({"stringData": {"key": key}}))
}

/// Waits for a key of one of the tenant's Secrets to hold this, and returns the Secret.
fn await_secret(tenant: &Tenant, name: &str, key: &str, text: &str) -> Value {
    let client = tenant.api.client();
    eventually(&format!("{name} holds {text:?}"), || {
        let secret = client.get(&format!("/api/v1/namespaces/default/secrets/{name}")).json();
        if secret["data"][key] == BASE64_STANDARD.encode(text) { Ok(secret) } else { Err(secret) }
    })
}

fn await_event(tenant: &Tenant, reason: &str, message: &str) {
    let client = tenant.api.client();
    eventually(message, || {
        let events = client.get(&format!("/api/v1/events?fieldSelector=reason%3D{reason}")).ok()["items"].take();
        let is_it = |event: &Value| event["message"].as_str().unwrap().contains(message);
        if events.as_array().unwrap().iter().any(is_it) { Ok(()) } else { Err(events) }
    });
}

#[test]
fn an_import_is_served_with_the_hosts_schema_and_cannot_be_replaced() {
    let Some(world) = world() else { return };
    let tenant = importing(world, "reader", &ALL);
    assert!(tenant.kubectl("explain cer.spec.secretName").run().contains("Where the key goes."));
    let complaint = tenant.apply(&[certificate("long", json!({"secretName": "a".repeat(71)}))]).fails();
    assert!(complaint.contains("spec.secretName: Too long"), "{complaint}");

    let own = operator::definition(CERTIFICATES, "Certificate", json!({}));
    assert!(tenant.kubectl("create -f -").stdin(own.to_string()).fails().contains("AlreadyExists"));
    let mut forged = operator::definition("flags.forged.test", "Flag", json!({}));
    forged["metadata"]["labels"] = json!({"lodger.dev/imported": "a"});
    for attempt in [
        tenant.apply(&[own]),
        tenant.apply(&[forged]),
        tenant.kubectl(&format!("delete crd {CERTIFICATES}")),
        tenant.kubectl(&format!("label crd {CERTIFICATES} lodger.dev/imported-")),
    ] {
        let complaint = attempt.fails();
        assert!(complaint.contains("imported from the host"), "{complaint}");
    }

    let prompt = world.lodger.tenant_with("prompt", json!({"imports": ALL}));
    prompt.client().get("/apis/cert-manager.io/v1/issuers").ok();
    let undeclared = object(
        "lodger.dev/v1alpha1",
        "Tenant",
        "greedy",
        json!({"spec": {"imports": ["orders.acme.cert-manager.io"]}}),
    );
    let complaint = world.lodger.admin().kubectl("create -f -").stdin(undeclared.to_string()).fails();
    assert!(complaint.contains("spec.imports[0]") && complaint.contains(CERTIFICATES), "{complaint}");
}

#[test]
fn a_tenants_own_definition_stays_in_the_tenant_until_it_is_deleted() {
    let Some(world) = world() else { return };
    let tenant = world.tenant("self-made");
    tenant.apply(&[operator::definition(CERTIFICATES, "Certificate", json!({}))]).run();
    configure(&tenant, json!({"imports": [CERTIFICATES]}));
    await_event(&tenant, "NotImported", "once this definition has been deleted");
    tenant.apply(&[certificate("web", json!({"anything": "goes"}))]).run();
    assert_eq!(tenant.copied(CERTIFICATES), [""; 0]);
    tenant.kubectl(&format!("delete crd {CERTIFICATES} --wait=false")).run();
    eventually("the host's takes its place", || {
        tenant.kubectl("get crd -l lodger.dev/imported -o name").run().contains(CERTIFICATES)
    });
    assert_eq!(tenant.kubectl("get certificates -o name").run(), "");
}

#[test]
fn a_certificate_goes_down_and_its_secret_comes_up_for_a_pod() {
    let Some(world) = world() else { return };
    let tenant = importing(world, "certified", &ALL);
    let web = |more| certificate("web", more);
    let template = json!({"secretName": "web-tls", "secretTemplate": {"labels": {"team": "shop"}}});
    let volumes = json!({"volumes": [{"name": "tls", "secret": {"secretName": "web-tls"}}]});
    let server = pod("server", volumes, json!({"volumeMounts": [{"name": "tls", "mountPath": "/tls"}]}));
    tenant.apply(&[authority("first"), issuer("authority"), web(template)]).run();
    let secret = await_secret(&tenant, "web-tls", "tls.key", "first");
    assert_eq!(secret["metadata"]["labels"], json!({"team": "shop", "lodger.dev/made-on-host": "true"}));
    assert_eq!((&secret["type"], &secret["metadata"]["annotations"]), (&json!("kubernetes.io/tls"), &Value::Null));
    tenant.run(&[server]);
    assert_eq!(tenant.shell("server", "cat /tls/tls.key"), "first");
    tenant.kubectl("wait --for=condition=Ready certificate/web").run();
    let table = tenant.kubectl("get certificates -o wide").run();
    assert!(table.contains("READY") && table.contains("Wrote web-tls "), "{table}");
    await_event(&tenant, "Issued", "Wrote web-tls");
    let copy = tenant.copy_of(CERTIFICATES, "web");
    assert_eq!(copy["spec"]["secretTemplate"], json!({}));
    let host_name = copy["metadata"]["name"].as_str().unwrap();
    assert!(world.lodger.cli(&format!("host whois {host_name}")).run().contains("Certificate"));

    // An edit on the host is undone, which leaves the copy's generation ahead of the tenant's.
    tenant.on_copy(&copy, "patch {} --type merge -p").arg(r#"{"spec": {"isCA": true}}"#).run();
    eventually("the copy is restored", || tenant.copy_of(CERTIFICATES, "web")["spec"] == copy["spec"]);
    tenant.apply(&[authority("second"), web(json!({"secretName": "web-tls", "dnsNames": ["localhost"]}))]).run();
    await_secret(&tenant, "web-tls", "tls.crt", r#"["localhost"]"#);
    tenant.kubectl("wait --for=jsonpath={.status.conditions[0].observedGeneration}=2 certificate/web").run();
    assert_eq!(tenant.copy_of(CERTIFICATES, "web")["metadata"]["generation"], 4);
    let pods_copy = tenant.copy_of("pods", "server")["spec"]["volumes"].take();
    let mounted =
        pods_copy.as_array().unwrap().iter().find_map(|volume| volume["secret"]["secretName"].as_str()).unwrap();
    let mounted = world.host.admin().client().get(&format!("/api/v1/namespaces/{HOME}/secrets/{mounted}")).ok();
    assert_eq!(mounted["data"]["tls.key"], BASE64_STANDARD.encode("second"));
    tenant.kubectl("delete secret web-tls --wait=false").run();
    await_secret(&tenant, "web-tls", "tls.key", "second");
}

#[test]
fn a_deletion_waits_for_the_finalizers_of_both_sides() {
    let Some(world) = world() else { return };
    let tenant = importing(world, "finalizing", &ALL);
    let mut kept = certificate("kept", json!({}));
    kept["metadata"]["finalizers"] = json!(["tenant.test/keep"]);
    let owning = certificate("owning", json!({"commonName": "owns-its-secret"}));
    tenant.apply(&[authority("key"), issuer("authority"), kept, owning]).run();
    await_secret(&tenant, "kept", "tls.key", "key");
    assert_eq!(await_secret(&tenant, "owning", "tls.key", "key")["metadata"]["ownerReferences"][0]["name"], "owning");
    let copy = tenant.copy_of(CERTIFICATES, "kept");
    tenant.on_copy(&copy, &format!("annotate {{}} {}=yes", operator::BUSY)).run();

    tenant.kubectl("delete certificate kept --wait=false").run();
    tenant.kubectl("delete certificate owning").run();
    let is_going = || !tenant.copy_of(CERTIFICATES, "kept")["metadata"]["deletionTimestamp"].is_null();
    assert!(tenant.copied(CERTIFICATES) == ["kept"] && !is_going());
    tenant
        .kubectl("patch certificate kept --type json -p")
        .arg(r#"[{"op": "remove", "path": "/metadata/finalizers/0"}]"#)
        .run();
    eventually("the host is asked", is_going);
    assert!(tenant.kubectl("get certificate kept -o jsonpath={.metadata.finalizers}").run().contains("host-copy"));
    tenant.on_copy(&copy, &format!("annotate {{}} {}-", operator::BUSY)).run();
    tenant.kubectl("delete certificate kept --ignore-not-found").run();
    tenant.kubectl("delete issuer own").run();
    eventually("the host has none of its Secrets", || tenant.on_host("secrets").is_empty());
    eventually("the owned Secret goes", || {
        tenant.kubectl("get secrets -o name").run() == "secret/authority\nsecret/kept\n"
    });
}

#[test]
fn no_field_reaches_a_secret_of_the_host_or_of_another_tenant() {
    let Some(world) = world() else { return };
    let (victim, thief) = (importing(world, "victim", &ALL), importing(world, "thief", &ALL));
    victim.apply(&[authority("precious"), issuer("authority"), certificate("web", json!({}))]).run();
    await_secret(&victim, "web", "tls.key", "precious");
    let host_name = |copy: &Value, field: &str| copy.pointer(field).unwrap().as_str().unwrap().to_owned();
    let made = host_name(&victim.copy_of(CERTIFICATES, "web"), "/spec/secretName");
    let read = host_name(&victim.copy_of("issuers", "own"), "/spec/ca/secretName");
    // The host's own Secret, with all the marks of one of the thief's.
    thief.apply(&[certificate("planted", json!({"secretName": "decoy"}))]).run();
    let marks = thief.copy_of(CERTIFICATES, "planted")["metadata"].take();
    let metadata = json!({"name": "planted", "labels": marks["labels"], "annotations": marks["annotations"]});
    let (admin, secrets) = (world.host.admin().client(), format!("/api/v1/namespaces/{HOME}/secrets"));
    admin.post(&secrets, &json!({"metadata": metadata, "stringData": {"key": "precious", "tls.key": "precious"}})).ok();

    let targets = [made.as_str(), &read, "planted"];
    let revisions =
        || targets.map(|name| admin.get(&format!("{secrets}/{name}")).ok()["metadata"]["resourceVersion"].take());
    let before = revisions();
    for target in targets {
        thief.apply(&[issuer(target), certificate(target, json!({}))]).run();
        await_secret(&thief, target, "tls.key", "");
    }
    thief.kubectl("delete certificates,issuers --all").run();
    eventually("its own Secrets leave the host", || thief.on_host("secrets").len() == 1);
    assert_eq!(revisions(), before);
    assert!(!thief.kubectl("get secrets -o yaml").run().contains(&BASE64_STANDARD.encode("precious")));

    // Nor is a Secret of the tenant's own overwritten, until it says so.
    thief.apply(&[authority("mine"), certificate("authority", json!({}))]).run();
    await_event(&thief, "SecretNotWritten", "it exists already");
    await_secret(&thief, "authority", "key", "mine");
    thief.kubectl("label secret authority lodger.dev/made-on-host=true").run();
    await_secret(&thief, "authority", "tls.key", "");

    let foreign = certificate("foreign", json!({"issuerRef": {"kind": "ClusterIssuer", "name": "internal"}}));
    let complaint = thief.apply(&[foreign]).fails();
    assert!(complaint.contains("allowed clusterIssuers: [public]"), "{complaint}");
    thief.kubectl("create --dry-run=server -f -").stdin(certificate("rehearsed", json!({})).to_string()).run();
    assert_eq!(thief.copied(CERTIFICATES), ["authority"]);
}

#[test]
fn ingresses_routes_and_certificates_keep_to_one_tenants_host_names() {
    let Some(world) = world() else { return };
    let (first, second) = (importing(world, "first-named", &ALL), importing(world, "second-named", &ALL));
    let ingress = |host: &str, annotations: Value| {
        let spec = json!({"rules": [{"host": host}], "tls": [{"hosts": [host], "secretName": "front-tls"}]});
        object(
            "networking.k8s.io/v1",
            "Ingress",
            "front",
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        )
    };
    let route = |host: &str| {
        let rules = json!([{"backendRefs": [{"name": "web", "port": 80}]}]);
        let spec =
            json!({"hostnames": [host], "parentRefs": [{"namespace": "edge", "name": "public"}], "rules": rules});
        object("gateway.networking.k8s.io/v1", "HTTPRoute", "front", json!({"spec": spec}))
    };
    let asking = |issuer| json!({"cert-manager.io/cluster-issuer": issuer, "cert-manager.io/issuer-group": "cert-manager.io", "cert-manager.io/usages": "server auth, signing"});
    first.apply(&[ingress("shop.imports.test", asking("public")), route("blog.imports.test")]).run();
    await_secret(&first, "front-tls", "tls.crt", r#"["shop.imports.test"]"#);
    assert_eq!(first.copy_of(CERTIFICATES, "front-tls")["spec"]["usages"], json!(["server auth", "signing"]));
    assert!(!first.copy_of("ingresses", "front")["metadata"]["annotations"].to_string().contains("cert-manager.io"));
    let backend = first.copy_of(ROUTES, "front")["spec"]["rules"][0]["backendRefs"][0]["name"].take();
    assert!(backend.as_str().unwrap().starts_with("web-x-default-x-first-named-"), "{backend}");

    for host in ["shop.imports.test", "blog.imports.test"] {
        for object in [route(host), ingress(host, json!({})), certificate("web", json!({"dnsNames": [host]}))] {
            let complaint = second.apply(&[object]).fails();
            assert!(complaint.contains(&format!("{host} is taken")), "{complaint}");
        }
    }
    let cloned = world.lodger.cli("tenant clone first-named third-named").output().stderr;
    assert!(
        cloned.contains("HTTPRoute default/front is not served") && cloned.contains("Certificate default/front-tls"),
        "{cloned}"
    );
    let clone = world.existing("third-named");
    clone.apply(&[route("wiki.imports.test")]).run();
    assert_eq!(clone.copied(&format!("{ROUTES},{CERTIFICATES}")), ["front"]);
    second.apply(&[ingress("own.imports.test", asking("internal"))]).run();
    await_event(&second, "BadConfig", "allowed clusterIssuers: [public]");
    assert_eq!(second.copied(CERTIFICATES), [""; 0]);

    first.apply(&[ingress("shop.imports.test", json!({}))]).run();
    eventually("its Certificate goes", || first.kubectl("get certificates -o name").run().is_empty());
    configure(&first, json!({"isolation": {"ingressHosts": ["shop.imports.test"]}}));
    await_event(&first, "Withdrawn", "blog.imports.test is not among");
    eventually("the name is free", || second.apply(&[route("blog.imports.test")]).try_run());
}
