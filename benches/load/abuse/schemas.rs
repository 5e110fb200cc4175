//! Abuses of what the server compiles and derives from CRDs.

use std::time::Duration;

use anyhow::Result;
use lodger_harness::Request;
use serde_json::json;

use super::Abuser;
use super::arsenal::Numbered;
use crate::config_maps::JSON;
use crate::driver::Template;
use crate::link::Link;
use crate::{definitions, operators};

/// Creates a definition and an object of it, since a schema is compiled on first use.
async fn define_and_use(abuser: &Abuser<'_>, tenant: &Link, definition: &Numbered, number: usize) -> Result<()> {
    let creation = Request::new("POST", definitions::PATH).body(JSON, definition.with(number));
    if abuser.send_on(tenant, creation).await? != Some(201) {
        return Ok(());
    }
    let version = format!("g{}.bench.test/v1", Template::digits(number));
    let spec: serde_json::Map<_, _> = (0..11).map(|at| (format!("f{at}"), "text".into())).collect();
    let thing = json!({"apiVersion": version, "kind": "Thing", "metadata": {"name": "a"}, "spec": spec});
    let creation = Request::new("POST", &format!("/apis/{version}/namespaces/default/things")).json(&thing);
    for _ in 0..100 {
        if abuser.send_on(tenant, creation.clone()).await? != Some(404) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

pub async fn define(abuser: &Abuser<'_>, definition: &Numbered, times: usize) -> Result<()> {
    abuser.repeat(times, 2, async |number| define_and_use(abuser, &abuser.link, definition, number).await).await?;
    abuser.send(Request::get("/openapi/v2")).await.map(drop)
}

/// Each of many tenants has a small definition of its own.
pub async fn read_documents(abuser: &Abuser<'_>) -> Result<()> {
    let read = async |number| {
        let Some(tenant) = abuser.spawn(&json!({})).await? else { return Ok(()) };
        define_and_use(abuser, &tenant, &abuser.arsenal.small_definition, number).await?;
        abuser.send_on(&tenant, Request::get("/openapi/v2")).await.map(drop)
    };
    abuser.repeat(250, 2, read).await.map(drop)
}

pub async fn install_operators(abuser: &Abuser<'_>) -> Result<()> {
    for creation in abuser.arsenal.operators.creations() {
        abuser.send(creation).await?;
    }
    Ok(())
}

/// Every tenth tenant is made from manifests, and every other one changes a description.
pub async fn multiply(abuser: &Abuser<'_>) -> Result<()> {
    let operators = &abuser.arsenal.operators;
    let (cloned, applied) = (json!({"cloneOf": abuser.name}), json!({"manifests": operators.manifests}));
    let largest = &operators.definitions[0];
    let definition = format!("{}/{}", definitions::PATH, largest["metadata"]["name"].as_str().unwrap_or_default());
    let made = std::cell::Cell::new(0_usize);
    let make = async |number: usize| {
        let turn = made.replace(made.get() + 1);
        let Some(tenant) = abuser.spawn(if turn % 10 == 9 { &applied } else { &cloned }).await? else { return Ok(()) };
        if turn.is_multiple_of(2) {
            let path = "/spec/versions/0/schema/openAPIV3Schema/description";
            let patch = json!([{"op": "add", "path": path, "value": number.to_string()}]).to_string();
            abuser
                .send_on(&tenant, Request::new("PATCH", &definition).body("application/json-patch+json", patch))
                .await?;
        }
        abuser.send_on(&tenant, Request::get(&operators::sample(largest).0)).await.map(drop)
    };
    abuser.repeat(1000, 4, make).await.map(drop)
}
