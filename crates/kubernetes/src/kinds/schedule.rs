//! A CronJob's schedule. The syntax is read here, because Kubernetes accepts both less and more than `croner` does;
//! `croner` then finds the times.

use std::collections::BTreeSet;
use std::num::IntErrorKind;
use std::str::FromStr;

use chrono::TimeZone;
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::CronParser;
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ScheduleError(String);

macro_rules! refuse {
    ($($message:tt)*) => {
        return Err(ScheduleError(format!($($message)*)))
    };
}

#[derive(Clone, Debug)]
pub enum Schedule {
    Calendar(Box<Cron>),
    Every {
        seconds: i64,
    },
    /// Well formed, but with a field that allows no value.
    Never,
}

/// A zone of the IANA database, by its exact name.
pub fn time_zone(name: &str) -> Option<Tz> {
    name.parse().ok()
}

impl Schedule {
    /// The first time after `time`, if there is one.
    pub fn next_after(&self, time: Timestamp, zone: Tz) -> Option<Timestamp> {
        let second = match self {
            Self::Calendar(cron) => {
                cron.find_next_occurrence(&zone.timestamp_opt(time.as_second(), 0).single()?, false).ok()?.timestamp()
            }
            Self::Every { seconds } => time.as_second().checked_add(*seconds)?,
            Self::Never => return None,
        };
        Timestamp::from_second(second).ok()
    }
}

impl FromStr for Schedule {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        let pattern = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ => match text.strip_prefix("@every ").map(seconds) {
                Some(Ok(seconds)) => return Ok(Self::Every { seconds: (seconds as i64).max(1) }),
                Some(Err(error)) => refuse!("failed to parse duration {text}: time: {error}"),
                None if text.starts_with('@') => refuse!("unrecognized descriptor: {text}"),
                None => text,
            },
        };
        let parts: Vec<_> = pattern.split_whitespace().collect();
        if parts.len() != FIELDS.len() {
            refuse!("expected exactly 5 fields, found {}: [{}]", parts.len(), parts.join(" "));
        }
        let fields = FIELDS.iter().zip(parts).map(|(field, text)| field.read(text)).collect::<Result<Vec<_>, _>>()?;
        if fields.iter().any(|field| field.values.is_empty()) {
            return Ok(Self::Never);
        }
        // A day must match both of its fields if one of them is a wildcard, and otherwise either.
        let parser = CronParser::builder().dom_and_dow(fields[2].is_wildcard || fields[4].is_wildcard).build();
        match parser.parse(&fields.iter().map(Choice::pattern).collect::<Vec<_>>().join(" ")) {
            Ok(cron) => Ok(Self::Calendar(cron.into())),
            Err(error) => refuse!("{error}"),
        }
    }
}

struct Field {
    least: u64,
    most: u64,
    /// The names of the values, from the least.
    names: &'static [&'static str],
}

const FIELDS: [Field; 5] = [
    Field { least: 0, most: 59, names: &[] },
    Field { least: 0, most: 23, names: &[] },
    Field { least: 1, most: 31, names: &[] },
    Field {
        least: 1,
        most: 12,
        names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    },
    Field { least: 0, most: 6, names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] },
];

#[derive(Default)]
struct Choice {
    values: BTreeSet<u64>,
    is_wildcard: bool,
}

impl Choice {
    fn pattern(&self) -> String {
        if self.is_wildcard {
            "*".to_owned()
        } else {
            self.values.iter().map(u64::to_string).collect::<Vec<_>>().join(",")
        }
    }
}

impl Field {
    fn read(&self, text: &str) -> Result<Choice, ScheduleError> {
        let mut choice = Choice::default();
        for term in text.split(',').filter(|term| !term.is_empty()) {
            let (span, step) = term.split_once('/').map_or((term, None), |(span, step)| (span, Some(step)));
            let bounds: Vec<_> = span.split('-').collect();
            let is_wildcard = matches!(bounds[0], "*" | "?");
            let first = if is_wildcard { self.least } else { self.value(bounds[0])? };
            let last = match bounds[1..] {
                _ if is_wildcard => self.most,
                [] => step.map_or(first, |_| self.most),
                [last] => self.value(last)?,
                _ => refuse!("too many hyphens: {term}"),
            };
            let step = match step {
                Some(step) if step.contains('/') => refuse!("too many slashes: {term}"),
                Some(step) => number(step)?,
                None => 1,
            };
            self.check_range(first, last, step, term)?;
            choice.values.extend((first..=last).step_by(usize::try_from(step).unwrap_or(usize::MAX)));
            choice.is_wildcard |= is_wildcard && step == 1;
        }
        Ok(choice)
    }

