//! Durations and timestamps.

use chrono::{Offset as _, TimeZone as _};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::schema::cel::Value::{self, Duration, Timestamp as Time};
use crate::schema::cel::budget::Meter;
use crate::schema::cel::{Error, Result};
use crate::schema::formats;

pub const SIGNATURES: &str = "
    duration: string|duration -> duration
    timestamp: string|int|timestamp -> timestamp
    _+_ _-_: duration|timestamp duration -> =
    _+_: duration timestamp -> timestamp
    _-_: timestamp timestamp -> duration
    .getHours .getMinutes .getSeconds .getMilliseconds: duration|timestamp -> int
    .getHours .getMinutes .getSeconds .getMilliseconds: timestamp string -> int
    .getFullYear .getMonth .getDate .getDayOfMonth .getDayOfWeek .getDayOfYear: timestamp -> int
    .getFullYear .getMonth .getDate .getDayOfMonth .getDayOfWeek .getDayOfYear: timestamp string -> int";

/// `kind` is `duration` or `timestamp`.
pub fn parse<'a>(kind: &str, text: &str) -> Option<Value<'a>> {
    if kind == "duration" { formats::go_duration(text).map(Duration) } else { formats::date_time(text).map(Time) }
}

pub fn call<'a>(name: &str, arguments: &[Value<'a>], _: &Meter) -> Result<Value<'a>> {
    let span = |nanoseconds: i128| {
        let nanoseconds = i64::try_from(nanoseconds).map_err(|_| Error::failed("integer overflow"))?;
        Ok(Duration(jiff::SignedDuration::from_nanos(nanoseconds)))
    };
    let moment = |time: std::result::Result<Timestamp, jiff::Error>| {
        time.map(Time).map_err(|_| Error::failed("timestamp overflow"))
    };
    match (name, arguments) {
        ("duration", [same @ Duration(_)]) | ("timestamp", [same @ Time(_)]) => Ok(same.clone()),
        ("duration" | "timestamp", [Value::String(text)]) => parse(name, text).ok_or_else(|| {
            let wanted = if name == "duration" { "Duration" } else { "Timestamp" };
            Error::failed(format_args!("type conversion error from 'string' to 'google.protobuf.{wanted}'"))
        }),
        ("timestamp", [Value::Int(seconds)]) => moment(Timestamp::from_second(*seconds)),
        ("_+_", [Duration(one), Duration(two)]) => span(one.as_nanos() + two.as_nanos()),
        ("_-_", [Duration(one), Duration(two)]) => span(one.as_nanos() - two.as_nanos()),
        ("_-_", [Time(one), Time(two)]) => span(one.as_nanosecond() - two.as_nanosecond()),
        ("_+_", [Time(time), Duration(by)] | [Duration(by), Time(time)]) => moment(time.checked_add(*by)),
        ("_-_", [Time(time), Duration(by)]) => moment(time.checked_sub(*by)),
        ("getHours", [Duration(duration)]) => Ok(duration.as_hours().into()),
        ("getMinutes", [Duration(duration)]) => Ok(duration.as_mins().into()),
        ("getSeconds", [Duration(duration)]) => Ok(duration.as_secs().into()),
        ("getMilliseconds", [Duration(duration)]) => Ok(Value::Int(duration.as_millis() as i64)),
        (_, [Time(time)]) => part(name, Offset::UTC.to_datetime(*time)),
        (_, [Time(time), Value::String(zone)]) => {
            let offset =
                offset(zone, *time).ok_or_else(|| Error::failed(format_args!("unknown time zone {:.64}", &**zone)))?;
            part(name, offset.to_datetime(*time))
        }
        _ => Err(Error::NoOverload),
    }
}

/// `zone` is a name such as `Europe/Oslo`, or an offset such as `-08:00`.
fn offset(zone: &str, time: Timestamp) -> Option<Offset> {
    let seconds = match zone.split_once(':') {
        Some((hours, minutes)) => {
            let minutes = i32::from(minutes.parse::<u8>().ok()?) * if hours.starts_with('-') { -1 } else { 1 };
            (i32::from(hours.parse::<i8>().ok()?) * 60 + minutes) * 60
        }
        None => zone
            .parse::<chrono_tz::Tz>()
            .ok()?
            .timestamp_opt(time.as_second(), 0)
            .single()?
            .offset()
            .fix()
            .local_minus_utc(),
    };
    Offset::from_seconds(seconds).ok()
}

fn part<'a>(name: &str, time: DateTime) -> Result<Value<'a>> {
    let part: i16 = match name {
        "getFullYear" => time.year(),
        "getMonth" => (time.month() - 1).into(),
        "getDate" => time.day().into(),
        "getDayOfMonth" => (time.day() - 1).into(),
        "getDayOfWeek" => time.weekday().to_sunday_zero_offset().into(),
        "getDayOfYear" => time.day_of_year() - 1,
        "getHours" => time.hour().into(),
        "getMinutes" => time.minute().into(),
        "getSeconds" => time.second().into(),
        "getMilliseconds" => time.millisecond(),
        _ => return Err(Error::NoOverload),
    };
    Ok(Value::Int(part.into()))
}
