//! Three replicas on one host. Pods' queries and clients' streams land on any of them.

use lodger_harness::eventually;
use serde_json::json;

use crate::site::Site;
use crate::world::{object, plain_pod, service};

/// Asks until `/tmp/stop` is there, and notes each outcome.
const LOOKUPS: &str = "(until [ -e /tmp/stop ]; do nslookup -type=a web.default.svc.cluster.local >/tmp/last 2>&1 \
    && echo >>/tmp/successes || cat /tmp/last >>/tmp/failures; sleep 0.2; done) </dev/null >/dev/null 2>&1 &";

#[test]
fn of_tenants_that_race_for_an_ingress_host_name_one_gets_it() {
    let Some(site) = Site::shared() else { return };
    let _running = site.running.read();
    let rivals: Vec<_> = (0..6).map(|n| site.world.tenant(&format!("rival{n}"))).collect();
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
}

#[test]
fn pods_keep_running_and_resolving_through_a_rolling_restart() {
    let Some(site) = Site::shared() else { return };
    let _alone = site.running.write();
    let tenant = site.world.tenant("replicated");
    tenant.run(&[plain_pod("web"), service("web", "web", json!({}))]);
    let (host, home) = (site.world.host.admin().client(), tenant.home());
    let doors = || {
        let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{home}/endpointslices");
        host.get(&format!("{slices}?labelSelector=lodger.dev/gateway%3Ddns")).ok()["items"].as_array().unwrap().len()
    };
    eventually("pods are led to all replicas", || doors() == 3);
    let (address, copy) = (tenant.get("services", "web")["spec"]["clusterIP"].take(), tenant.copy_of("pods", "web"));
    let copy_name = copy["metadata"]["name"].as_str().unwrap();
    for replica in site.replicas() {
        let lookups = "for n in 1 2 3 4 5 6 7 8; do nslookup -type=a web.default.svc.cluster.local; done";
        let found = tenant.api.at(replica.address()).kubectl("exec web -- sh -c").arg(lookups).run();
        assert_eq!(found.matches(&format!("Address: {}\n", address.as_str().unwrap())).count(), 8, "{found}");
        assert!(replica.cli(&format!("host whois {copy_name}")).run().contains("replicated"));
        let leftovers = replica.admin().client().get("/host/leftovers").ok();
        assert_eq!(leftovers["items"], json!([]));
    }

    tenant.shell("web", LOOKUPS);
    let (apis, mut successes) = (site.proxies().map(|proxy| tenant.through(proxy)), 0);
    for replica in site.replicas() {
        std::thread::scope(|scope| {
            scope.spawn(|| replica.roll());
            eventually("pods are led to the other two", || doors() == 2);
            for api in &apis {
                assert_eq!(api.kubectl("get pods -o name").run(), "pod/web\n");
            }
        });
        eventually("pods are led to all replicas", || doors() == 3);
        let before = std::mem::replace(&mut successes, tenant.shell("web", "wc -l </tmp/successes").parse().unwrap());
        assert!(successes > before, "the pod has stopped asking");
    }
    assert_eq!(tenant.shell("web", "touch /tmp/stop /tmp/failures; cat /tmp/failures"), "");
    let now = tenant.copy_of("pods", "web");
    assert_eq!(now["metadata"]["uid"], copy["metadata"]["uid"]);
    assert_eq!(now["status"]["containerStatuses"], copy["status"]["containerStatuses"]);
    assert_eq!(now["status"]["containerStatuses"][0]["restartCount"], 0);
}
