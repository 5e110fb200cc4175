//! Abuses of the controllers.

use std::time::Duration;

use anyhow::Result;
use lodger_harness::Request;
use serde_json::json;
use tokio::time::sleep;

use super::Abuser;
use super::abuser::{DEPLOYMENTS, PODS, SERVICES, WEBHOOKS};
use super::arsenal::{deployment, metadata};

const SERVICE_COUNT: usize = 2000;
const AT_ONCE: usize = 32;
/// The controllers go on by themselves after a round.
const AFTERMATH: Duration = Duration::from_secs(2);

pub async fn deploy_millions(abuser: &Abuser<'_>) -> Result<()> {
    for deployment in &abuser.arsenal.huge_deployments {
        abuser.post(DEPLOYMENTS, deployment.clone()).await?;
    }
    sleep(AFTERMATH).await;
    Ok(())
}

pub async fn store_services_and_pods(abuser: &Abuser<'_>) -> Result<()> {
    let app = |number: usize| format!("s{}", number % abuser.arsenal.scaled(SERVICE_COUNT));
    let service = async |number| {
        let spec = json!({"selector": {"app": app(number)}, "ports": [{"port": 80}]});
        abuser.post(SERVICES, json!({"metadata": metadata(&app(number)), "spec": spec}).to_string()).await
    };
    abuser.repeat(SERVICE_COUNT, AT_ONCE, service).await?;
    let pod = async |number| {
        let mut metadata = metadata(&format!("p{number}"));
        metadata["labels"]["app"] = app(number).into();
        let spec = json!({"containers": [{"name": "web", "image": "web"}]});
        abuser.post(PODS, json!({"metadata": metadata, "spec": spec}).to_string()).await
    };
    abuser.repeat(5000, AT_ONCE, pod).await.map(drop)
}

pub async fn delete_pods(abuser: &Abuser<'_>) -> Result<()> {
    abuser.send(Request::new("DELETE", PODS)).await?;
    sleep(AFTERMATH).await;
    Ok(())
}

/// It stands in the way of what the controllers create for namespaces and Deployments.
pub async fn add_hanging_webhook(abuser: &Abuser<'_>) -> Result<()> {
    let rule = |group: &str, resources: &[&str], namespace: &str| {
        let rule =
            json!({"operations": ["CREATE"], "apiGroups": [group], "apiVersions": ["v1"], "resources": resources});
        anyhow::Ok(json!({
            "name": format!("{}.bench.test", resources[0]), "rules": [rule], "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{}/", abuser.arsenal.webhook.local_addr()?)},
            "namespaceSelector": {"matchExpressions": [{"key": "hostile", "operator": namespace}]},
            "sideEffects": "None", "admissionReviewVersions": ["v1"],
        }))
    };
    let webhooks =
        [rule("", &["serviceaccounts", "configmaps"], "Exists")?, rule("apps", &["replicasets"], "DoesNotExist")?];
    abuser.post(WEBHOOKS, json!({"metadata": metadata("hangs"), "webhooks": webhooks}).to_string()).await.map(drop)
}

pub async fn occupy_controllers(abuser: &Abuser<'_>) -> Result<()> {
    let create = async |number| {
        let name = format!("stuck-{number}");
        abuser.post("/api/v1/namespaces", json!({"metadata": metadata(&name)}).to_string()).await?;
        abuser.post(DEPLOYMENTS, deployment(&name, 1, "").to_string()).await
    };
    abuser.repeat(32, 4, create).await?;
    sleep(AFTERMATH).await;
    Ok(())
}
