//! The controller that puts a tenant to sleep after its `spec.sleepAfter`, and wakes it for the next request.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::cluster::activity::SleepDecision;
use crate::cluster::{Cluster, EventHandler};
use crate::controllers::{Controller, Next, Runner};
use crate::status::Result;
use crate::store::{Event, Key};

const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Writes a Tenant's `spec.asleep`.
pub trait SleepSwitch: Send + Sync {
    /// Returns once the tenant's cluster has the new setting. If the next sync saw the old one, it would take that for
    /// a wake and forget a request.
    fn set_asleep(&self, tenant: Uuid, asleep: bool) -> BoxFuture<'_, Result<()>>;
}

pub struct SleepController {
    switch: Arc<dyn SleepSwitch>,
    runner: Arc<OnceLock<Weak<Runner<Self>>>>,
}

impl SleepController {
    pub fn start(switch: Arc<dyn SleepSwitch>, stopping: &CancellationToken) -> Arc<dyn EventHandler> {
        let known = Arc::new(OnceLock::new());
        let runner = Runner::start(Self { switch, runner: known.clone() }, stopping);
        let _ = known.set(Arc::downgrade(&runner));
        runner
    }
}

impl Controller for SleepController {
    const NAME: &'static str = "tenant-idleness";

    fn changed(&self, _: &Cluster, _: &Event, _: &mut dyn FnMut(Key)) {}

    fn created(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        self.opened(cluster, wake);
    }

    fn opened(&self, cluster: &Cluster, wake: &mut dyn FnMut(Key)) {
        if cluster.settings.load().sleep_after.is_some() {
            wake(Key::new("", "", ""));
        }
    }

    async fn sync(&self, cluster: &Arc<Cluster>, key: &Key) -> Result<Next> {
        let settings = cluster.settings.load_full();
        let Some(idle_time) = &settings.sleep_after else { return Ok(Next::Never) };
        let (activity, runner, sleeper, key) =
            (cluster.activity(), self.runner.clone(), Arc::downgrade(cluster), key.clone());
        activity.on_wake_request(move || {
            if let Some((runner, cluster)) = runner.get().and_then(Weak::upgrade).zip(sleeper.upgrade()) {
                runner.wake(&cluster, key.clone());
            }
        });
        let asleep = match activity.decide(settings.asleep, idle_time.length()) {
            SleepDecision::Nothing => return Ok(Next::Never),
            SleepDecision::CheckAfter(wait) => return Ok(Next::After(wait.min(LONGEST_WAIT))),
            decision => decision == SleepDecision::Sleep,
        };
        self.switch.set_asleep(cluster.uid, asleep).await?;
        Ok(Next::After(Duration::ZERO))
    }
}
