//! Keeps etcd under its quota: measures it, compacts it early, and defragments it and disarms its space alarm.
//!
//! Every replica does this from when it connects, since under the alarm none can acquire a lease or a tenant.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::future::join_all;

use super::member::Member;
use super::space::{DEFAULT_QUOTA, HIGH_PERCENT, Space};
use super::wire::{Alarm, AlarmRequest, Alarms, MemberStatus, RequestOp, Transaction};
use super::{CALL_TIME, Etcd, EtcdSettings};
use crate::store::error::LogError;
use crate::store::pressure::Pressure;

const INTERVAL: Duration = Duration::from_secs(1);
const LEAST_INTERVAL: Duration = Duration::from_millis(20);
/// How often the quota is read, since a member may have been restarted with another.
const QUOTA_INTERVAL: Duration = Duration::from_secs(60);
/// At first it is tried so many times in quick succession.
const QUOTA_ATTEMPTS: u32 = 5;
/// Above this percentage of the quota, etcd is compacted whenever it has grown by a step.
const COMPACT_PERCENT: u64 = 25;
const STEP_PERCENT: u64 = 5;
/// etcd reuses free pages, but raises its alarm by the size of the file. Defragmenting stalls a member, so it waits
/// until the file is this near the quota.
const DEFRAGMENT_PERCENT: u64 = 90;
const DISARM_PERCENT: u64 = 99;
/// How long an alarm is left to the replica that defragments, which may have died.
const TAKE_OVER_TIME: Duration = Duration::from_secs(5);

pub(super) struct Upkeep {
    configured_quota: Option<u64>,
    next_quota_read: Instant,
    /// How often the quota has been looked for in vain, until it is first known.
    quota_misses: Option<u32>,
    compacts: bool,
    compacted_at: Instant,
    /// The least that has been in use since the last compaction.
    least_in_use: u64,
    /// etcd's revision when it was last defragmented under an alarm. Only a change can free more.
    defragmented_revision: i64,
    alarmed_at: Option<Instant>,
}

impl Upkeep {
    pub fn new(settings: &EtcdSettings) -> Self {
        Self {
            configured_quota: settings.quota_bytes.map(|bytes| bytes.get()),
            next_quota_read: Instant::now(),
            quota_misses: Some(0),
            compacts: settings.compact,
            compacted_at: Instant::now(),
            least_in_use: 0,
            defragmented_revision: 0,
            alarmed_at: None,
        }
    }

    /// Ends when the client is dropped.
    pub async fn run(mut self, etcd: Weak<Etcd>, space: Arc<Space>) {
        while let Some(etcd) = etcd.upgrade() {
            if let Err(error) = self.step(&etcd).await {
                tracing::debug!("cannot look after etcd's size: {error}");
            }
            drop(etcd);
            tokio::time::sleep(LEAST_INTERVAL).await;
            let _ = tokio::time::timeout(INTERVAL, space.needs_measuring.notified()).await;
        }
    }

