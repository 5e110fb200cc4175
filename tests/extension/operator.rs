//! Two replicas of a kube-rs operator against a tenant, with only the rights that such an operator is given.

mod program;

use kube::CustomResourceExt;
use lodger_harness::{Kubeconfig, eventually};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use self::program::{Banner, FINALIZER, LEASE, Register, Replica, admit};
use crate::conversion::DEFINITIONS;
use crate::server::{Answer, Server, Setup};
use crate::side::{LODGER, REGISTRATION, Side, rule};

const BANNERS: &str = "/apis/operator.test/v1/namespaces/banners/banners";

/// Dropping the result is a crash: it gives nothing up.
fn start(name: &'static str, account: &Kubeconfig, register: &Register) -> Runtime {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let client = runtime.block_on(async {
        let file = kube::config::Kubeconfig::read_from(account.path()).unwrap();
        kube::Client::try_from(kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap()).unwrap()
    });
    runtime.spawn(Replica { name, client, register: register.clone() }.run());
    runtime
}

fn banner(name: &str, text: &str) -> Value {
    json!({"apiVersion": "operator.test/v1", "kind": "Banner", "metadata": {"name": name}, "spec": {"text": text}})
}

#[test]
fn an_operator_leads_admits_reconciles_and_finalizes() {
    let (side, register) = (Side::tenant(&LODGER, "banners"), Register::default());
    let (client, lease) = (&side.client, format!("/apis/coordination.k8s.io/v1/namespaces/banners/leases/{LEASE}"));
    let rules = json!([
        {"apiGroups": ["operator.test"], "resources": ["banners", "banners/status"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch", "create", "patch"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]},
    ]);
    let account = side.admin.service_account("banners", "operator", rules);
    let mut replicas = Vec::from(["one", "two"].map(|name| (name, start(name, &account, &register))));

    // It starts before its definition is there, as after a `helm upgrade`, and its next try succeeds.
    let cure = "install the CustomResourceDefinition banners.operator.test";
    eventually("the doctor names the cure", || LODGER.cli("doctor banners").output().stdout.contains(cure));
    client.post(DEFINITIONS, &json!(Banner::crd())).ok();
    let server = Server::start(Setup::default(), |seen| Answer::Json(admit(&seen.body)));
    let rules = json!({"rules": [rule("CREATE UPDATE", "operator.test", "v1", "banners")]});
    let hooks = json!({"metadata": {"name": "banners"}, "webhooks": [side.webhook("admit", server.at("/"), rules)]});
    client.post(&format!("{REGISTRATION}/mutatingwebhookconfigurations"), &hooks).ok();
    assert!(client.post(BANNERS, &banner("blank", "")).text().contains("a banner needs a text"));
    assert_eq!(client.post(BANNERS, &banner("sale", "Half price")).ok()["spec"]["colour"], "white");

    let await_raised = |name: &str, generation: u32, by: &Value| {
        eventually("the banner is raised", || {
            let banner = client.get(&format!("{BANNERS}/{name}")).ok();
            let is_raised = banner["status"] == json!({"observedGeneration": generation, "raisedBy": by});
            if is_raised { Ok(banner) } else { Err(banner) }
        })
    };
    let (sale, map) = (format!("{BANNERS}/sale"), side.path("configmaps/sale"));
    let leader = client.get(&lease).ok()["spec"]["holderIdentity"].take();
    assert_eq!(await_raised("sale", 1, &leader)["metadata"]["finalizers"], json!([FINALIZER]));
    client.patch(&sale, &json!({"spec": {"text": "Free"}})).ok();
    await_raised("sale", 2, &leader);
    client.delete(&map).ok();
    eventually("its ConfigMap is back", || {
        client.get(&map).json()["data"] == json!({"text": "Free", "colour": "white"})
    });
    assert!(LODGER.cli("doctor banners").run().starts_with("Nothing is wrong"));

    // The leader dies. While its lease lasts nobody works, and the finalizer holds a deleted banner.
    replicas.retain(|(name, _)| leader != *name);
    let [(successor, _)] = replicas.as_slice() else { panic!("{leader} is no replica") };
    client.delete(&sale).ok();
    client.post(BANNERS, &banner("open", "Open")).ok();
    assert!(client.get(&sale).ok()["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(json!(*register.lock()), json!({"sale": "Free"}));

    eventually("the other replica leads", || {
        let mut held = client.get(&lease).ok();
        if held["spec"]["holderIdentity"] == leader {
            held["spec"]["renewTime"] = json!("2001-01-01T00:00:00.000000Z");
            client.put(&lease, &held);
        }
        held["spec"]["holderIdentity"] == *successor && held["spec"]["leaseTransitions"] == 1
    });
    await_raised("open", 1, &json!(successor));
    eventually("the banner and its ConfigMap are gone", || [&sale, &map].map(|path| client.get(path).code) == [404; 2]);
    assert_eq!(json!(*register.lock()), json!({"open": "Open"}));
}
