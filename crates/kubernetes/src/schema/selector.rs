//! Label and field selectors.

mod fields;
mod parse;

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub use self::fields::{FieldSelector, FieldTerm};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectorError(String);

/// Anything that has labels.
pub trait Labeled {
    fn label(&self, key: &str) -> Option<&str>;
}

impl Labeled for BTreeMap<String, String> {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }
}

/// The value of `metadata.labels`, which may be null.
impl Labeled for serde_json::Value {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }
}

impl<L: Labeled> Labeled for Option<L> {
    fn label(&self, key: &str) -> Option<&str> {
        self.as_ref()?.label(key)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Equals(String),
    NotEquals(String),
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

/// A label selector. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<(String, Test)>);

impl Selector {
    /// Selects what has all of these labels, as a Service's selector does.
    pub fn from_labels(labels: &BTreeMap<String, String>) -> Self {
        Self(labels.iter().map(|(key, value)| (key.clone(), Test::Equals(value.clone()))).collect())
    }

    pub fn from_api(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let mut terms = selector.match_labels.as_ref().map(Self::from_labels).unwrap_or_default().0;
        for expression in selector.match_expressions.iter().flatten() {
            let mut values = expression.values.clone().unwrap_or_default();
            values.sort();
            let test = match expression.operator.as_str() {
                "In" => Test::In(values),
                "NotIn" => Test::NotIn(values),
                "Exists" => Test::Exists,
                "DoesNotExist" => Test::Absent,
                other => return Err(SelectorError(format!("{other:?} is not a valid label selector operator"))),
            };
            terms.push((expression.key.clone(), test));
        }
        terms.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(Self(terms))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The labels without which nothing is selected. Each is a key, with the values that it may have unless any will do.
    pub fn required_labels(&self) -> impl Iterator<Item = (&str, Option<&[String]>)> {
        self.0.iter().filter_map(|(key, test)| match test {
            Test::Equals(value) => Some((key.as_str(), Some(std::slice::from_ref(value)))),
            Test::In(values) => Some((key.as_str(), Some(values.as_slice()))),
            Test::Exists | Test::Above(_) | Test::Below(_) => Some((key.as_str(), None)),
            Test::NotEquals(_) | Test::NotIn(_) | Test::Absent => None,
        })
    }

    pub fn matches(&self, labels: &impl Labeled) -> bool {
        self.0.iter().all(|(key, test)| {
            let label = labels.label(key);
            let among = |values: &[String]| label.is_some_and(|label| values.iter().any(|value| value == label));
            let number = || label?.parse::<i64>().ok();
            match test {
                Test::Equals(value) => label == Some(value),
                Test::NotEquals(value) => label != Some(value),
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Exists => label.is_some(),
                Test::Absent => label.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

impl Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (key, test)) in self.0.iter().enumerate() {
            f.write_str(if at == 0 { "" } else { "," })?;
            match test {
                Test::Equals(value) => write!(f, "{key}={value}"),
                Test::NotEquals(value) => write!(f, "{key}!={value}"),
                Test::In(values) => write!(f, "{key} in ({})", values.join(",")),
                Test::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selectors_select() {
        let labels = json!({"app": "web", "n": "5", "empty": "", "in": "in"});
        for (text, expected) in [
            ("", true),
            ("app=web", true),
            (" app == web , n ", true),
            ("app!=web", false),
            ("missing!=web", true),
            ("app in (db, web)", true),
            ("app notin (db,web)", false),
            ("missing notin (a)", true),
            ("empty in ()", true),
            ("empty in (a,)", true),
            ("empty=,app=web", true),
            ("in in (in)", true),
            ("!app", false),
            ("!missing,app", true),
            ("n>4,n<6", true),
            ("app>4", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
            assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector, "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in ["=", "a=b=c", "a in", "a in (b", "a b", "a,", ",a", "a>b", "!a=b", "a=b c", "-a=b", "a=-", "a/b/c"]
        {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