    fn check_range(&self, first: u64, last: u64, step: u64, term: &str) -> Result<(), ScheduleError> {
        let Self { least, most, .. } = *self;
        if first < least {
            refuse!("beginning of range ({first}) below minimum ({least}): {term}");
        } else if last > most {
            refuse!("end of range ({last}) above maximum ({most}): {term}");
        } else if first > last {
            refuse!("beginning of range ({first}) beyond end of range ({last}): {term}");
        } else if step == 0 {
            refuse!("step of range should be a positive number: {term}");
        }
        Ok(())
    }

    fn value(&self, text: &str) -> Result<u64, ScheduleError> {
        let named = (self.least..).zip(self.names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        named.map_or_else(|| number(text), |(value, _)| Ok(value))
    }
}

fn number(text: &str) -> Result<u64, ScheduleError> {
    match text.parse::<i64>() {
        Ok(number) if number < 0 => refuse!("negative number ({number}) not allowed: {text}"),
        Ok(number) => Ok(number.unsigned_abs()),
        Err(error) => {
            let overflows = matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow);
            let cause = if overflows { "value out of range" } else { "invalid syntax" };
            refuse!("failed to parse int from {text}: strconv.Atoi: parsing {text:?}: {cause}")
        }
    }
}

/// Reads a duration such as `1h30m`.
fn seconds(text: &str) -> Result<f64, ScheduleError> {
    const LONGEST: f64 = i64::MAX as f64 / 1e9;
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total = 0.0;
    while rest != "0" || total != 0.0 {
        let (number, after) = rest.split_at(rest.find(|letter| !is_numeric(letter)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let Ok(number) = number.parse::<f64>() else { refuse!("invalid duration {text:?}") };
        total += number
            * match unit {
                "ns" => 1e-9,
                "us" | "µs" | "μs" => 1e-6,
                "ms" => 1e-3,
                "s" => 1.0,
                "m" => 60.0,
                "h" => 3600.0,
                "" => refuse!("missing unit in duration {text:?}"),
                _ => refuse!("unknown unit {unit:?} in duration {text:?}"),
            };
        if total > LONGEST {
            refuse!("invalid duration {text:?}");
        } else if after.is_empty() {
            break;
        }
        rest = after;
    }
    Ok(if text.starts_with('-') { -total } else { total })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(schedule: &str, zone: &str) -> Option<String> {
        // A Wednesday.
        let start = "2025-01-01T10:30:15Z".parse().unwrap();
        schedule.parse::<Schedule>().unwrap().next_after(start, time_zone(zone).unwrap()).map(|time| time.to_string())
    }

    #[test]
    fn finds_the_next_time() {
        for (schedule, zone, expected) in [
            ("*/20 * * * *", "UTC", "2025-01-01T10:40:00Z"),
            ("45/5 ? * * *", "UTC", "2025-01-01T10:45:00Z"),
            ("@daily", "Asia/Tokyo", "2025-01-01T15:00:00Z"),
            ("@weekly", "UTC", "2025-01-05T00:00:00Z"),
            ("0 0 13 * FRI", "UTC", "2025-01-03T00:00:00Z"),
            ("0 0 */10 * fri", "UTC", "2025-01-03T00:00:00Z"),
            ("0 0 29 feb *", "UTC", "2028-02-29T00:00:00Z"),
            ("@every 1h30m", "UTC", "2025-01-01T12:00:15Z"),
        ] {
            assert_eq!(next(schedule, zone).as_deref(), Some(expected), "{schedule}");
        }
        assert_eq!((next("0 0 30 2 *", "UTC"), next(", * * * *", "UTC")), (None, None));
    }

    #[test]
    fn refuses_what_only_other_crons_know() {
        for schedule in ["0 0 * * 7", "0 0 L * *", "0 0 * * 5#2", "0 0 0 * * *", "@reboot", "0 22-2 * * *", "@every 1d"]
        {
            assert!(schedule.parse::<Schedule>().is_err(), "{schedule}");
        }
    }
}
