//! What a tenant cannot do on the host. Pods that need not run are gated, and never reach the node.

mod annotations;
mod images;
mod ingress;
mod ingress_classes;
mod network;
mod quota;
mod routes;
mod shared_limits;

use lodger_harness::{Cluster, Level, Response, Run, Scratch, eventually};
use serde_json::{Value, json};

use crate::world::{
    BINARY, Mode, Tenant, World, claim_spec, in_both_modes, least_rights, object, pod, reconfigure, service, start,
};

const DEFAULT: &str = "/api/v1/namespaces/default";
const TENANTS: &str = "/apis/lodger.dev/v1alpha1/tenants";

/// Merges `isolation` into a tenant's spec.
fn ask(tenant: &Tenant, isolation: Value) -> Response {
    let patch = json!({"spec": {"isolation": isolation}});
    tenant.world.lodger.admin().client().patch(&format!("{TENANTS}/{}", tenant.name), &patch)
}

/// As [`ask`], and returns when it is in force: no credential is issued ahead of its tenant's settings.
pub fn set(tenant: &Tenant, isolation: Value) {
    ask(tenant, isolation).ok();
    tenant.world.lodger.admin().client().post(&format!("{TENANTS}/{}/kubeconfig", tenant.name), &json!({})).ok();
}

pub fn isolated<'a>(world: &'a World, name: &str, isolation: Value) -> Tenant<'a> {
    let tenant = world.tenant(name);
    set(&tenant, isolation);
    tenant
}

/// A Lodger of the test's own, with `isolation` in its config file.
pub fn configured(name: &str, mode: Mode, settings: &Value, isolation: Value) -> Option<World> {
    let host = Cluster::shared(Level::Node)?;
    let flags = least_rights(host, name, mode, settings);
    reconfigure(&flags, &json!({"isolation": isolation}));
    Some(World { host, lodger: start(&flags), host_flags: flags })
}

fn gated(name: &str, mut spec: Value, container: Value) -> Value {
    spec["schedulingGates"] = json!([{"name": "test.local/never"}]);
    pod(name, spec, container)
}

pub fn idle(name: &str) -> Value {
    gated(name, json!({}), json!({}))
}

/// Creates an object in its namespace, or in `default`.
pub fn create(tenant: &Tenant, object: &Value) -> Response {
    let (root, plural) = match object["kind"].as_str().unwrap() {
        "Ingress" => ("/apis/networking.k8s.io", "ingresses".to_owned()),
        "NetworkPolicy" => ("/apis/networking.k8s.io", "networkpolicies".to_owned()),
        "EndpointSlice" => ("/apis/discovery.k8s.io", "endpointslices".to_owned()),
        kind => ("/api", format!("{}s", kind.to_lowercase())),
    };
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
    tenant.api.client().post(&format!("{root}/v1/namespaces/{namespace}/{plural}"), object)
}

#[track_caller]
pub fn assert_refused(reply: Response, expected: &str) {
    let message = reply.json()["message"].as_str().unwrap_or_default().to_owned();
    assert!([403, 422].contains(&reply.code) && message.contains(expected), "{expected}: {}", reply.text());
}

