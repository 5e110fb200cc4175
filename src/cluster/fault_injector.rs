//! Decides which of a tenant's requests its fault rules fire on, and keeps a report of them.

use std::collections::VecDeque;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use jiff::Timestamp;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::settings::faults::{Fault, FaultRule};
use crate::protocol::request::{Target, Verb};

const MAX_REPORTED: usize = 1000;
const MAX_TEXT_BYTES: usize = 320;

/// What rules match a request by.
pub struct FaultTarget {
    pub user: String,
    pub verb: Verb,
    pub target: Target,
    pub path: String,
}

/// A fault that has happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct InjectedFault {
    /// Counts the tenant's faults from 1.
    pub number: u64,
    pub time: Timestamp,
    pub fault: Fault,
    /// The index of its rule in `spec.faults`.
    pub rule: usize,
    /// Which of the requests that matched the rule it hit, from 1.
    pub request: u64,
    /// The seed of a rule that has a probability.
    pub seed: Option<u32>,
    pub user: String,
    pub verb: String,
    pub path: String,
}

/// A rule, and how far it has got.
pub struct ActiveRule {
    pub rule: FaultRule,
    progress: Mutex<Progress>,
}

struct Progress {
    matched: u64,
    fired: u64,
    random: StdRng,
}

impl ActiveRule {
    fn new(rule: &FaultRule) -> Arc<Self> {
        let random = StdRng::seed_from_u64(rule.seed.unwrap_or(0).into());
        Arc::new(Self { rule: rule.clone(), progress: Mutex::new(Progress { matched: 0, fired: 0, random }) })
    }

    /// Counts a matching request, and returns its number if the rule fires on it.
    fn draw(&self) -> Option<u64> {
        let (rule, progress) = (&self.rule, &mut *self.progress.lock());
        progress.matched += 1;
        let fires = progress.matched > rule.skip.unwrap_or(0).into()
            && rule.count.is_none_or(|count| progress.fired < count.into())
            && rule.probability.is_none_or(|probability| progress.random.random::<f64>() < probability);
        progress.fired += u64::from(fires);
        fires.then_some(progress.matched)
    }
}

pub type ActiveRules = Vec<Arc<ActiveRule>>;

#[derive(Default)]
pub struct FaultInjector {
    rules: ArcSwap<ActiveRules>,
    changed: Arc<Notify>,
    report: Mutex<VecDeque<InjectedFault>>,
}

impl FaultInjector {
    /// A rule that stays as it is keeps its progress.
    pub fn set_rules(&self, rules: &[FaultRule]) {
        let mut known = ActiveRules::clone(&self.rules.load());
        if known.iter().map(|active| &active.rule).eq(rules) {
            return;
        }
        let activate = |rule: &FaultRule| match known.iter().position(|active| active.rule == *rule) {
            Some(at) => known.remove(at),
            None => ActiveRule::new(rule),
        };
        self.rules.store(Arc::new(rules.iter().map(activate).collect()));
        self.changed.notify_waiters();
    }

    pub fn rules(&self) -> Guard<Arc<ActiveRules>> {
        self.rules.load()
    }

    /// Completes at the first change of the rules after this call.
    pub fn changed(&self) -> OwnedNotified {
        self.changed.clone().notified_owned()
    }

    /// Finds and reports the first rule that fires on a request, among those that are `eligible`.
    pub fn inject(
        &self,
        rules: &ActiveRules,
        request: &FaultTarget,
        eligible: impl Fn(&Arc<ActiveRule>) -> bool,
    ) -> Option<(Arc<ActiveRule>, InjectedFault)> {
        let matches = |active: &Arc<ActiveRule>| active.rule.matches(&request.user, request.verb, &request.target);
        let mut matching = rules.iter().enumerate().filter(|(_, active)| eligible(active) && matches(active));
        let (at, active, number) = matching.find_map(|(at, active)| Some((at, active, active.draw()?)))?;
        let (mut report, cut) =
            (self.report.lock(), |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into());
        let injected = InjectedFault {
            number: report.back().map_or(0, |last| last.number) + 1,
            time: Timestamp::now(),
            fault: active.rule.fault,
            rule: at,
            request: number,
            seed: active.rule.probability.map(|_| active.rule.seed.unwrap_or(0)),
            user: cut(&request.user),
            verb: request.verb.as_str().to_owned(),
            path: cut(&request.path),
        };
        if report.len() == MAX_REPORTED {
            report.pop_front();
        }
        report.push_back(injected.clone());
        Some((active.clone(), injected))
    }

    /// The latest faults, the oldest first.
    pub fn report(&self) -> Vec<InjectedFault> {
        self.report.lock().iter().cloned().collect()
    }

    /// When a rule last fired.
    pub(super) fn last_fault(&self) -> Option<Timestamp> {
        self.report.lock().back().map(|last| last.time)
    }
}

impl std::fmt::Display for InjectedFault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { number, fault, rule, request, .. } = self;
        write!(f, "fault {number} ({fault:?}), injected by spec.faults[{rule}] at its match {request}")?;
        self.seed.map_or(Ok(()), |seed| write!(f, " with the seed {seed}"))
    }
}
