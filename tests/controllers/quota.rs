//! Quotas: admission and the controller that counts, together.

use serde_json::{Value, json};

use crate::stage::{Stage, on_both, on_lodger, pod};

const QUOTAS: &str = "v1/resourcequotas";

fn await_used(stage: &Stage, used: Value) -> Value {
    stage.here(QUOTAS).await_that("quota", |quota| quota["status"]["used"] == used)["status"].clone()
}

#[test]
fn usage_is_counted_enforced_and_given_back() {
    on_both(|stage| {
        let (pods, roles) = (stage.here("v1/pods"), stage.here("rbac.authorization.k8s.io/v1/roles"));
        let asking = |memory| pod(json!({}), json!({"requests": {"memory": memory}}));
        let used = |memory, pods, roles| {
            await_used(
                stage,
                json!({"memory": memory, "count/pods": pods, "count/roles.rbac.authorization.k8s.io": roles}),
            )
        };
        pods.create("earlier", asking("1Gi"));
        roles.create("earlier", json!({}));
        let hard = json!({"memory": "2Gi", "count/pods": "5", "count/roles.rbac.authorization.k8s.io": "1"});
        stage.here(QUOTAS).create("quota", json!({"spec": {"hard": hard}}));
        used("1Gi", "1", "1");
        pods.create("later", asking("512Mi"));
        used("1536Mi", "2", "1");
        let mut large = asking("1Gi");
        large["metadata"] = json!({"name": "large"});
        let refusal = stage.client.post(&format!("{}?dryRun=All", pods.path), &large);
        assert_eq!(refusal.code, 403);
        pods.patch("earlier/status", json!({"status": {"phase": "Succeeded"}}));
        roles.delete("earlier");
        used("512Mi", "2", "0");
        pods.delete("later");
        (refusal.json()["reason"].clone(), used("0", "1", "0"))
    });
}

#[test]
fn a_pod_moves_between_scopes() {
    on_both(|stage| {
        stage.here(QUOTAS).create("quota", json!({"spec": {"hard": {"pods": "5"}, "scopes": ["NotTerminating"]}}));
        await_used(stage, json!({"pods": "0"}));
        stage.here("v1/pods").create("web", pod(json!({}), json!({})));
        await_used(stage, json!({"pods": "1"}));
        stage.here("v1/pods").patch("web", json!({"spec": {"activeDeadlineSeconds": 600}}));
        await_used(stage, json!({"pods": "0"}))
    });
}

#[test]
fn writers_at_once_get_exactly_the_room_that_there_is() {
    let stage = on_lodger();
    for (name, most) in [("loose", "30"), ("quota", "10")] {
        stage.here(QUOTAS).create(name, json!({"spec": {"hard": {"secrets": most}}}));
        stage.here(QUOTAS).await_that(name, |quota| quota["status"]["used"]["secrets"] == "0");
    }
    let (secrets, secret) = (stage.here("v1/secrets"), json!({"metadata": {"generateName": "s-"}}));
    let write = || [(); 5].map(|()| stage.client.post(&secrets.path, &secret).code);
    let codes = std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(write)).map(|own| own.join().expect("codes")));
    let count = |wanted| codes.as_flattened().iter().filter(|code| **code == wanted).count();
    assert_eq!((count(201), count(403), secrets.list().len()), (10, 30, 10));
    for quota in stage.here(QUOTAS).list() {
        assert_eq!(quota["status"]["used"]["secrets"], "10");
    }
}
