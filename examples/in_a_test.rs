//! Testing Kubernetes code against a real API, with no cluster: `cargo test --example in_a_test`.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The code under test.
async fn publish_version(client: kube::Client, version: &str) -> kube::Result<ConfigMap> {
    let wanted =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "release"}, "data": {"version": version}});
    Api::default_namespaced(client).patch("release", &PatchParams::apply("publisher"), &Patch::Apply(wanted)).await
}

#[tokio::main]
async fn main() -> Result {
    let server = lodger::Server::temporary().await?;
    let client = kube::Client::try_from(server.create_tenant("demo").await?)?;
    println!("{:#}", json!(publish_version(client, "1.0").await?));
    server.stop().await;
    Ok(())
}

#[tokio::test]
async fn publishing_is_idempotent_and_stays_in_its_cluster() -> Result {
    let server = lodger::Server::temporary().await?;
    let staging = kube::Client::try_from(server.create_tenant("staging").await?)?;
    let production = kube::Client::try_from(server.create_tenant("production").await?)?;

    let first = publish_version(staging.clone(), "1.0").await?;
    let again = publish_version(staging, "1.0").await?;

    assert_eq!(first.data, Some([("version".into(), "1.0".into())].into()));
    assert_eq!(first.metadata.resource_version, again.metadata.resource_version);
    assert_eq!(Api::<ConfigMap>::default_namespaced(production).get_opt("release").await?, None);
    server.stop().await;
    Ok(())
}
