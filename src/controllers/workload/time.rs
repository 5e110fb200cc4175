//! Timestamp arithmetic that cannot overflow.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::controllers::Next;

pub fn after(time: Timestamp, seconds: i64) -> Timestamp {
    let limit = if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
    time.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(limit)
}

/// Truncates a time to whole seconds.
pub fn whole(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// `first` seconds, doubled a number of times, up to `most`.
pub fn doubled(first: i64, times: i64, most: i64) -> i64 {
    (first << times.clamp(0, 20)).min(most)
}

/// Requeues the key at the earliest of some times.
pub fn next_at(moments: impl IntoIterator<Item = Timestamp>) -> Next {
    let wait = |moment: Timestamp| Duration::try_from(moment.duration_since(Timestamp::now())).unwrap_or_default();
    moments.into_iter().min().map_or(Next::Never, |moment| Next::After(wait(moment)))
}

#[cfg(test)]
pub fn second(second: i64) -> Timestamp {
    after(Timestamp::UNIX_EPOCH, second)
}
