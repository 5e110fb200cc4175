//! A small tenant beside hostile ones, whose work is timed.

use std::time::Duration;

use anyhow::Result;
use lodger_harness::{Kubeconfig, Request};
use serde_json::json;
use tokio::time::Instant;

use crate::config_maps::{self, MERGE_PATCH};
use crate::link::Link;
use crate::management::{self, Management};
use crate::report;

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
/// Rollouts go round so many templates, so that no ReplicaSets pile up.
const VERSIONS: usize = 8;

pub const WORK: [&str; 4] = ["write", "read", "rollout", "new namespace"];

pub struct Neighbour {
    link: Link,
    management: Management,
}

impl Neighbour {
    pub async fn settle(admin: &Kubeconfig) -> Result<Self> {
        let management = Management::new(admin);
        let link = management.create_and_enter("neighbour", &json!({})).await?;
        link.drain(
            Request::new("POST", &config_maps::path("default")).json(&config_maps::with(json!({"name": "own"}))),
        )
        .await?;
        let labels = json!({"app": "web"});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
        // No pod becomes ready here, so the old one has to go first.
        let strategy = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template, "strategy": strategy});
        link.drain(Request::new("POST", DEPLOYMENTS).json(&json!({"metadata": {"name": "web"}, "spec": spec}))).await?;
        link.await_object("/api/v1/namespaces/default/pods?labelSelector=app").await?;
        Ok(Self { link, management })
    }

    /// The 99th percentile of each sort of [`WORK`], in milliseconds.
    pub async fn time(&self, goes_on: &impl Fn() -> bool) -> Result<[f64; 4]> {
        let (often, seldom) = (Duration::from_millis(25), Duration::from_millis(100));
        let figures = tokio::try_join!(
            p99(often, goes_on, async |turn| self.write(turn).await),
            p99(often, goes_on, async |_| self.read().await),
            p99(seldom, goes_on, async |turn| self.roll(turn % VERSIONS).await),
            p99(seldom, goes_on, async |turn| cycle_namespace(&self.link, &format!("n{turn}")).await),
        )?;
        Ok(figures.into())
    }

    async fn write(&self, turn: usize) -> Result<()> {
        let patch = json!({"data": {"turn": turn.to_string()}}).to_string();
        self.link.drain(Request::new("PATCH", &own()).body(MERGE_PATCH, patch)).await.map(drop)
    }

    async fn read(&self) -> Result<()> {
        self.link.drain(Request::get(&own())).await.map(drop)
    }

    /// From a change of the template until its pod exists.
    async fn roll(&self, version: usize) -> Result<()> {
        let patch = json!({"spec": {"template": {"metadata": {"labels": {"version": version.to_string()}}}}});
        self.link
            .drain(Request::new("PATCH", &format!("{DEPLOYMENTS}/web")).body(MERGE_PATCH, patch.to_string()))
            .await?;
        let pods = format!("/api/v1/namespaces/default/pods?labelSelector=version%3D{version}");
        self.link.await_object(&pods).await.map(drop)
    }

    /// Demands a read and a write, on a new connection.
    pub async fn come_back(&self) -> Result<()> {
        self.link.disconnect().await;
        self.read().await?;
        self.write(usize::MAX).await
    }

    /// Keeps creating and deleting a third tenant. Gives how often its token could still write after the deletion's
    /// reply, and how often that was tried.
    pub async fn try_deleted_tokens(&self, goes_on: &impl Fn() -> bool) -> Result<[usize; 2]> {
        let write = Request::new("POST", &config_maps::path("default"));
        let write = write.json(&config_maps::with(json!({"generateName": "c"})));
        let [mut accepted, mut tried] = [0, 0];
        while goes_on() {
            let name = format!("doomed-{tried}");
            let tenant = self.management.create_and_enter(&name, &json!({})).await?;
            tenant.drain(write.clone()).await?;
            tokio::time::sleep(Duration::from_millis(500)).await;
            self.management.link.drain(Request::new("DELETE", &management::path(&name))).await?;
            let response = tenant.send(write.clone()).await?;
            (accepted, tried) = (accepted + usize::from(response.is_success()), tried + 1);
        }
        Ok([accepted, tried])
    }
}

fn own() -> String {
    format!("{}/own", config_maps::path("default"))
}

/// Creates a namespace, waits for its service account, and deletes it.
pub async fn cycle_namespace(tenant: &Link, name: &str) -> Result<()> {
    tenant.drain(Request::new("POST", "/api/v1/namespaces").json(&json!({"metadata": {"name": name}}))).await?;
    let path = format!("/api/v1/namespaces/{name}");
    tenant.await_object(&format!("{path}/serviceaccounts?fieldSelector=metadata.name%3Ddefault")).await?;
    tenant.drain(Request::new("DELETE", &path)).await.map(drop)
}

/// One turn follows another. A slow one also counts for each turn that fell due while it lasted.
async fn p99(pace: Duration, goes_on: &impl Fn() -> bool, work: impl AsyncFn(usize) -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for turn in (0..).take_while(|turn| *turn == 0 || goes_on()) {
        let start = Instant::now();
        work(turn).await?;
        times.extend(std::iter::successors(Some(start.elapsed()), |time| time.checked_sub(pace)));
        tokio::time::sleep_until(start + pace).await;
    }
    Ok(report::p99(times))
}