    async fn step(&mut self, etcd: &Etcd) -> Result<(), LogError> {
        let (space, was_full) = (&etcd.space, etcd.pressure() == Pressure::Full);
        let members = self.measure(etcd).await;
        let Some(revision) = members.iter().map(|(_, status)| status.header.revision).max() else { return Ok(()) };
        let (in_use, has_alarm) = (space.in_use.load(Relaxed), space.has_alarm.load(Relaxed));
        let is_full = etcd.pressure() == Pressure::Full;
        if is_full && !was_full {
            let quota = space.quota.load(Relaxed);
            tracing::warn!(in_use, quota, has_alarm, "etcd is nearly full, so writes that add data are refused");
        }
        self.least_in_use = self.least_in_use.min(in_use);
        let has_grown =
            in_use > space.percent(COMPACT_PERCENT) && in_use - self.least_in_use > space.percent(STEP_PERCENT);
        let is_due = (has_alarm || in_use > space.percent(HIGH_PERCENT)) && self.compacted_at.elapsed() >= INTERVAL;
        let is_new_alarm = has_alarm && revision != self.defragmented_revision;
        if self.compacts && (has_grown || is_due || is_new_alarm) {
            (self.compacted_at, self.least_in_use) = (Instant::now(), in_use);
            etcd.compact(revision, true).await?;
            if is_full && !has_alarm {
                // etcd counts freed pages as free only after its next write.
                etcd.transact_once(Transaction::of(vec![RequestOp::put(etcd.layout.pulse(), "")])).await?;
            }
        }
        self.alarmed_at = has_alarm.then(|| self.alarmed_at.unwrap_or_else(Instant::now));
        let takes_over = self.alarmed_at.is_some_and(|at| at.elapsed() > TAKE_OVER_TIME);
        if self.compacts && (takes_over || !etcd.leaves_defragmenting.load(Relaxed)) {
            for (member, status) in &members {
                let has_free_pages = status.size.saturating_sub(status.in_use) > space.percent(2 * STEP_PERCENT);
                if status.size > space.percent(DEFRAGMENT_PERCENT) && has_free_pages || is_new_alarm {
                    tracing::info!(url = member.url, bytes = status.size, "defragmenting etcd");
                    member.defragment().await?;
                    space.needs_measuring.notify_one();
                }
            }
            self.defragmented_revision = if has_alarm { revision } else { 0 };
        }
        if has_alarm && members.iter().all(|(_, status)| status.size < space.percent(DISARM_PERCENT)) {
            disarm(etcd).await?;
            self.defragmented_revision = 0;
            space.needs_measuring.notify_one();
        }
        Ok(())
    }

    /// Updates what is known of the space, and returns the members that answered.
    async fn measure<'a>(&mut self, etcd: &'a Etcd) -> Vec<(&'a Member, MemberStatus)> {
        let (space, written) = (&etcd.space, etcd.space.written.load(Relaxed));
        let statuses = join_all(etcd.members.iter().map(Member::status)).await;
        let members = etcd.members.iter().zip(statuses).filter_map(|(member, status)| Some((member, status.ok()?)));
        let members: Vec<_> = members.collect();
        let Some(in_use) = members.iter().map(|(_, status)| status.in_use).max() else { return members };
        let has_alarm = members.iter().flat_map(|(_, status)| &status.errors).any(|error| error.contains("NOSPACE"));
        if has_alarm || self.next_quota_read <= Instant::now() {
            let read = join_all(members.iter().map(|(member, _)| member.quota()).collect::<Vec<_>>()).await;
            self.learn_quota(space, read.into_iter().flatten().chain(self.configured_quota).min());
        }
        space.in_use.store(in_use, Relaxed);
        space.written.fetch_sub(written, Relaxed);
        space.has_alarm.store(has_alarm, Relaxed);
        members
    }

    fn learn_quota(&mut self, space: &Space, quota: Option<u64>) {
        quota.into_iter().for_each(|quota| space.quota.store(quota, Relaxed));
        self.quota_misses = self.quota_misses.filter(|_| quota.is_none()).map(|misses| misses + 1);
        if self.quota_misses.take_if(|misses| *misses == QUOTA_ATTEMPTS).is_some() {
            tracing::warn!("cannot read etcd's quota; set etcd.quotaBytes unless it is {DEFAULT_QUOTA}");
        }
        self.next_quota_read = Instant::now() + if self.quota_misses.is_some() { INTERVAL } else { QUOTA_INTERVAL };
    }
}

async fn disarm(etcd: &Etcd) -> Result<(), LogError> {
    const METHOD: &str = "/etcdserverpb.Maintenance/Alarm";
    let Alarms { raised } = etcd.call(METHOD, AlarmRequest::default(), CALL_TIME).await?;
    for Alarm { member, kind } in raised.into_iter().filter(|alarm| alarm.kind == Alarm::NO_SPACE) {
        let _: Alarms =
            etcd.call(METHOD, AlarmRequest { action: AlarmRequest::DISARM, member, kind }, CALL_TIME).await?;
        tracing::info!("disarmed etcd's space alarm, as there is room again");
    }
    Ok(())
}
