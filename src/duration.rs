//! A length of time as people write it, such as `90m` or `30d`.

use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Never zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct HumanDuration {
    text: String,
    length: Duration,
}

impl HumanDuration {
    pub fn length(&self) -> Duration {
        self.length
    }
}

impl FromStr for HumanDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match seconds(text) {
            Ok(0) | Err(_) => Err(format!("{text:?} is not a duration like 45s, 90m, 8h or 30d")),
            Ok(seconds) => Ok(Self { text: text.to_owned(), length: Duration::from_secs(seconds) }),
        }
    }
}

impl TryFrom<String> for HumanDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HumanDuration> for String {
    fn from(duration: HumanDuration) -> Self {
        duration.text
    }
}

/// Parses a duration that is a whole number of seconds.
pub fn seconds(text: &str) -> Result<u64, &'static str> {
    let span = if text == "0" { Some(Span::new()) } else { text.parse::<Span>().ok() };
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let whole = duration.filter(|duration| duration.subsec_nanos() == 0);
    whole.and_then(|whole| whole.as_secs().try_into().ok()).ok_or("it is not a duration like 45s, 90m, 8h or 30d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_of_fixed_length() {
        for (text, expected) in
            [("0", 0), ("45s", 45), ("1h30m", 5400), ("1.5h", 5400), ("30d", 2_592_000), ("1w", 604_800)]
        {
            assert_eq!(seconds(text), Ok(expected), "{text}");
        }
        for text in ["", "60", "-1h", "1y", "1mo", "10ms", "soon"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
