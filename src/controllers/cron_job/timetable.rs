//! Finds a CronJob's most recent and next scheduled times.

use chrono_tz::Tz;
use jiff::Timestamp;

use crate::controllers::workload::time::after;
use crate::kinds::schedule::Schedule;

pub struct Timetable {
    pub schedule: Schedule,
    pub zone: Tz,
    /// The last scheduled time that was handled, or else the CronJob's creation time.
    pub since: Timestamp,
}

impl Timetable {
    /// The most recent scheduled time after `since`. A binary search finds it in a few dozen steps, however many were
    /// missed.
    pub fn latest(&self, now: Timestamp) -> Option<Timestamp> {
        let come = |from| self.schedule.next_after(from, self.zone).filter(|time| *time <= now);
        let mut latest = come(self.since)?;
        let between = |from: Timestamp, to: Timestamp| to.as_second() - from.as_second();
        if let Schedule::Every { seconds } = self.schedule {
            return Some(after(latest, between(latest, now) / seconds * seconds));
        }
        // No scheduled time lies between `clear` and now.
        let mut clear = now;
        while latest < clear {
            let middle = after(latest, between(latest, clear) / 2);
            match come(middle).filter(|time| *time > middle) {
                Some(time) => latest = time,
                None => clear = middle,
            }
        }
        Some(latest)
    }

    pub fn next(&self, now: Timestamp) -> Option<Timestamp> {
        self.schedule.next_after(self.latest(now).unwrap_or(self.since), self.zone).filter(|next| *next > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_missed_time_is_due() {
        let now = "2025-03-10T12:00:30Z".parse().unwrap();
        for (schedule, zone, since, latest, next) in [
            ("* * * * *", "UTC", "2025-03-10T12:00:00Z", None, Some("2025-03-10T12:01:00Z")),
            ("* * * * *", "UTC", "1971-01-01T00:00:00Z", Some("2025-03-10T12:00:00Z"), Some("2025-03-10T12:01:00Z")),
            ("* * * 1 *", "UTC", "2020-01-01T00:00:00Z", Some("2025-01-31T23:59:00Z"), Some("2026-01-01T00:00:00Z")),
            (
                "0 9 * * *",
                "America/New_York",
                "2025-03-01T00:00:00Z",
                Some("2025-03-09T13:00:00Z"),
                Some("2025-03-10T13:00:00Z"),
            ),
            ("@every 1h", "UTC", "2025-03-10T08:20:00Z", Some("2025-03-10T11:20:00Z"), Some("2025-03-10T12:20:00Z")),
            ("0 0 30 2 *", "UTC", "2020-01-01T00:00:00Z", None, None),
        ] {
            let timetable = Timetable {
                schedule: schedule.parse().unwrap(),
                zone: zone.parse().unwrap(),
                since: since.parse().unwrap(),
            };
            let time = |text: Option<&str>| text.map(|text| text.parse().unwrap());
            assert_eq!((timetable.latest(now), timetable.next(now)), (time(latest), time(next)), "{schedule}");
        }
    }
}