in_both_modes!(the_pod_security_level_cannot_be_lowered);
fn the_pod_security_level_cannot_be_lowered(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let (tenant, privileged) = (world.tenant("secured"), json!({"securityContext": {"privileged": true}}));
    let client = tenant.api.client();
    client.patch(DEFAULT, &json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}})).ok();
    let node_probe = json!({"livenessProbe": {"tcpSocket": {"host": "192.0.2.1", "port": 22}}});
    for (spec, container, named) in [
        (json!({}), privileged.clone(), "privileged"),
        (json!({"hostNetwork": true}), json!({}), "hostNetwork=true"),
        (json!({"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}), json!({}), "hostPath"),
        (json!({}), json!({"ports": [{"containerPort": 80, "hostPort": 80}]}), "hostPort"),
        (json!({}), json!({"securityContext": {"capabilities": {"add": ["NET_RAW"]}}}), "NET_RAW"),
        (json!({}), node_probe, "probe or lifecycle host"),
    ] {
        assert_refused(create(&tenant, &gated("web", spec, container)), named);
    }
    create(&tenant, &idle("web")).ok();
    let debug = |name: &str, mut container: Value| {
        (container["name"], container["image"]) = (json!(name), json!("none"));
        let patch = json!({"spec": {"ephemeralContainers": [container]}});
        client.patch(&format!("{DEFAULT}/pods/web/ephemeralcontainers"), &patch)
    };
    assert_refused(debug("root", privileged.clone()), "privileged");

    ask(&tenant, json!({"podSecurity": "restricted"})).ok();
    eventually("the change takes effect", || {
        client.post(&format!("{DEFAULT}/pods?dryRun=All"), &idle("new")).code == 403
    });
    assert_refused(debug("plain", json!({})), "restricted:latest");
    assert!(tenant.kubectl("set image pod/web main=other").fails().contains("restricted:latest"));
    assert_eq!(tenant.copy_of("pods", "web")["spec"]["ephemeralContainers"], Value::Null);

    set(&tenant, json!({"podSecurity": "privileged"}));
    debug("root", privileged).ok();
    let nfs = gated("nfs", json!({"volumes": [{"name": "v", "nfs": {"server": "nfs.test", "path": "/"}}]}), json!({}));
    assert_refused(create(&tenant, &nfs), "isolation.volumeTypes");
    set(&tenant, json!({"volumeTypes": ["nfs"]}));
    create(&tenant, &nfs).ok();
    let csi = gated("csi", json!({"volumes": [{"name": "v", "csi": {"driver": "test.local"}}]}), json!({}));
    assert_refused(create(&tenant, &csi), "spec.volumes[0].csi");
}

#[test]
fn a_tenants_fields_fall_back_on_the_configs_and_mistakes_are_named() {
    let defaults = json!({"nodeSelector": {"pool": "tenants"}, "quota": {"pods": 1}});
    let Some(world) = configured("defaults", Mode::Shared, &json!({}), defaults) else { return };
    let (plain, roomy) = (world.tenant("plain"), isolated(&world, "roomy", json!({"quota": {"pods": 2}})));
    for tenant in [&plain, &roomy] {
        create(tenant, &idle("one")).ok();
        assert_eq!(tenant.copy_of("pods", "one")["spec"]["nodeSelector"], json!({"pool": "tenants"}));
    }
    assert_refused(create(&plain, &idle("two")), "exceeded quota");
    create(&roomy, &idle("two")).ok();
    set(&roomy, json!({"quota": null}));
    assert_refused(create(&roomy, &idle("three")), "limited: pods=1");

    assert_refused(ask(&plain, json!({"podSecurity": "none"})), "spec.isolation.podSecurity");
    assert_refused(ask(&plain, json!({"quota": {"secrets": 3}})), "spec.isolation.quota[secrets]");
    assert_refused(ask(&plain, json!({"network": {"egressTo": [{"cidr": "all"}]}})), r#""all" is not a range"#);
    let scratch = Scratch::new("isolation");
    for (config, expected) in [
        ("isolation: {volumeTypes: [tape]}", "isolation.volumeTypes[0]"),
        ("isolation: {podSecurty: baseline}", "unknown field `podSecurty`"),
        ("host: {podSecurity: baseline}", "unknown field `podSecurity`"),
    ] {
        let serve = format!("serve --listen 127.0.0.1:0 --data-dir {} --config", scratch.subfolder());
        let complaint = Run::new(BINARY, &serve).arg(scratch.write("config", config)).fails();
        assert!(complaint.contains(expected), "{complaint}");
    }
}

in_both_modes!(placement_is_forced_and_cannot_be_got_around);
fn placement_is_forced_and_cannot_be_got_around(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let runtime = mode.mark("sandbox");
    let class = object("node.k8s.io/v1", "RuntimeClass", &runtime, json!({"handler": "none"}));
    world.host.admin().client().post("/apis/node.k8s.io/v1/runtimeclasses", &class).ok();
    let (forced, exists) =
        (json!({"key": "pool", "value": "a"}), |key: &str| json!({"key": key, "operator": "Exists"}));
    let isolation = json!({
        "nodeSelector": {"pool": "a"}, "tolerations": [forced], "tolerableTaints": ["gpu"], "runtimeClassName": runtime,
    });
    let tenant = isolated(world, "placed", isolation);
    let own_class = object("node.k8s.io/v1", "RuntimeClass", "bare", json!({"handler": "runc"}));
    tenant.apply(&[own_class]).run();
    for (spec, named) in [
        (json!({"nodeSelector": {"pool": "b"}}), "spec.nodeSelector[pool]"),
        (json!({"runtimeClassName": "bare"}), "spec.runtimeClassName"),
    ] {
        assert_refused(create(&tenant, &gated("web", spec, json!({}))), named);
    }
    let tolerations = json!([{"operator": "Exists"}, exists("pool"), exists("node-role.kubernetes.io/control-plane")]);
    create(&tenant, &gated("web", json!({"tolerations": tolerations}), json!({}))).ok();
    let (client, web) = (tenant.api.client(), format!("{DEFAULT}/pods/web"));
    assert_refused(client.patch(&web, &json!({"spec": {"nodeSelector": {"pool": "b"}}})), "spec.nodeSelector[pool]");
    let more = [tolerations.as_array().unwrap().clone(), vec![exists("later")]].concat();
    client.patch(&web, &json!({"spec": {"tolerations": more, "nodeSelector": {"disk": "ssd"}}})).ok();
    let spec = tenant.copy_of("pods", "web")["spec"].take();
    assert_eq!(
        (&spec["nodeSelector"], &spec["runtimeClassName"]),
        (&json!({"pool": "a", "disk": "ssd"}), &json!(runtime))
    );
    let failure =
        |key| json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": "NoExecute"});
    assert_eq!(spec["tolerations"], json!([exists("gpu"), failure("not-ready"), failure("unreachable"), forced]));

    create(&tenant, &pod("pinned", json!({"nodeName": lodger_harness::NODE_NAME}), json!({}))).ok();
    eventually("naming a node does not pass by the selector", || {
        tenant.get("pods", "pinned")["status"].to_string().contains("didn't match Pod's node affinity/selector")
    });
}

in_both_modes!(nothing_of_the_hosts_can_be_named);
fn nothing_of_the_hosts_can_be_named(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let (tenant, name) = (world.tenant("borrower"), mode.mark("precious"));
    create(&tenant, &idle("first")).ok();
    let home = tenant.copy_of("pods", "first")["metadata"]["namespace"].as_str().unwrap().to_owned();
    let class = |value| {
        object("scheduling.k8s.io/v1", "PriorityClass", &name, json!({"value": value, "preemptionPolicy": "Never"}))
    };
    let claim = object("v1", "PersistentVolumeClaim", &name, json!({"spec": claim_spec("none")}));
    let [secret, account] = ["Secret", "ServiceAccount"].map(|kind| object("v1", kind, &name, json!({})));
    let hosts = json!({"apiVersion": "v1", "kind": "List", "items": [secret, account, claim, class(1_000_000)]});
    world.host.admin().kubectl(&format!("-n {home} create -f -")).stdin(hosts.to_string()).run();
    let asks_for_token = json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": name}},
    });
    tenant.apply(&[account, class(1), object("v1", "Secret", "token", asks_for_token)]).run();
    let volumes = json!([
        {"name": "secret", "secret": {"secretName": name}},
        {"name": "claim", "persistentVolumeClaim": {"claimName": name}},
        {"name": "token", "secret": {"secretName": "token"}},
    ]);
    let spec = json!({
        "serviceAccountName": name, "priorityClassName": name, "imagePullSecrets": [{"name": name}], "volumes": volumes,
    });
    create(&tenant, &gated("web", spec, json!({"envFrom": [{"secretRef": {"name": name}}]}))).ok();
    let spec = tenant.copy_of("pods", "web")["spec"].take();
    assert!(!spec.to_string().contains(&format!("\"{name}\"")), "{spec}");
    assert!(!spec.to_string().contains("serviceAccountToken") && spec["priority"].as_i64() < Some(1000), "{spec}");
    assert_eq!(tenant.copy_of("secrets", "token")["type"], "Opaque");

    let claim_with = |field: &str, value: Value| {
        let mut claim = object("v1", "PersistentVolumeClaim", "data", json!({"spec": claim_spec("none")}));
        claim["spec"][field] = value;
        create(&tenant, &claim)
    };
    assert_refused(claim_with("volumeName", json!(name)), "spec.volumeName");
    assert_refused(claim_with("selector", json!({"matchLabels": {"a": "b"}})), "spec.selector");
    let snapshot = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": name});
    assert_refused(claim_with("dataSource", snapshot), "spec.dataSource");
    claim_with("dataSource", json!({"kind": "PersistentVolumeClaim", "name": name})).ok();
    assert!(!tenant.copy_of("pvc", "data")["spec"].to_string().contains(&format!("\"{name}\"")));
}

in_both_modes!(traffic_cannot_be_captured);
fn traffic_cannot_be_captured(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let (tenant, victim) = (world.tenant("captor"), world.tenant("captive"));
    let address = create(&victim, &service("web", "web", json!({}))).ok()["spec"]["clusterIP"].take();
    let theirs = victim.copy_of("services", "web")["metadata"]["name"].take();
    for (more, named) in [
        (json!({"externalIPs": [address]}), "spec.externalIPs"),
        (json!({"type": "LoadBalancer", "loadBalancerIP": "192.0.2.1"}), "spec.loadBalancerIP"),
        (json!({"clusterIP": address}), "already allocated"),
    ] {
        assert_refused(create(&tenant, &service("web", "web", more)), named);
    }
    let slice = |name: &str, address: &Value| {
        let labels = json!({"kubernetes.io/service-name": theirs});
        let rest =
            json!({"metadata": {"labels": labels}, "addressType": "IPv4", "endpoints": [{"addresses": [address]}]});
        object("discovery.k8s.io/v1", "EndpointSlice", name, rest)
    };
    assert_refused(create(&tenant, &slice("foreign", &address)), "endpoints[0].addresses");
    create(&tenant, &slice("ranged", &json!("10.200.0.9"))).ok();
    assert_ne!(tenant.copy_of("endpointslices", "ranged")["metadata"]["labels"]["kubernetes.io/service-name"], theirs);

    create(&tenant, &service("web", "web", json!({"type": "LoadBalancer"}))).ok();
    let (client, web) = (tenant.api.client(), format!("{DEFAULT}/services/web"));
    assert_refused(client.patch(&web, &json!({"spec": {"externalIPs": [address]}})), "spec.externalIPs");
    // kube-proxy routes by a balancer's address too.
    let claimed = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}});
    client.patch(&format!("{web}/status"), &claimed).ok();
    client.patch(&web, &json!({"spec": {"sessionAffinity": "ClientIP"}})).ok();
    assert_eq!(tenant.copy_of("services", "web")["status"], json!({"loadBalancer": {}}));
}

