//! The fence's objects on a real host. Its node enforces no policy: what they mean is a property test of the library.

use lodger_harness::{Cluster, Level, NODE_IP, eventually};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{assert_refused, configured, create, idle, isolated, set};
use crate::world::{Mode, Tenant, World, in_both_modes, object, plain_pod, service};

const FENCE: [&str; 3] = ["fence", "fence-egress", "fence-ingress"];

fn policy(name: &str, spec: Value) -> Value {
    object("networking.k8s.io/v1", "NetworkPolicy", name, json!({"spec": spec}))
}

fn spec_of(tenant: &Tenant, name: &str) -> Value {
    tenant.copy_of("networkpolicies", name)["spec"].take()
}

/// The names of the tenant's host policies that select a pod, by the host's own reading of their labels.
fn selecting(tenant: &Tenant, pod: &str) -> Vec<String> {
    let labels = tenant.copy_of("pods", pod)["metadata"]["labels"].take();
    let selects = |policy: &Value| {
        policy["spec"]["podSelector"]["matchLabels"]
            .as_object()
            .unwrap()
            .iter()
            .all(|(key, value)| labels[key] == *value)
    };
    let name = |policy: Value| policy["metadata"]["annotations"]["lodger.dev/name"].as_str().unwrap().to_owned();
    let mut names: Vec<_> = tenant.on_host("networkpolicies").into_iter().filter(selects).map(name).collect();
    names.sort();
    names
}

