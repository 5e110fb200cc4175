//! Computes the next replica count of each of a Deployment's ReplicaSets.

use std::cmp::Reverse;

use super::set::{MAX_REPLICAS, OwnedReplicaSets, ReplicaSet};
use crate::kinds::workload::int_or_percent::Rollout;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Goal {
    pub replicas: i64,
    pub recreates: bool,
    surge: i64,
    unavailable: i64,
}

impl Goal {
    pub fn new(replicas: i64, strategy: &Rollout) -> Self {
        let recreates = strategy.kind == "Recreate";
        let (surge, unavailable) = match strategy.rolling_update.as_ref().filter(|_| !recreates) {
            None => (0, 0),
            Some(limits) => match (limits.max_surge.ceiling_of(replicas), limits.max_unavailable.floor_of(replicas)) {
                // If both round to zero, the rollout could never make progress.
                (0, 0) => (0, 1),
                room => room,
            },
        };
        Self { replicas, recreates, surge, unavailable: unavailable.min(replicas) }
    }

    /// The most pods that there may be.
    pub fn most(self) -> i64 {
        if self.replicas == 0 { 0 } else { (self.replicas + self.surge).min(i32::MAX.into()) }
    }

    /// The fewest pods that must be available.
    pub fn fewest(self) -> i64 {
        self.replicas - self.unavailable
    }
}

/// The largest size that the surge allows the newest set.
pub fn grown(goal: Goal, new: Option<&ReplicaSet>, old: &[ReplicaSet]) -> i64 {
    let room = goal.most() - old.iter().map(ReplicaSet::footprint).sum::<i64>();
    room.max(new.map_or(0, |new| new.replicas)).min(goal.replicas)
}

/// One step of a rollout: the newest set grows if it can, and otherwise the old ones shrink.
pub fn roll<'a>(goal: Goal, new: &'a ReplicaSet, old: &'a [ReplicaSet]) -> Vec<(&'a ReplicaSet, i64)> {
    let size = grown(goal, Some(new), old);
    if size != new.replicas {
        return vec![(new, size)];
    }
    // Old pods that are not available yet may become so, and count as long as the new pods are not available either.
    let mut spare = old.iter().map(|set| set.replicas).sum::<i64>() + new.available() - goal.fewest();
    let mut sizes: Vec<_> = old.iter().map(|set| (set, set.replicas)).collect();
    for floor in [ReplicaSet::available, |_: &ReplicaSet| 0] {
        for (set, size) in &mut sizes {
            let taken = (*size - floor(set)).min(spare).max(0);
            (*size, spare) = (*size - taken, spare - taken);
        }
    }
    sizes.retain(|(set, size)| set.replicas != *size);
    sizes
}

/// Whether the Deployment's size has changed since its sets were last resized.
pub fn is_rescaled(goal: Goal, sets: &OwnedReplicaSets) -> bool {
    sets.all().any(|set| set.replicas > 0 && set.desired_replicas().is_some_and(|desired| desired != goal.replicas))
}

/// Applies a change of the replica count without advancing the rollout.
pub fn rescale(goal: Goal, sets: &OwnedReplicaSets) -> Vec<(&ReplicaSet, i64)> {
    let active: Vec<_> = sets.all().filter(|set| set.replicas > 0).collect();
    let is_full = |new: &ReplicaSet| {
        [Some(new.replicas), new.desired_replicas(), Some(new.available())] == [Some(goal.replicas); 3]
    };
    match active[..] {
        [] => sets.all().next_back().map(|latest| (latest, goal.replicas)).into_iter().collect(),
        [only] => vec![(only, goal.replicas)],
        _ if sets.new.as_ref().is_some_and(is_full) => sets.old.iter().map(|set| (set, 0)).collect(),
        _ if goal.recreates => active.into_iter().map(|set| (set, set.replicas)).collect(),
        _ => in_proportion(goal, active),
    }
}

