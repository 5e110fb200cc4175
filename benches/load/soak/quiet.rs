//! The quiet tenant, which keeps a model of its acknowledged writes and holds the server to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use lodger_harness::{Kubeconfig, Request};
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Soak;
use super::uptime::Life;
use crate::config_maps::noise;
use crate::link::Link;
use crate::neighbour::cycle_namespace;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const BATCH: &str = "/apis/batch/v1/namespaces/default";
const NAMES: usize = 64;
const WRITE_PAUSE: Duration = Duration::from_millis(100);
/// How long a step may take while the server is up.
const STEP_LIMIT: Duration = Duration::from_secs(20);
/// How late a CronJob may fire, after its time or after the start of a server that was down then.
const LATENESS: SignedDuration = SignedDuration::from_secs(5);

pub struct Quiet<'a> {
    soak: &'a Soak<'a>,
    link: Link,
    random: StdRng,
    serial: u64,
    /// The payload of each ConfigMap.
    model: BTreeMap<String, String>,
    /// A write that got no answer, and so may have been made. It has no payload if it is a deletion.
    doubtful: Option<(String, Option<String>)>,
    /// The last `resourceVersion` that it saw.
    revision: Option<String>,
    /// The objects that may have changed since that revision.
    changed: BTreeSet<String>,
    /// The life of the server that the link was last used in.
    connected: Option<Life>,
}

impl<'a> Quiet<'a> {
    pub fn new(soak: &'a Soak<'a>, administrator: &Kubeconfig) -> Self {
        Self {
            soak,
            link: Link::new(administrator),
            random: soak.random(1),
            serial: 0,
            model: BTreeMap::new(),
            doubtful: None,
            revision: None,
            changed: BTreeSet::new(),
            connected: None,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let soak = self.soak;
        let spells = async {
            for spell in 0_usize.. {
                self.keep_writing().await?;
                self.stay_away(spell.is_multiple_of(2)).await?;
            }
            anyhow::Ok(())
        };
        soak.ending.run_until_cancelled(spells).await.transpose()?;
        self.check().await.map(drop)
    }

    fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Does `work` once the server is up. `None` means that the server was killed, which excuses a failure.
    async fn step<T>(&mut self, work: impl AsyncFnOnce(&mut Self, Life) -> Result<T>) -> Result<Option<T>> {
        let life = self.soak.uptime.life().await;
        if self.connected.replace(life) != Some(life) {
            self.link.disconnect().await;
        }
        match timeout(STEP_LIMIT, work(self, life)).await.context("the server took too long").flatten() {
            Err(_) if !self.soak.uptime.is_still(life) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Repeats `work` until no kill interrupts it.
    async fn finish<T>(&mut self, work: impl AsyncFn(&mut Self, Life) -> Result<T>) -> Result<T> {
        loop {
            if let Some(done) = self.step(async |quiet, life| work(quiet, life).await).await? {
                return Ok(done);
            }
        }
    }

    async fn keep_writing(&mut self) -> Result<()> {
        let end = Instant::now() + self.soak.options.abuse_time.mul_f64(self.random.random_range(1.0..6.0));
        let mut checked = self.check().await?;
        while Instant::now() < end {
            let name = format!("c{}", self.random.random_range(0..NAMES));
            let is_deletion = self.random.random_ratio(1, 4) && self.model.contains_key(&name);
            let written = self.step(async |quiet, _| quiet.write(&name, is_deletion).await).await?;
            sleep(WRITE_PAUSE).await;
            if written.is_none() || !self.soak.uptime.is_still(checked) {
                checked = self.check().await.context("after a restart")?;
            }
        }
        Ok(())
    }

    async fn write(&mut self, name: &str, is_deletion: bool) -> Result<()> {
        let (path, serial) = (format!("{CONFIG_MAPS}/{name}"), self.serial());
        let payload = (!is_deletion).then(|| noise(serial, 1024));
        self.doubtful = Some((name.to_owned(), payload.clone()));
        self.changed.insert(name.to_owned());
        if let Some(payload) = payload {
            let metadata = json!({"name": name, "labels": {"modelled": "true"}});
            let object =
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"payload": payload}});
            let apply = Request::new("PATCH", &format!("{path}?fieldManager=quiet"));
            let stored = self.link.call(apply.body("application/apply-patch+yaml", object.to_string())).await?;
            self.model.insert(name.to_owned(), payload);
            self.saw(&stored);
        } else {
            self.link.drain(Request::new("DELETE", &path)).await?;
            self.model.remove(name);
        }
        self.doubtful = None;
        self.soak.count("quiet writes");
        Ok(())
    }

    fn saw(&mut self, object_or_list: &Value) {
        self.revision = Some(text(&object_or_list["metadata"]["resourceVersion"]));
        self.changed.clear();
    }

