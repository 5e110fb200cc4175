//! The two forms of time in objects: to the second, and to the microsecond.

use jiff::Timestamp;
use serde_json::Value;

use super::DecodeError;
use crate::schema::types::Scalar;

/// Go's zero time, which stands for "not set".
pub const ZERO: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// The parts of a time before its fraction, as Go's layouts spell them. A digit stands for any digit.
const PARTS: [&str; 11] = ["2006", "-", "01", "-", "02", "T", "15", ":", "04", ":", "05"];
const MICROSECONDS: &str = ".000000";
const ZONE: &str = "Z07:00";

/// Reads a [`Scalar::Time`] or a [`Scalar::MicroTime`].
pub fn parse(text: &str, scalar: Scalar) -> Result<Timestamp, DecodeError> {
    let fraction = if scalar == Scalar::MicroTime { MICROSECONDS } else { "" };
    let unexpected = |rest: &str, part: &str| {
        let layout = [&PARTS.concat(), fraction, ZONE].concat();
        DecodeError(format!("parsing time {text:?} as {layout:?}: cannot parse {rest:?} as {part:?}"))
    };
    let mut rest = text;
    for part in PARTS.into_iter().chain([fraction]) {
        rest = after(rest, part).ok_or_else(|| unexpected(rest, part))?;
    }
    if fraction.is_empty() && after(rest, ".0").is_some() {
        rest = rest[1..].trim_start_matches(|next: char| next.is_ascii_digit());
    }
    if rest != "Z" && after(rest, "+00:00").or_else(|| after(rest, "-00:00")) != Some("") {
        return Err(unexpected(rest, ZONE));
    }
    text.parse().map_err(|error| DecodeError(format!("parsing time {text:?}: {error}")))
}

fn after<'a>(text: &'a str, part: &str) -> Option<&'a str> {
    let (head, rest) = text.split_at_checked(part.len())?;
    let alike = |(a, b): (u8, u8)| a == b || (a.is_ascii_digit() && b.is_ascii_digit());
    head.bytes().zip(part.bytes()).all(alike).then_some(rest)
}

/// The canonical JSON of a time: in UTC, cut to the scalar's precision.
pub fn to_json(time: Timestamp, scalar: Scalar) -> Value {
    let digits = if scalar == Scalar::MicroTime { 6 } else { 0 };
    format!("{time:.digits$}").into()
}