/// Proportional scaling: each ReplicaSet keeps its share of the total, and the largest takes the rounding remainder.
fn in_proportion(goal: Goal, mut sets: Vec<&ReplicaSet>) -> Vec<(&ReplicaSet, i64)> {
    let total: i64 = sets.iter().map(|set| set.replicas).sum();
    let change = goal.most() - total;
    if change > 0 {
        sets.reverse();
    }
    sets.sort_by_key(|set| Reverse(set.replicas));
    let (mut left, mut sizes) = (change, Vec::new());
    for set in sets {
        let whole = set.metadata.number(MAX_REPLICAS).filter(|whole| *whole > 0).unwrap_or(total);
        let share = (set.replicas * goal.most() + whole / 2) / whole;
        let given = (share - set.replicas).clamp(left.min(0), left.max(0));
        left -= given;
        sizes.push((set, set.replicas + given));
    }
    if let Some((_, largest)) = sizes.first_mut() {
        *largest = (*largest + left).max(0);
    }
    sizes
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn goal(replicas: i64, surge: impl Into<Value>, unavailable: impl Into<Value>) -> Goal {
        let limits = json!({"maxSurge": surge.into(), "maxUnavailable": unavailable.into()});
        Goal::new(replicas, &serde_json::from_value(json!({"rollingUpdate": limits})).unwrap())
    }

    fn describe(sizes: &[(&ReplicaSet, i64)]) -> String {
        sizes.iter().map(|(set, size)| format!("{}={size}", set.object.name())).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn surge_rounds_up_and_unavailability_down() {
        let bounds = |goal: Goal| (goal.fewest(), goal.most());
        assert_eq!(bounds(goal(10, "25%", "25%")), (8, 13));
        assert_eq!(bounds(goal(3, 0, "10%")), (2, 3));
        assert_eq!(bounds(goal(2, 1, 5)), (0, 3));
        assert_eq!(bounds(goal(0, 1, 1)), (0, 0));
        assert_eq!(bounds(goal(5, "99999999999999999999%", 0)), (5, i32::MAX.into()));
    }

    #[test]
    fn a_rollout_stays_within_its_bounds() {
        for (sets, expected) in [
            ("a 10/10, new 0/0", "new=3"),
            ("a 10/10, new 3/0", "a=8"),
            ("a 8/10, new 3/0", ""),
            ("a 8/8, new 3/0", "new=5"),
            ("a 8/8, new 5/0", ""),
            ("a 8/8, new 5/2", "a=6"),
            ("a 8/8, b 5/0, new 0/0", "b=0"),
            ("a 10/0, new 3/0", "a=8"),
            ("a 2/2, b 2/1, new 9/7", "a=0 b=1"),
            ("a 1/1, new 10/10", "a=0"),
            ("new 12/12", "new=10"),
        ] {
            let samples = OwnedReplicaSets::samples(sets, (10, 13));
            assert_eq!(
                describe(&roll(goal(10, 3, 2), samples.new.as_ref().unwrap(), &samples.old)),
                expected,
                "{sets}"
            );
        }
    }

    #[test]
    fn a_change_of_size_is_shared_in_proportion() {
        for (replicas, sets, expected) in [
            (15, "a 8/8, new 5/0", "a=11 new=7"),
            (30, "a 8/8, new 5/0", "a=20 new=13"),
            (4, "a 8/8, new 5/0", "a=4 new=3"),
            (0, "a 8/8, new 5/0", "a=0 new=0"),
            (15, "a 10/10, new 0/0", "a=15"),
            (15, "a 0/0, b 0/0", "b=15"),
            (10, "a 1/1, new 10/10", "a=0"),
        ] {
            assert_eq!(
                describe(&rescale(goal(replicas, 3, 2), &OwnedReplicaSets::samples(sets, (10, 13)))),
                expected,
                "{sets}"
            );
        }
    }
}
