//! Helpers for the kinds' table columns and selectable fields.

use std::borrow::Cow;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde_json::Value;

use super::optional::{OptionalList, OptionalMap, OptionalText};
use super::{Column, SelectableField};

pub const NAME: Column = Column::new("Name", "string", "name", "The object's name.", 0);
pub const AGE: Column = Column::text("Age", "The time since the object was created.");
pub const CREATED_AT: Column = Column::new("Created At", "date", "", "When the object was created.", 0);

type Text = &'static str;

impl Column {
    pub const fn new(name: Text, cell_type: Text, format: Text, description: Text, priority: i32) -> Self {
        Self {
            name: Cow::Borrowed(name),
            cell_type: Cow::Borrowed(cell_type),
            format: Cow::Borrowed(format),
            description: Cow::Borrowed(description),
            priority,
        }
    }

    pub const fn text(name: Text, description: Text) -> Self {
        Self::new(name, "string", "", description, 0)
    }

    pub const fn integer(name: Text, description: Text) -> Self {
        Self::new(name, "integer", "", description, 0)
    }

    pub const fn boolean(name: Text, description: Text) -> Self {
        Self::new(name, "boolean", "", description, 0)
    }

    /// A column of text that shows only with `-o wide`.
    pub const fn wide(name: Text, description: Text) -> Self {
        Self::new(name, "string", "", description, 1)
    }
}

impl SelectableField {
    pub const fn new(label: Text, pointers: &'static [Cow<'static, str>], absent: Text) -> Self {
        Self { label: Cow::Borrowed(label), pointers: Cow::Borrowed(pointers), absent }
    }
}

/// A [`SelectableField`]: `selectable!("spec.nodeName", "/spec/nodeName")`, with more pointers if there are several,
/// and then `; "false"` if an absent field does not read as empty.
#[macro_export]
#[doc(hidden)]
macro_rules! selectable {
    ($label:literal, $($pointer:literal),*) => {
        $crate::kinds::table::selectable!($label, $($pointer),*; "")
    };
    ($label:literal, $($pointer:literal),*; $absent:literal) => {
        $crate::kinds::SelectableField::new($label, &[$(std::borrow::Cow::Borrowed($pointer)),*], $absent)
    };
}
pub use selectable;

/// A row's cells, from values of any types that JSON has.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => {
        vec![$(serde_json::Value::from($cell)),*]
    };
}
pub(crate) use cells;

/// The cell of [`NAME`].
pub fn name(metadata: &ObjectMeta) -> Value {
    metadata.name.text().into()
}

/// The cell of [`AGE`].
pub fn age(metadata: &ObjectMeta, now: Timestamp) -> Value {
    since(metadata.creation_timestamp.as_ref().map(|time| time.0), now).into()
}

/// The cell of [`CREATED_AT`].
pub fn created_at(metadata: &ObjectMeta) -> Value {
    metadata.creation_timestamp.as_ref().map(|time| time.0.to_string()).into()
}

pub fn since(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map_or_else(|| "<unknown>".to_owned(), |time| human_duration(now.duration_since(time).as_secs()))
}

/// A span of time to two or three figures, such as `5m30s` or `12d`.
pub fn human_duration(seconds: i64) -> String {
    const SECOND: (i64, char) = (1, 's');
    const MINUTE: (i64, char) = (60, 'm');
    const HOUR: (i64, char) = (3600, 'h');
    const DAY: (i64, char) = (24 * HOUR.0, 'd');
    const YEAR: (i64, char) = (365 * DAY.0, 'y');
    // Below each bound: the unit, and the finer unit that shows the remainder.
    let scales = [
        (2 * MINUTE.0, SECOND, None),
        (10 * MINUTE.0, MINUTE, Some(SECOND)),
        (3 * HOUR.0, MINUTE, None),
        (8 * HOUR.0, HOUR, Some(MINUTE)),
        (2 * DAY.0, HOUR, None),
        (8 * DAY.0, DAY, Some(HOUR)),
        (2 * YEAR.0, DAY, None),
        (8 * YEAR.0, YEAR, Some(DAY)),
    ];
    // Up to one second in the future is attributed to clock skew.
    if seconds < -1 {
        return "<invalid>".to_owned();
    }
    let seconds = seconds.max(0);
    let (_, (size, unit), finer) = scales.into_iter().find(|scale| seconds < scale.0).unwrap_or((0, YEAR, None));
    match finer.map(|(finer_size, finer_unit)| (seconds % size / finer_size, finer_unit)) {
        Some((rest, finer_unit)) if rest > 0 => format!("{}{unit}{rest}{finer_unit}", seconds / size),
        _ => format!("{}{unit}", seconds / size),
    }
}

/// `text`, or `placeholder` if it is empty.
pub fn or<'a>(text: &'a str, placeholder: &'a str) -> &'a str {
    if text.is_empty() { placeholder } else { text }
}

pub fn or_none(text: &str) -> &str {
    or(text, "<none>")
}

/// The first three of `count` items, and how many more there are.
pub fn first_few(items: impl Iterator<Item = String>, count: usize) -> String {
    let shown = items.take(3).collect::<Vec<_>>().join(",");
    match count.saturating_sub(3) {
        0 => shown,
        more => format!("{shown} + {more} more..."),
    }
}

/// Labels as `a=b,c=d`, or `<none>`.
pub fn labels<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    let pairs: Vec<_> = labels.into_iter().map(|(key, value)| format!("{key}={value}")).collect();
    or_none(&pairs.join(",")).to_owned()
}

/// A selector as it is written in a query, or `<none>`.
pub fn label_selector(selector: Option<&LabelSelector>) -> String {
    let Some(selector) = selector else { return "<none>".to_owned() };
    let mut terms: Vec<_> =
        selector.match_labels.entries().iter().map(|(key, value)| (key, format!("{key}={value}"))).collect();
    for expression in selector.match_expressions.items() {
        let key = &expression.key;
        let mut values = expression.values.items().to_vec();
        values.sort();
        let term = match expression.operator.as_str() {
            "In" => format!("{key} in ({})", values.join(",")),
            "NotIn" => format!("{key} notin ({})", values.join(",")),
            "Exists" => key.clone(),
            "DoesNotExist" => format!("!{key}"),
            _ => return "<error>".to_owned(),
        };
        terms.push((key, term));
    }
    terms.sort_by_key(|(key, _)| *key);
    let terms: Vec<_> = terms.into_iter().map(|(_, term)| term).collect();
    or_none(&terms.join(",")).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_lose_precision_as_they_grow() {
        let day = 86_400;
        let shown = [-2, -1, 119, 120, 599, 600, 10_799, 10_860, 28_860, 2 * day + 3600, 8 * day + 3600, 731 * day]
            .map(human_duration);
        assert_eq!(
            shown,
            ["<invalid>", "0s", "119s", "2m", "9m59s", "10m", "179m", "3h1m", "8h", "2d1h", "8d", "2y1d"]
        );
    }
}
