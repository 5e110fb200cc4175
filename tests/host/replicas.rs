//! Two replicas on one host. Pods' queries and clients' streams land on either.

use lodger_harness::{Cluster, Etcd, Level, eventually};
use serde_json::{Value, json};

use crate::world::{Mode, World, least_rights, object, plain_pod, service, start};

/// Asks until `/tmp/stop` is there, and notes each failure.
const LOOKUPS: &str = "(until [ -e /tmp/stop ]; do nslookup -type=a web.default.svc.cluster.local >>/tmp/last 2>&1 \
    || echo failed >>/tmp/failures; sleep 0.2; done) </dev/null >/dev/null 2>&1 &";

#[test]
fn pods_keep_running_and_resolving_while_their_tenant_moves() {
    let Some(host) = Cluster::shared(Level::Node) else { return };
    let Some(etcd) = Etcd::start(1, &[]) else { return };
    let host_flags = least_rights(host, "replicas", Mode::Shared, &json!({}));
    // On a busy machine the defaults are too short: a lease lapses, or kube-proxy drops a replica after it has gone.
    let mut config: Value = serde_json::from_slice(&std::fs::read(&host_flags[1]).unwrap()).unwrap();
    (config["etcd"], config["shutdownDelaySeconds"]) = (json!({"leaseSeconds": 600}), json!(15));
    std::fs::write(&host_flags[1], config.to_string()).unwrap();
    let flags: Vec<_> = host_flags.iter().cloned().chain(etcd.flags().into_iter().map(String::from)).collect();
    let world = World { host, lodger: start(&flags), host_flags };
    let mut other = start(&flags);
    let tenant = world.tenant("replicated");
    tenant.run(&[plain_pod("web"), service("web", "web", json!({}))]);
    let doors = || {
        let slices = host.admin().kubectl("get endpointslices -n replicas -l lodger.dev/gateway=dns -o name").run();
        slices.lines().count()
    };
    eventually("pods are led to both replicas", || doors() == 2);
    let (address, copy) = (tenant.get("services", "web")["spec"]["clusterIP"].take(), tenant.copy_of("pods", "web"));
    let copy_name = copy["metadata"]["name"].as_str().unwrap();
    for replica in [&world.lodger, &other] {
        let lookups = "for n in 1 2 3 4 5 6 7 8; do nslookup -type=a web.default.svc.cluster.local; done";
        let found = tenant.api.at(replica.address()).kubectl("exec web -- sh -c").arg(lookups).run();
        assert_eq!(found.matches(&format!("Address: {}\n", address.as_str().unwrap())).count(), 8, "{found}");
        assert!(replica.cli(&format!("host whois {copy_name}")).run().contains("replicated"));
        let leftovers = replica.admin().client().get("/host/leftovers").ok();
        assert_eq!(leftovers["items"], json!([]));
    }

    let rivals: Vec<_> = (0..6).map(|n| world.tenant(&format!("rival{n}"))).collect();
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let rules = json!({"spec": {"rules": [{"host": "replicas.example.com", "http": {"paths": paths}}]}});
    let ingress = &object("networking.k8s.io/v1", "Ingress", "web", rules);
    let mut codes: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> = rivals.iter().map(|rival| rival.api.client()).collect();
        let target = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";
        let racing: Vec<_> =
            clients.into_iter().map(|client| scope.spawn(move || client.post(target, ingress).code)).collect();
        racing.into_iter().map(|rival| rival.join().unwrap()).collect()
    });
    codes.sort();
    assert_eq!(codes, [201, 403, 403, 403, 403, 403]);

    tenant.shell("web", LOOKUPS);
    let key = format!("/lodger/owners/{}", tenant.selector.rsplit('=').next().unwrap());
    let owner = || eventually("the tenant has an owner", || etcd.entries(&key).pop()).2;
    let first = owner();
    // Placement is by chance, so the other replica restarts until the tenant has moved.
    while owner() == first {
        assert!(other.terminate().success());
        eventually("pods are led to one replica", || doors() == 1);
        other.restart();
        eventually("pods are led to both replicas", || doors() == 2);
    }
    assert_eq!(tenant.shell("web", "touch /tmp/stop /tmp/failures; cat /tmp/failures"), "");
    assert!(tenant.shell("web", "cat /tmp/last").contains(address.as_str().unwrap()));
    let now = tenant.copy_of("pods", "web");
    assert_eq!(now["metadata"]["uid"], copy["metadata"]["uid"]);
    assert_eq!(now["status"]["containerStatuses"][0]["restartCount"], 0);
}
