//! The work of the controllers, against a kube-controller-manager whose client limit is lifted. The driver plays the
//! kubelet.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lodger_harness::{Client, Kubeconfig, Request, Stream, eventually};
use serde_json::{Value, json};

use crate::bench::{Bench, Pair};
use crate::report::{PEER, Row, Unit, count};

const FEW: usize = 10;
/// The size of each of the noisy neighbour's Deployments.
const NOISY_REPLICAS: usize = 50;
const NOISY_KUBELETS: usize = 4;

/// A tenant of Lodger, or a namespace of the peer.
struct Team {
    administrator: Kubeconfig,
    client: Client,
    namespace: &'static str,
}

impl Team {
    fn new(administrator: Kubeconfig, namespace: &'static str) -> Self {
        let team = Self { client: administrator.client(), administrator, namespace };
        team.client.post("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).ok();
        eventually("pods can be made", || team.client.get(&team.path("serviceaccounts/default")).is_success());
        team
    }

    /// A server closes a connection that was idle for long, as this one may have been during the other side's turn.
    fn reconnect(&mut self) {
        self.client = self.administrator.client();
    }

    fn path(&self, rest: &str) -> String {
        let group = if rest.starts_with("deployments") { "apis/apps" } else { "api" };
        format!("/{group}/v1/namespaces/{}/{rest}", self.namespace)
    }

    fn deploy(&self, name: &str, replicas: usize) {
        let labels = json!({"app": name});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web:0"}]}});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
        self.client.post(&self.path("deployments"), &json!({"metadata": {"name": name}, "spec": spec})).ok();
    }

    fn watch_pods(&self) -> Result<PodWatch<'_>> {
        let revision = revision(&self.client.get(&self.path("pods?limit=1")).ok())?;
        Ok(PodWatch { stream: self.watch_from(&revision), team: self, revision })
    }

    fn watch_from(&self, revision: &str) -> Stream {
        self.client.stream(&self.path(&format!("pods?watch=1&resourceVersion={revision}")))
    }

    fn report(&self, client: &Client, pod: &str, is_ready: bool) -> Result<()> {
        let status = if is_ready { "True" } else { "False" };
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": jiff::Timestamp::now()});
        let status = json!({"status": {"phase": "Running", "conditions": [ready]}});
        let response = client.patch(&self.path(&format!("pods/{pod}/status")), &status);
        ensure!(response.is_success(), "{}", response.text());
        Ok(())
    }

    /// Starts each pod that appears, until so many have been added and so many deleted.
    fn follow(&self, mut watch: PodWatch, [mut added, mut deleted]: [usize; 2]) -> Result<()> {
        while added + deleted > 0 {
            let event = watch.event()?;
            if event["type"] == "ADDED" {
                added = added.checked_sub(1).context("there are too many pods")?;
                self.report(&self.client, name(&event["object"])?, true)?;
            } else if event["type"] == "DELETED" {
                deleted = deleted.checked_sub(1).context("too many pods were deleted")?;
            }
        }
        Ok(())
    }

    /// From the change of image until the last old pod has gone, in milliseconds.
    fn roll(&self, version: usize) -> Result<f64> {
        let change = json!({"spec": {"template": {"spec": {"containers": [{"name": "web", "image": format!("web:{version}")}]}}}});
        let (watch, start) = (self.watch_pods()?, Instant::now());
        self.client.patch(&self.path("deployments/web"), &change).ok();
        self.follow(watch, [FEW, FEW])?;
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    }
}

/// A watch that goes on where it was cut off, as kube-apiserver does to a reader that falls behind.
struct PodWatch<'a> {
    team: &'a Team,
    stream: Stream,
    revision: String,
}

impl PodWatch<'_> {
    fn event(&mut self) -> Result<Value> {
        loop {
            match self.stream.try_line()? {
                None => self.stream = self.team.watch_from(&self.revision),
                Some(line) => {
                    let event: Value = serde_json::from_str(&line)?;
                    ensure!(event["type"] != "ERROR", "a watch failed: {line}");
                    self.revision = revision(&event["object"])?;
                    return Ok(event);
                }
            }
        }
    }
}

fn revision(object: &Value) -> Result<String> {
    object["metadata"]["resourceVersion"].as_str().map(String::from).context("an object has no revision")
}

fn name(object: &Value) -> Result<&str> {
    object["metadata"]["name"].as_str().context("an object has no name")
}

fn team(pair: &Pair, side: usize, name: &'static str) -> Team {
    Team::new(if side == 0 { pair.lodger.tenant(name) } else { pair.administrators[1].clone() }, name)
}

/// `prepare` gives what takes one of a side's samples, from the number of its round. The peer's controllers are paused
/// between its samples, so that their retries take nothing from Lodger's. Preparing has warmed both sides up.
fn compare<S>(bench: &Bench, pair: &Pair, title: &str, prepare: impl Fn(usize) -> Result<S>) -> Result<()>
where
    S: FnMut(usize) -> Result<f64>,
{
    let mut manager =
        pair.administrators[1].controller_manager(&["--kube-api-qps=1000000", "--kube-api-burst=1000000"]);
    let mut sides = [prepare(0)?, prepare(1)?];
    let [own, peer] = bench.alternate_from(1, |turn| {
        if turn.side == 0 {
            manager.pause();
            pair.await_rest();
        } else {
            manager.resume();
        }
        sides[turn.side](turn.round)
    })?;
    bench.report(Row::new(title, Unit::MILLISECONDS, own).against(PEER, peer));
    Ok(())
}

