//! Keeps track of whether a host can be reached, and is fit for Lodger.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Host;
use super::rights::{Rights, unsupported};
use crate::api::base::ServiceAddresses;
use crate::kinds::defaults;
use crate::status::Status;

const PULSE_INTERVAL: Duration = Duration::from_secs(5);
const PULSE_IN_TROUBLE: Duration = Duration::from_secs(1);
const RECHECK_INTERVAL: Duration = Duration::from_secs(600);
const RECHECK_IN_TROUBLE: Duration = Duration::from_secs(10);

/// What is wrong, if anything. Absent until it is known.
pub type Verdict = Option<Result<(), String>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub version: String,
    pub reachable: Verdict,
    pub supported: Verdict,
    pub rights: Verdict,
}

impl Health {
    /// An outage does not count: it shows in the requests that it fails.
    pub fn unfitness(&self) -> Option<String> {
        let faults: Vec<_> = [&self.supported, &self.rights].into_iter().filter_map(|own| own.clone()?.err()).collect();
        (!faults.is_empty()).then(|| faults.join("; "))
    }
}

impl Host {
    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    /// The cluster IPs by which pods reach the gateway, or why they have none.
    pub fn door_news(&self) -> watch::Receiver<Result<ServiceAddresses, String>> {
        self.addresses.subscribe()
    }

    /// Whether it can take new tenants.
    pub fn readiness(&self) -> Verdict {
        let Health { reachable, supported, rights, .. } = self.health.borrow().clone();
        let door = Some(self.addresses.borrow().clone().map(drop)).filter(|door| *door != Err(String::new()));
        let all = [reachable, supported, rights, door];
        all.iter().flatten().find(|own| own.is_err()).cloned().or(all.iter().all(Option::is_some).then_some(Ok(())))
    }

    /// Clients that are told to try again do so ten times before they show the cause, and that grants no right.
    pub(super) fn door_is_shut(&self, why: String) -> Status {
        match self.health.borrow().rights {
            _ if why.is_empty() => Status::unavailable("Lodger has not reached the host yet").retry_after(1),
            Some(Err(_)) => Status::unavailable(format_args!("{why}; `lodger host check` names each missing right")),
            _ => Status::unavailable(why).retry_after(1),
        }
    }

    fn note_health(&self, change: impl FnOnce(&mut Health)) {
        self.health.send_if_modified(|health| {
            let before = health.clone();
            change(health);
            if let Some(faults) = health.unfitness().filter(|faults| before.unfitness().as_ref() != Some(faults)) {
                tracing::warn!(host = self.name, "{faults}; see `lodger host rbac` and `lodger host check`");
            }
            *health != before
        });
    }

    pub(super) async fn keep_pulse(self: Arc<Self>) {
        let mut credentials = self.client.credentials();
        loop {
            let answer = self.client.pulse().await;
            self.note_health(|health| {
                health.reachable = Some(answer.as_ref().map(drop).map_err(ToString::to_string));
                if let Ok(version) = &answer {
                    health.version = defaults::text(version, "gitVersion").to_owned();
                    health.supported = Some(unsupported(version).map_or(Ok(()), Err));
                }
            });
            let wait = if answer.is_ok() { PULSE_INTERVAL } else { PULSE_IN_TROUBLE };
            let _ = tokio::time::timeout(wait, credentials.changed()).await;
        }
    }

    pub(super) async fn keep_checking(self: Arc<Self>) {
        let rights = Rights::needed(self.shared_namespace.as_deref(), &self.settings);
        let mut credentials = self.client.credentials();
        loop {
            let verdict = rights.lacking(&self.client).await;
            let verdict = verdict.map(|lacking| if lacking.is_empty() { Ok(()) } else { Err(lacking.join("; ")) });
            let wait = if matches!(verdict, Ok(Ok(()))) { RECHECK_INTERVAL } else { RECHECK_IN_TROUBLE };
            if let Ok(verdict) = verdict {
                self.note_health(|health| health.rights = Some(verdict));
            }
            let _ = tokio::time::timeout(wait, credentials.changed()).await;
        }
    }
}
