//! Puts a tenant to sleep after its `spec.sleepAfter`, and wakes it for the next request.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::registry::{Registry, alive};
use crate::api::activity::Due;
use crate::api::{Cluster, Follower};
use crate::controllers::{Controller, Next, Runner};
use crate::kinds::defaults;
use crate::replicas::Errand;
use crate::status::Result;
use crate::store::{Event, Key};

const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

pub struct Idleness {
    registry: Weak<Registry>,
    runner: Arc<OnceLock<Weak<Runner<Self>>>>,
}

impl Idleness {
    pub fn start(registry: Weak<Registry>, stopping: &CancellationToken) -> Arc<dyn Follower> {
        let known = Arc::new(OnceLock::new());
        let runner = Runner::start(Self { registry, runner: known.clone() }, stopping);
        let _ = known.set(Arc::downgrade(&runner));
        runner
    }
}

impl Controller for Idleness {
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
        let Some(patience) = &settings.sleep_after else { return Ok(Next::Never) };
        let (activity, runner, sleeper, key) =
            (cluster.activity(), self.runner.clone(), Arc::downgrade(cluster), key.clone());
        activity.set_alarm(move || {
            if let Some((runner, cluster)) = runner.get().and_then(Weak::upgrade).zip(sleeper.upgrade()) {
                runner.wake(&cluster, key.clone());
            }
        });
        let asleep = match activity.due(settings.asleep, patience.length()) {
            Due::Nothing => return Ok(Next::Never),
            Due::LookAgain(wait) => return Ok(Next::After(wait.min(LONGEST_WAIT))),
            due => due == Due::Sleep,
        };
        let (registry, tenant) = (alive(&self.registry)?, cluster.uid);
        registry.ask_owner(registry.management().uid, Errand::SetAsleep { tenant, asleep }).await?;
        // The next call must find the new settings, or it would take them for a wake and forget a request.
        registry.catch_up().await?;
        registry.open(tenant).await?;
        Ok(Next::After(Duration::ZERO))
    }
}

impl Registry {
    /// Runs on the owner of the management API.
    pub(super) async fn set_asleep(&self, uid: Uuid, asleep: bool) -> Result<()> {
        let Some(cluster) = self.by_uid(uid) else { return Ok(()) };
        self.edit_tenant(uid, &cluster.name, "", |tenant: &mut Value| defaults::put(tenant, "spec.asleep", asleep))
            .await
    }
}
