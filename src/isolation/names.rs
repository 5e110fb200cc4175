//! Patterns for the keys of labels, annotations and taints, and for the names of images, classes and Ingresses.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::names::{dns_subdomain, qualified_name};

fn matches(pattern: &str, text: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == text, |start| text.starts_with(start))
}

/// A key, or the start of one followed by *.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct KeyPattern(String);

impl KeyPattern {
    pub(crate) fn matches(&self, key: &str) -> bool {
        matches(&self.0, key)
    }

    /// The key, if it matches only one.
    pub(crate) fn exact(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|key| !key.ends_with('*'))
    }
}

impl TryFrom<String> for KeyPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let example = text.strip_suffix('*').map_or_else(|| text.clone(), |start| format!("{start}a"));
        match example.split_once('/') {
            _ if !qualified_name(&example).is_empty() => {
                Err(format!("{text:?} is not a key, such as example.com/a, or a start of one, such as example.com/*"))
            }
            Some((domain, _)) if domain == "lodger.dev" || domain.ends_with(".lodger.dev") => {
                Err(format!("{text:?} is among Lodger's own keys"))
            }
            _ => Ok(Self(text)),
        }
    }
}

impl From<KeyPattern> for String {
    fn from(pattern: KeyPattern) -> Self {
        pattern.0
    }
}

/// A name, or the start of one followed by *.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct NamePattern(String);

impl NamePattern {
    pub(crate) fn matches(&self, name: &str) -> bool {
        matches(&self.0, name)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for NamePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let start = text.strip_suffix('*').unwrap_or(&text);
        if text.is_empty() || start.contains(|c: char| c == '*' || !c.is_ascii_graphic()) {
            return Err(format!("{text:?} is not a name, or the start of one followed by *"));
        }
        Ok(Self(text))
    }
}

impl From<NamePattern> for String {
    fn from(pattern: NamePattern) -> Self {
        pattern.0
    }
}

/// A host name, *.domain for all names below a domain, or * for all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum HostPattern {
    Exact(String),
    /// At any depth, as some ingress controllers read a wildcard.
    Below(String),
    Any,
}

impl HostPattern {
    /// Whether it matches every name that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Self::Any, _) => true,
            (Self::Below(domain), Self::Exact(name) | Self::Below(name)) => {
                name.strip_suffix(domain.as_str()).is_some_and(|start| start.ends_with('.'))
            }
            _ => false,
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.strip_suffix('.').unwrap_or(&text).to_ascii_lowercase();
        match name.strip_prefix("*.") {
            None if name == "*" => Ok(Self::Any),
            None if dns_subdomain(&name).is_empty() => Ok(Self::Exact(name)),
            Some(domain) if dns_subdomain(domain).is_empty() => Ok(Self::Below(domain.to_owned())),
            _ => Err(format!("{text:?} is not a host name, *.domain or *")),
        }
    }
}

impl Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Below(domain) => write!(f, "*.{domain}"),
            Self::Any => f.write_str("*"),
        }
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_what_is_below_it() {
        for (wide, narrow, expected) in [
            ("*.a.test", "b.a.test", true),
            ("*.a.test", "*.c.b.a.test", true),
            ("*.a.test", "a.test", false),
            ("*.a.test", "ba.test", false),
            ("*.a.test", "*", false),
            ("a.test", "A.test.", true),
            ("b.a.test", "*.a.test", false),
        ] {
            let [wide, narrow] = [wide, narrow].map(|text| HostPattern::try_from(text.to_owned()).unwrap());
            assert_eq!(wide.covers(&narrow), expected, "{wide} {narrow}");
        }
    }
}