/// Times a small rollout while each of the neighbour's kubelets keeps calling what `disturb` gave.
fn rollouts<N>(bench: &Bench, pair: &Pair, title: &str, disturb: impl Fn(&Team) -> Result<Option<N>>) -> Result<()>
where
    N: Fn(&Team, &Client, usize) -> Result<()> + Sync,
{
    compare(bench, pair, title, |side| {
        let (mut team, neighbour) = (team(pair, side, "quiet"), team(pair, side, "noisy"));
        let watch = team.watch_pods()?;
        team.deploy("web", FEW);
        team.follow(watch, [FEW, 0])?;
        team.roll(usize::MAX)?;
        let noise = disturb(&neighbour)?;
        Ok(move |round| {
            team.reconnect();
            let is_over = AtomicBool::new(false);
            std::thread::scope(|scope| {
                let (is_over, neighbour) = (&is_over, &neighbour);
                let kubelets = noise.iter().flat_map(|noise| (0..NOISY_KUBELETS).map(move |first| (noise, first)));
                let kubelets = kubelets.map(|(noise, first)| {
                    scope.spawn(move || {
                        let (client, start) = (neighbour.administrator.client(), Instant::now());
                        let turns = (round * 1_000_003 + first..).step_by(NOISY_KUBELETS);
                        let goes_on =
                            |_: &usize| !is_over.load(Ordering::Relaxed) && start.elapsed() < lodger_harness::PATIENCE;
                        turns.take_while(goes_on).try_for_each(|turn| noise(neighbour, &client, turn))
                    })
                });
                let kubelets: Vec<_> = kubelets.collect();
                let figure = team.roll(round);
                is_over.store(true, Ordering::Relaxed);
                kubelets.into_iter().try_for_each(|kubelet| kubelet.join().ok().context("the neighbour failed")?)?;
                figure
            })
        })
    })
}

/// How many Deployments the noisy neighbour has, and how many pods.
fn noise(bench: &Bench) -> (usize, usize) {
    let deployments = bench.options.pods * 5 / NOISY_REPLICAS;
    (deployments, deployments * NOISY_REPLICAS)
}

/// From creating a Deployment until a watch has shown all of its pods.
pub fn replicas(bench: &Bench, pair: &Pair) -> Result<()> {
    let pods = bench.options.pods;
    compare(bench, pair, &format!("Create a Deployment's {} pods", count(pods)), |side| {
        let mut team = team(pair, side, "many");
        let mut sample = move |round, pods| {
            team.reconnect();
            let (name, mut watch, mut seen) = (format!("web-{round}"), team.watch_pods()?, HashSet::new());
            let start = Instant::now();
            team.deploy(&name, pods);
            while seen.len() < pods {
                seen.insert(self::name(&watch.event()?["object"])?.to_owned());
            }
            let figure = start.elapsed().as_secs_f64() * 1000.0;
            team.client.send(Request::new("DELETE", &team.path(&format!("deployments/{name}")))).ok();
            eventually("the pods are gone", || team.client.get(&team.path("pods?limit=1")).ok()["items"] == json!([]));
            anyhow::Ok(figure)
        };
        sample(0, pods / 10)?;
        Ok(move |round| sample(round, pods))
    })
}

pub fn alone(bench: &Bench, pair: &Pair) -> Result<()> {
    rollouts(bench, pair, "Roll out 10 pods", |_| Ok(None::<fn(&Team, &Client, usize) -> Result<()>>))
}

/// A quota refuses all of the neighbour's pods. It keeps resizing its Deployments, which cuts their back-off short.
pub fn beside_refusals(bench: &Bench, pair: &Pair) -> Result<()> {
    let (deployments, pods) = noise(bench);
    rollouts(bench, pair, &format!("Roll out 10 pods beside {} refused ones", count(pods)), |neighbour| {
        let quota = json!({"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}});
        neighbour.client.post(&neighbour.path("resourcequotas"), &quota).ok();
        let is_counted =
            || neighbour.client.get(&neighbour.path("resourcequotas/none")).ok()["status"]["used"].is_object();
        eventually("the quota is in force", is_counted);
        (0..deployments).for_each(|number| neighbour.deploy(&format!("web-{number}"), NOISY_REPLICAS));
        Ok(Some(move |neighbour: &Team, client: &Client, turn: usize| {
            let (path, size) = (
                neighbour.path(&format!("deployments/web-{}", turn % deployments)),
                NOISY_REPLICAS + turn / deployments % 2,
            );
            client.patch(&path, &json!({"spec": {"replicas": size}})).ok();
            Ok(())
        }))
    })
}

/// The neighbour's pods become ready and unready as fast as the server takes the reports.
pub fn beside_crashes(bench: &Bench, pair: &Pair) -> Result<()> {
    let (deployments, pods) = noise(bench);
    rollouts(bench, pair, &format!("Roll out 10 pods beside {} crashing ones", count(pods)), |neighbour| {
        let mut watch = neighbour.watch_pods()?;
        (0..deployments).for_each(|number| neighbour.deploy(&format!("web-{number}"), NOISY_REPLICAS));
        let pods = (0..pods).map(|_| name(&watch.event()?["object"]).map(String::from));
        let pods = pods.collect::<Result<Vec<_>>>()?;
        Ok(Some(move |neighbour: &Team, client: &Client, turn: usize| {
            [true, false]
                .into_iter()
                .try_for_each(|is_ready| neighbour.report(client, &pods[turn % pods.len()], is_ready))
        }))
    })
}
