//! Decides how many pods to create, or which pods to delete.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::controllers::workload::pod::Pod;
use crate::controllers::workload::time::{after, doubled};
use crate::controllers::workload::{MAX_WRITES, amount, count};

/// How often a ReplicaSet may lose all of its pods within [`RECENT_SECONDS`] before it backs off.
const FREE_ROUNDS: i64 = 3;
const RECENT_SECONDS: i64 = 3600;
const LONGEST_WAIT_SECONDS: i64 = 300;

pub enum ScaleAction<'a> {
    Nothing,
    Create(usize),
    Delete(Vec<&'a Pod>),
    Wait(Timestamp),
}

/// `relatives` are the pods of sibling ReplicaSets. Scaling down prefers the nodes that have the most of them.
pub fn step(replicas: i64, pods: &[Pod], relatives: impl FnOnce() -> Vec<Pod>, now: Timestamp) -> ScaleAction<'_> {
    let mut active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).collect();
    match replicas - count(&active) {
        0 => ScaleAction::Nothing,
        missing @ 1.. => {
            pause(replicas, pods, now).map_or(ScaleAction::Create(amount(missing).min(MAX_WRITES)), ScaleAction::Wait)
        }
        missing => {
            let (relatives, mut crowds) = (relatives(), HashMap::new());
            for pod in relatives.iter().filter(|pod| pod.is_active()) {
                *crowds.entry(&pod.node).or_insert(0) += 1;
            }
            active.sort_by_cached_key(|pod| pod.deletion_rank(crowds.get(&pod.node).copied().unwrap_or(0), now));
            active.truncate(amount(-missing));
            ScaleAction::Delete(active)
        }
    }
}

/// The end of the backoff, if there is one. Terminated pods are kept and controllers have no rate limit, so a template
/// that nodes reject would otherwise fill the store in moments.
fn pause(replicas: i64, pods: &[Pod], now: Timestamp) -> Option<Timestamp> {
    let ended = pods.iter().filter(|pod| pod.has_ended() && after(pod.created, RECENT_SECONDS) > now);
    let rounds = count(ended.clone()) / replicas.max(1) - FREE_ROUNDS;
    let until = after(ended.map(|pod| pod.created).max()?, doubled(2, rounds, LONGEST_WAIT_SECONDS));
    (rounds >= 0 && until > now).then_some(until)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::workload::time::second;

    #[test]
    fn pods_are_added_and_the_least_missed_are_removed() {
        for (replicas, pods, expected) in [
            (2, "a ready, b pending", "nothing"),
            (3, "a ready, b failed, c ready deleting, d succeeded", "create 2"),
            (i64::from(i32::MAX), "", "create 512"),
            (1, "a ready @n1, b running @n1, c pending @n1, d pending", "delete d c b"),
            (1, "a ready @n1 cost=5, b ready @n1, c ready @n1 cost=-5", "delete c b"),
            (2, "a ready @n1, b ready @n2, c ready @n2", "delete b"),
            (1, "a ready @n1 since=10, b ready @n1 since=990", "delete b"),
            (1, "a ready @n1 since=11, b ready @n1 since=10 restarts=3", "delete b"),
            (1, "a pending created=1, b pending created=2", "delete b"),
            (1, "a failed created=999, b failed created=999", "create 1"),
            (1, "a failed, b failed, c failed, d failed created=999", "wait 1003"),
            (1, "a failed, b failed, c failed, d failed created=900", "create 1"),
        ] {
            let samples = Pod::samples(pods);
            let found = match step(replicas, &samples, || samples.clone(), second(1000)) {
                ScaleAction::Nothing => "nothing".to_owned(),
                ScaleAction::Create(number) => format!("create {number}"),
                ScaleAction::Delete(pods) => format!("delete {}", Pod::names(pods)),
                ScaleAction::Wait(until) => format!("wait {}", until.as_second()),
            };
            assert_eq!(found, expected, "{pods}");
        }
    }
}
