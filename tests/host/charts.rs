//! A release's life with Helm, current and older: dozens of definitions, hook Jobs and `--wait`, all beside an
//! aggregated API that hangs.

use std::sync::Once;

use lodger_harness::{Image, Kubeconfig, Request, Run, eventually, tools};
use serde_json::{Value, json};

use crate::site::Site;
use crate::world::{BINARY, Mode, Tenant, World, object, pod, service};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host/chart");
const METRICS: &str = "v1beta1.metrics.k8s.io";

/// Hands the metrics API to a pod that takes connections and never answers.
fn add_hanging_api(tenant: &Tenant) {
    let silent = json!({"command": ["sh", "-c", "trap exit TERM; nc -ll -p 8080 -e sleep 9999 & wait"]});
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "default", "name": "metrics", "port": 80}, "insecureSkipTLSVerify": true,
    });
    tenant.run(&[pod("metrics", json!({}), silent), service("metrics", "metrics", json!({}))]);
    tenant.apply(&[object("apiregistration.k8s.io/v1", "APIService", METRICS, json!({"spec": spec}))]).run();
}

/// kubectl needs no library, but does name the system's loader.
fn kubectl_image() -> Image {
    let linked = Run::new("ldd", BINARY).run();
    let loader = linked.split_whitespace().find(|word| word.starts_with('/') && word.contains("/ld-")).unwrap();
    let image = Image::new("test.local/kubectl:1").file(loader, std::fs::read(loader).unwrap());
    image.file("/bin/kubectl", std::fs::read(tools::path("kubectl")).unwrap())
}

fn await_hanging(tenant: &Tenant) {
    let client = tenant.api.client();
    eventually("the aggregated API hangs", || {
        let status =
            client.get(&format!("/apis/apiregistration.k8s.io/v1/apiservices/{METRICS}")).ok()["status"].take();
        if status.to_string().contains("deadline exceeded") { Ok(()) } else { Err(status) }
    });
}

/// What must hold the moment that Helm returns. `runs` are the UIDs of the hook's earlier Jobs.
fn check_release(tenant: &Tenant, colour: &str, definitions: usize, runs: &mut Vec<Value>) {
    let client = tenant.api.client();
    let pods = client.get(&format!("/api/v1/namespaces/shop/pods?labelSelector=colour%3D{colour}")).ok();
    let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
    assert!(pods["items"].as_array().unwrap().iter().any(is_ready), "--wait returned early: {pods}");
    assert_eq!(count_definitions(tenant), definitions + 1);
    let kite = client.get("/apis/chart.test/v1/namespaces/shop/kites/first").ok();
    assert_eq!(kite["spec"], json!({"colour": colour, "tails": 1}));
    let part = json!({"apiVersion": "g3.chart.test/v1alpha1", "kind": "Part3", "metadata": {"name": "a"}, "spec": {}});
    let part = client.post("/apis/g3.chart.test/v1alpha1/namespaces/shop/part3s?dryRun=All", &part).ok();
    assert_eq!(part["spec"], json!({"least": 0, "most": 3, "colour": colour}));

    let mut job = client.get("/apis/batch/v1/namespaces/shop/jobs/read-openapi").ok();
    assert!(job["status"]["succeeded"] == 1 && !runs.contains(&job["metadata"]["uid"]), "{job}");
    runs.push(job["metadata"]["uid"].take());
    let log = tenant.kubectl("-n shop logs job/read-openapi").run();
    let (index, kinds) = log.split_once('\n').unwrap();
    let index: Value = serde_json::from_str(index).expect(&log);
    let own = index["paths"].as_object().unwrap().keys().filter(|path| path.contains("chart.test/"));
    assert_eq!(own.count(), 2 + 4 * 3, "{index}");
    assert_eq!(kinds.trim(), (definitions / 4).to_string());
}

fn count_definitions(tenant: &Tenant) -> usize {
    let request = Request::get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
        .header("accept", "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList");
    tenant.api.client().send(request).ok()["items"].as_array().unwrap().len()
}

/// `api` is Helm's way to the tenant.
fn install_upgrade_roll_back_and_uninstall(program: &str, tenant: &Tenant, api: &Kubeconfig) {
    static IMAGE: Once = Once::new();
    add_hanging_api(tenant);
    IMAGE.call_once(|| tenant.world.host.add_image(&kubectl_image()));
    await_hanging(tenant);
    let helm = |arguments: &str| api.tool(program, &format!("-n shop {arguments} --wait --timeout 170s"));
    let mut runs = Vec::new();

    helm("install --create-namespace kites").arg(CHART).run();
    check_release(tenant, "red", 36, &mut runs);
    helm("upgrade --set colour=blue,definitions=40 kites").arg(CHART).run();
    check_release(tenant, "blue", 40, &mut runs);
    helm("rollback kites").run();
    // Helm does not wait for what a change removes.
    eventually("the added definitions are gone", || count_definitions(tenant) == 37);
    check_release(tenant, "red", 36, &mut runs);
    await_hanging(tenant);

    helm("uninstall kites").run();
    let client = tenant.api.client();
    assert_eq!(client.get("/api/v1/namespaces/shop/configmaps/stock").ok()["data"]["kites"], "kite.chart.test/first");
    assert_eq!(count_definitions(tenant), 1, "only that of crds/ stays");
    assert!(!client.get("/openapi/v3").text().contains("g0.chart.test"));
    assert_eq!(client.get("/apis/chart.test/v1/kites").ok()["items"], json!([]));
    tenant.kubectl("-n shop delete job read-openapi").run();
    eventually("the host has nothing of the release", || tenant.copied("pods,services") == ["metrics", "metrics"]);
}

#[test]
fn helm_4_through_nginx_in_front_of_three_replicas() {
    let Some(site) = Site::shared().filter(|_| tools::available(&["helm"])) else { return };
    let _running = site.running.read();
    let tenant = site.world.tenant("helm");
    install_upgrade_roll_back_and_uninstall("helm", &tenant, &tenant.through(&site.nginx));
}

#[test]
fn helm_3() {
    let Some(world) = World::shared(Mode::NamespaceEach).filter(|_| tools::available(&["helm-3"])) else { return };
    let tenant = world.tenant("helm-3");
    install_upgrade_roll_back_and_uninstall("helm-3", &tenant, &tenant.api);
}
