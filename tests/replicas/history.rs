//! Decides whether a history of reads and conditional writes on one object is linearizable.
//!
//! Each write has a value of its own and names the version that it replaces. So the writes that took effect can only
//! have happened in one order, and no search is needed.

use std::collections::{HashMap, HashSet};

/// A write's value, which also names the version that it made. The first version is 0.
pub type Version = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Read(Version),
    Wrote {
        from: Version,
        to: Version,
    },
    /// Refused, because `from` was no longer the version.
    Conflict {
        from: Version,
        to: Version,
    },
    /// It may take effect at any time after it began, or never.
    Unknown {
        from: Version,
        to: Version,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub began: u64,
    pub ended: u64,
    pub action: Action,
}

/// Gives the versions in the order in which they came to be, or what makes the history impossible.
pub fn check(history: &[Operation]) -> Result<Vec<Version>, String> {
    let chain = chain(history)?;
    let place: HashMap<_, _> = chain.iter().copied().zip(0..).collect();
    // When each version can have come to be, at the earliest and at the latest.
    let mut spans = vec![(0, u64::MAX); chain.len() + 1];
    spans[chain.len()].0 = u64::MAX;
    let mut narrow = |at: usize, earliest: u64, latest: u64| {
        spans[at] = (spans[at].0.max(earliest), spans[at].1.min(latest));
    };
    for &Operation { began, ended, action } in history {
        match action {
            Action::Read(version) => {
                narrow(place[&version], 0, ended);
                narrow(place[&version] + 1, began, u64::MAX);
            }
            Action::Wrote { to, .. } => narrow(place[&to], began, ended),
            Action::Unknown { to, .. } => place.get(&to).into_iter().for_each(|at| narrow(*at, began, u64::MAX)),
            Action::Conflict { from, .. } => narrow(place[&from] + 1, 0, ended),
        }
    }
    let mut now = 0;
    for (at, (earliest, latest)) in spans.into_iter().enumerate() {
        now = now.max(earliest);
        if now > latest {
            return Err(format!("version {:?} came to be by {latest}, and not before {now}", chain.get(at)));
        }
    }
    Ok(chain)
}

/// The versions that anyone saw or was promised, each after the one that it replaced.
fn chain(history: &[Operation]) -> Result<Vec<Version>, String> {
    let (mut replaced, mut seen) = (HashMap::new(), HashSet::new());
    for operation in history {
        match operation.action {
            Action::Read(version) | Action::Conflict { from: version, .. } => drop(seen.insert(version)),
            Action::Wrote { from, to } => {
                replaced.insert(to, from);
                seen.extend([from, to]);
            }
            Action::Unknown { from, to } => {
                replaced.insert(to, from);
                seen.insert(from);
            }
        }
    }
    let mut next = HashMap::new();
    for version in seen.iter().filter(|version| **version != 0) {
        let from = replaced.get(version).ok_or(format!("version {version} was refused or never written"))?;
        if let Some(rival) = next.insert(*from, *version) {
            return Err(format!("both {rival} and {version} replaced version {from}"));
        }
    }
    Ok(std::iter::successors(Some(0), |version| next.get(version).copied()).collect())
}

#[test]
fn each_kind_of_fault_is_caught() {
    use Action::*;
    let check = |history: &[(u64, u64, Action)]| {
        check(&history.iter().map(|&(began, ended, action)| Operation { began, ended, action }).collect::<Vec<_>>())
    };
    let first = (1, 4, Wrote { from: 0, to: 1 });
    let sound = [first, (2, 3, Read(0)), (5, 6, Unknown { from: 1, to: 2 }), (7, 8, Read(1)), (9, 10, Read(2))];
    assert_eq!(check(&sound), Ok(vec![0, 1, 2]));
    for (fault, history) in [
        ("a stale read", vec![first, (5, 6, Read(0))]),
        ("a read of the future", vec![(5, 6, Wrote { from: 0, to: 1 }), (1, 2, Read(1))]),
        ("a lost write", vec![first, (5, 6, Wrote { from: 0, to: 2 })]),
        ("a refused write that was made", vec![first, (5, 6, Conflict { from: 0, to: 2 }), (7, 8, Read(2))]),
        ("a conflict with nothing", vec![first, (5, 6, Conflict { from: 1, to: 2 }), (7, 8, Read(1))]),
        ("a write that comes and goes", vec![(1, 2, Unknown { from: 0, to: 1 }), (3, 4, Read(1)), (5, 6, Read(0))]),
    ] {
        assert!(check(&history).is_err(), "{fault}");
    }
}