in_both_modes!(only_listed_labels_and_annotations_reach_the_host);
fn only_listed_labels_and_annotations_reach_the_host(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let tenant = world.tenant("steering");
    let marks = json!({"cost.test/team": "shop", "mesh.test/inject": "no", "lodger.dev/tenant": "other"});
    let all = [
        ("pods", idle("web")),
        ("services", service("web", "web", json!({}))),
        ("pvc", object("v1", "PersistentVolumeClaim", "web", json!({"spec": claim_spec("none")}))),
        ("ingresses", ingress::for_host("web", &format!("{}.test", mode.mark("steering")))),
    ];
    for (_, object) in &all {
        let mut object = object.clone();
        json_patch::merge(&mut object, &json!({"metadata": {"labels": marks, "annotations": marks}}));
        create(&tenant, &object).ok();
    }
    let expect = |labels: &[&str], annotations: &[&str]| {
        for (resource, _) in &all {
            eventually(resource, || {
                let metadata = tenant.copy_of(resource, "web")["metadata"].take();
                let passed = |field: &str| {
                    let marks = marks.as_object().unwrap().iter();
                    marks
                        .filter(|(key, value)| metadata[field][key] == **value)
                        .map(|(key, _)| key.as_str())
                        .collect::<Vec<_>>()
                };
                (passed("labels") == labels && passed("annotations") == annotations)
                    .then_some(())
                    .ok_or(metadata.to_string())
            });
        }
    };
    expect(&[], &[]);
    tenant.on_copy(&tenant.copy_of("services", "web"), "annotate {} cost.test/hosts-own=kept").run();
    set(&tenant, json!({"labels": ["*"], "annotations": ["cost.test/*"]}));
    expect(&["cost.test/team", "mesh.test/inject"], &["cost.test/team"]);
    set(&tenant, json!({"labels": ["mesh.test/inject"], "annotations": []}));
    expect(&["mesh.test/inject"], &[]);
    assert_eq!(tenant.copy_of("services", "web")["metadata"]["annotations"]["cost.test/hosts-own"], "kept");
}