in_both_modes!(the_fence_comes_before_the_first_pod_is_repaired_and_goes_with_the_tenant);
fn the_fence_comes_before_the_first_pod_is_repaired_and_goes_with_the_tenant(mode: Mode) {
    let Some(world) = World::shared(mode) else { return };
    let tenant = world.tenant("fenced");
    assert!(tenant.on_host("networkpolicies").is_empty());
    create(&tenant, &idle("web")).ok();
    assert_eq!(selecting(&tenant, "web"), FENCE);
    // The pod's token is made before the pod, and is never changed after.
    let revision = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    let token = revision(&tenant.copy_of("secrets", "web"));
    assert!(tenant.on_host("networkpolicies").iter().all(|policy| revision(policy) < token));

    let (closed, egress) =
        (tenant.copy_of("networkpolicies", "fence"), tenant.copy_of("networkpolicies", "fence-egress"));
    tenant.on_copy(&egress, "patch {} --type merge -p").arg(r#"{"spec": {"egress": [{}]}}"#).run();
    tenant.on_copy(&closed, "delete {} --wait=false").run();
    eventually("it is repaired", || spec_of(&tenant, "fence-egress") == egress["spec"]);
    assert_eq!(spec_of(&tenant, "fence"), closed["spec"]);

    create(&tenant, &policy("deny", json!({"podSelector": {}}))).ok();
    eventually("a denial is not cancelled", || selecting(&tenant, "web") == ["deny", "fence", "fence-egress"]);
    create(&tenant, &policy("all", json!({"podSelector": {}, "egress": [{"to": [], "ports": []}], "ingress": [{}]})))
        .ok();
    assert_eq!(spec_of(&tenant, "all")["ingress"], spec_of(&tenant, "fence-ingress")["ingress"]);
    let mapped = json!({"podSelector": {}, "egress": [{"to": [{"ipBlock": {"cidr": "::ffff:10.0.0.0/104"}}]}]});
    assert_refused(create(&tenant, &policy("mapped", mapped)), "::ffff:10.0.0.0/104");

    let huge = json!({"podSelector": {}, "ingress": vec![json!({}); 2001]});
    assert_refused(create(&tenant, &policy("huge", huge)), "spec.ingress: Too many");

    set(&tenant, json!({"network": {"ingressFrom": [{"namespace": "edge"}]}}));
    for name in ["fence-ingress", "all"] {
        eventually("a new peer is let in", || spec_of(&tenant, name).to_string().contains("\"edge\""));
    }
    set(&tenant, json!({"network": {"fence": false}}));
    eventually("the fence is taken down", || tenant.copied("networkpolicies") == ["all", "deny"]);
    eventually("a policy goes down whole", || spec_of(&tenant, "all")["ingress"] == json!([{}]));
    tenant.kubectl("delete networkpolicies --all").run();
    set(&tenant, json!({"network": null}));
    eventually("the fence is raised around a running pod", || selecting(&tenant, "web") == FENCE);

    let pod = tenant.copy_of("pods", "web");
    tenant.on_copy(&pod, "patch {} --type merge -p").arg(r#"{"metadata": {"finalizers": ["test.local/held"]}}"#).run();
    world.lodger.cli("tenant delete fenced").run();
    eventually("the removal waits for the pod", || {
        world.lodger.admin().kubectl("get tenant fenced -o wide").run().contains("waiting for the host")
    });
    assert_eq!(tenant.copied("networkpolicies"), FENCE);
    tenant.on_copy(&pod, "patch {} --type merge -p").arg(r#"{"metadata": {"finalizers": null}}"#).run();
    eventually("the fence goes last", || tenant.on_host("networkpolicies").is_empty());
}

#[test]
fn the_fence_is_open_to_the_gateway_and_to_shared_services_and_without_it_there_is_no_pod() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let admin = host.admin();
    admin.kubectl("create namespace commons").run();
    admin.kubectl("-n commons create -f -").stdin(service("db", "db", json!({})).to_string()).run();
    let place = |namespace| json!({"namespace": namespace, "name": "db"});
    let shares = json!([{"kind": "Service", "from": place("commons"), "to": place("default"), "tenants": ["member"]}]);
    let isolation = json!({"network": {"internet": false}});
    let Some(world) = configured("fencing", Mode::Shared, &json!({"shares": shares}), isolation) else { return };
    let (tenant, other) = (world.tenant("member"), world.tenant("stranger"));
    create(&tenant, &idle("web")).ok();
    let target = |purpose: &str| {
        let slices = admin.kubectl(&format!("-n fencing get endpointslices -l lodger.dev/gateway={purpose} -o json"));
        slices.json()["items"][0]["ports"][0]["port"].take()
    };
    let port = |protocol: &str, port: Value| json!({"protocol": protocol, "port": port});
    let (_, uid) = tenant.selector.split_once('=').unwrap();
    let own = json!([{"podSelector": {"matchLabels": {"lodger.dev/tenant-uid": uid}}}]);
    // Both the gateway and the host's API server have the node's address.
    let node = json!([{"ipBlock": {"cidr": format!("{NODE_IP}/32")}}]);
    let gateway = json!({"to": node, "ports": [port("TCP", target("api")), port("UDP", target("tenant-dns")), port("TCP", target("tenant-dns"))]});
    let egress = |target: u16| {
        let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": "commons"}});
        let shared = json!([{"namespaceSelector": namespace, "podSelector": {"matchLabels": {"app": "db"}}}]);
        json!([{"to": own}, gateway, {"to": shared, "ports": [port("TCP", json!(target))]}])
    };
    assert_eq!(spec_of(&tenant, "fence-ingress")["ingress"], json!([{"from": own}, {"from": node}]));
    assert_eq!(spec_of(&tenant, "fence-egress")["egress"], egress(8080));
    admin
        .kubectl("-n commons patch service db -p")
        .arg(r#"{"spec": {"ports": [{"port": 80, "targetPort": 81}]}}"#)
        .run();
    eventually("it follows the Service", || spec_of(&tenant, "fence-egress")["egress"] == egress(81));

    admin.kubectl("-n fencing create quota full --hard=count/networkpolicies.networking.k8s.io=3").run();
    eventually("the quota is counted", || {
        admin.kubectl("-n fencing get quota full -o json").json()["status"]["used"].is_object()
    });
    let refusal = create(&other, &idle("web"));
    assert!(refusal.code == 503 && refusal.text().contains("network fence is not in place"), "{}", refusal.text());
    assert!(other.on_host("pods").is_empty());
    admin.kubectl("-n fencing delete quota full").run();
    eventually("with room for a fence there is a pod", || create(&other, &idle("web")).is_success());
    assert!(!spec_of(&other, "fence-egress").to_string().contains("commons"));
}

#[test]
fn the_hosts_api_server_may_call_pods_with_either_kind_of_rights() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    for (name, mode) in [("apart-role", Mode::Shared), ("apart-cluster", Mode::NamespaceEach)] {
        let flags = crate::world::least_rights(host, name, mode, &json!({}));
        // An address in the test's own network, so that the gateway's is not the API server's.
        lodger_harness::Run::new("ip", "address replace 10.200.0.77/32 dev lo").run();
        let flags: Vec<_> = flags.iter().map(String::as_str).chain(["--advertise-address", "10.200.0.77"]).collect();
        let world =
            World { host, lodger: lodger_harness::Lodger::start(crate::world::BINARY, &flags), host_flags: Vec::new() };
        let tenant = isolated(&world, "called", json!({"network": {"internet": false}}));
        create(&tenant, &idle("web")).ok();
        let rules = spec_of(&tenant, "fence-ingress")["ingress"].take();
        let callers: Vec<_> =
            rules.as_array().unwrap()[1..].iter().map(|rule| &rule["from"][0]["ipBlock"]["cidr"]).collect();
        assert_eq!(callers, [&format!("{NODE_IP}/32"), "10.200.0.77/32"]);
    }
}

#[test]
fn a_real_api_server_takes_every_intersection_as_it_is() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let ranged = json!([{"port": 80, "endPort": 90}, {"protocol": "SCTP", "port": 9}]);
    let peers = json!([
        {"cidr": "10.0.0.0/8", "except": ["10.244.0.0/16"], "ports": ranged},
        {"cidr": "2001:db8::/32", "except": ["2001:db8:1::/48"]},
        {"namespace": "edge", "podLabels": {"app": "edge"}, "ports": ranged},
    ]);
    let tenant = isolated(world, "intersected", json!({"network": {"ingressFrom": peers, "egressTo": peers}}));
    let peers = [
        json!({"ipBlock": {"cidr": "0.0.0.0/0"}}),
        json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "8.0.0.0/5"]}}),
        json!({"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.0.0.0/9", "10.128.0.0/9"]}}),
        json!({"ipBlock": {"cidr": "10.244.0.0/16"}}),
        json!({"ipBlock": {"cidr": "172.9.9.9/8"}}),
        json!({"ipBlock": {"cidr": "::/0", "except": ["2001:db8:2::/48"]}}),
        json!({"podSelector": {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"]}]}}),
        json!({"namespaceSelector": {}}),
    ];
    let ports = [
        json!({"port": "http"}),
        json!({"protocol": "SCTP"}),
        json!({"port": 90, "endPort": 9999}),
        json!({"port": 53}),
    ];
    let mut random = StdRng::seed_from_u64(7);
    for number in 0..40 {
        let mut some = |of: &[Value]| -> Vec<Value> {
            (0..random.random_range(0..3)).map(|_| of.choose(&mut random).unwrap().clone()).collect()
        };
        let (ingress, egress) =
            (json!({"from": some(&peers), "ports": some(&ports)}), json!({"to": some(&peers), "ports": some(&ports)}));
        let spec = json!({"podSelector": {"matchLabels": {"app": "none"}}, "ingress": [ingress], "egress": [egress]});
        create(&tenant, &policy(&format!("p{number}"), spec)).ok();
    }
    assert_eq!(tenant.on_host("networkpolicies").len(), 40);

    // The pod's address is in one of the ranges, and the host's policies can tell.
    tenant.run(&[plain_pod("web")]);
    let by_range = json!({"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "10.244.0.0/15"}}]}]});
    create(&tenant, &policy("by-range", by_range)).ok();
    let wanted = spec_of(&tenant, "by-range")["ingress"][0]["from"][0]["podSelector"]["matchLabels"].take();
    assert_eq!(wanted.as_object().unwrap().len(), 2);
    eventually("the pod is labelled", || {
        let labels = tenant.copy_of("pods", "web")["metadata"]["labels"].take();
        wanted.as_object().unwrap().iter().all(|(key, value)| labels[key] == *value)
    });
}

#[test]
fn a_policy_that_cannot_follow_the_fence_is_withdrawn() {
    let Some(world) = World::shared(Mode::Shared) else { return };
    let tenant = world.tenant("frozen");
    let mut open = policy("open", json!({"podSelector": {}, "ingress": [{}]}));
    open["metadata"]["finalizers"] = json!(["test.local/held"]);
    create(&tenant, &open).ok();
    let (client, path) = (tenant.api.client(), "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies/open");
    let unfenceable = json!({"spec": {"ingress": [{"from": [{"ipBlock": {"cidr": "::ffff:0.0.0.0/96"}}]}]}});
    client.delete(path).ok();
    assert_refused(client.patch(path, &unfenceable), "write it as one");
    set(&tenant, json!({"network": {"fence": false}}));
    client.patch(path, &unfenceable).ok();
    set(&tenant, json!({"network": {"fence": true}}));
    eventually("the tenant is told", || tenant.kubectl("get events").run().contains("Withdrawn"));
    assert!(tenant.on_host("networkpolicies").is_empty());
}