    /// Stays idle for long enough to be unloaded, with or without a CronJob that falls due meanwhile.
    async fn stay_away(&mut self, has_cron_job: bool) -> Result<()> {
        let absence = self.soak.options.settle;
        let due = Timestamp::from_second(((Timestamp::now() + absence).as_second() / 60 + 1) * 60)?;
        if has_cron_job {
            self.finish(async |quiet, _| quiet.schedule(due).await).await?;
        }
        self.finish(async |quiet, _| quiet.compare().await).await?;
        if has_cron_job {
            self.await_job(due).await?;
        } else {
            sleep(absence).await;
        }
        self.soak.count("quiet absences");
        self.check().await.map(drop).context("after an absence")
    }

    async fn schedule(&self, due: Timestamp) -> Result<()> {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "job"}]});
        let job =
            json!({"metadata": {"labels": {"due": due.as_second().to_string()}}, "spec": {"template": {"spec": pod}}});
        let spec =
            json!({"schedule": due.strftime("%-M %-H %-d * *").to_string(), "timeZone": "UTC", "jobTemplate": job});
        let cron_job = json!({"metadata": {"name": format!("at-{}", due.as_second())}, "spec": spec});
        let response = self.link.send(Request::new("POST", &format!("{BATCH}/cronjobs")).json(&cron_job)).await?;
        ensure!([201, 409].contains(&response.code), "the CronJob was refused: {response:?}");
        Ok(())
    }

    /// Asks only when the Job is overdue, so that one which the request itself brought about is too late.
    async fn await_job(&mut self, due: Timestamp) -> Result<()> {
        let deadline = |life: Life| due.max(life.since) + LATENESS;
        while Timestamp::now() < deadline(self.soak.uptime.life().await) + SignedDuration::from_secs(2) {
            sleep(Duration::from_millis(200)).await;
        }
        let jobs = format!("{BATCH}/jobs?labelSelector=due%3D{}", due.as_second());
        self.finish(async |quiet, life| {
            let job = quiet.link.await_object(&jobs).await?;
            let created: Timestamp = text(&job["metadata"]["creationTimestamp"]).parse()?;
            ensure!((due..=deadline(life)).contains(&created), "its Job was created at {created}");
            Ok(())
        })
        .await
        .with_context(|| format!("a CronJob was due at {due}"))?;
        self.soak.count("CronJobs on time");
        let deletion = Request::new("DELETE", &format!("{BATCH}/cronjobs"));
        self.finish(async |quiet, _| quiet.link.drain(deletion.clone()).await).await.map(drop)
    }

    /// Checks the objects, a resumed watch and a new namespace. Gives the life of the server that passed.
    async fn check(&mut self) -> Result<Life> {
        self.finish(async |quiet, life| {
            quiet.compare_and_resume().await?;
            let namespace = format!("n{}", quiet.serial());
            cycle_namespace(&quiet.link, &namespace).await.context("a new namespace")?;
            quiet.soak.count("quiet checks");
            Ok(life)
        })
        .await
    }

    async fn compare(&mut self) -> Result<()> {
        let list = self.link.call(Request::get(&format!("{CONFIG_MAPS}?labelSelector=modelled"))).await?;
        let entry = |object: &Value| (text(&object["metadata"]["name"]), text(&object["data"]["payload"]));
        let stored: BTreeMap<_, _> = list["items"].as_array().into_iter().flatten().map(entry).collect();
        let is_explained = |name: &&String| {
            let is_doubtful = self.doubtful == Some(((*name).clone(), stored.get(*name).cloned()));
            is_doubtful || stored.get(*name) == self.model.get(*name)
        };
        let wrong: BTreeSet<_> = stored.keys().chain(self.model.keys()).filter(|name| !is_explained(name)).collect();
        ensure!(wrong.is_empty(), "these ConfigMaps are not as they were last written: {wrong:?}");
        (self.model, self.doubtful) = (stored, None);
        self.saw(&list);
        Ok(())
    }

    /// A watch from the last revision must bring a new write, and no change that the tenant has already seen.
    async fn compare_and_resume(&mut self) -> Result<()> {
        let (Some(revision), changed) = (self.revision.clone(), self.changed.clone()) else {
            return self.compare().await;
        };
        let target = format!("{CONFIG_MAPS}?labelSelector=modelled&watch=1&resourceVersion={revision}");
        let mut watch = self.link.watch(&target).await?;
        self.compare().await?;
        self.write("marker", false).await?;
        loop {
            let event = watch.event().await.with_context(|| format!("a watch from {revision}"))?;
            let object = &event["object"];
            if object["data"]["payload"] == self.model["marker"] {
                self.soak.count("watches resumed");
                return Ok(());
            }
            ensure!(changed.contains(&text(&object["metadata"]["name"])), "a watch from {revision} brought {event}");
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
