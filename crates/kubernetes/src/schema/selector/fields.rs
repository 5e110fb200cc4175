//! Field selectors, such as `spec.nodeName=a,status.phase!=Failed`.

use std::str::FromStr;

use super::SelectorError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldTerm {
    pub field: String,
    pub value: String,
    /// False for `!=`.
    pub equal: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector(pub Vec<FieldTerm>);

impl FieldSelector {
    /// The one value that a field may have, if the selector fixes it.
    pub fn exact(&self, field: &str) -> Option<&str> {
        self.0.iter().find(|term| term.equal && term.field == field).map(|term| term.value.as_str())
    }
}

impl FromStr for FieldSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut escaped = false;
        let ends_term = |c: char| {
            let ends = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        };
        let parse = |term: &str| {
            let unreadable = || SelectorError(format!("invalid selector: '{text}'; can't understand '{term}'"));
            let (field, value) = term.split_once('=').ok_or_else(unreadable)?;
            let (field, value, equal) = match field.strip_suffix('!') {
                Some(field) => (field, value, false),
                None => (field, value.strip_prefix('=').unwrap_or(value), true),
            };
            Ok(FieldTerm { field: field.to_owned(), value: unescape(value)?, equal })
        };
        text.split(ends_term).filter(|term| !term.is_empty()).map(parse).collect::<Result<_, _>>().map(Self)
    }
}

fn unescape(value: &str) -> Result<String, SelectorError> {
    let mut plain = String::with_capacity(value.len());
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        plain.push(match c {
            '=' => return Err(SelectorError("invalid field selector: unescaped character in value: 61".into())),
            '\\' => match chars.next() {
                Some(special @ ('\\' | ',' | '=')) => special,
                other => {
                    let rest = other.map(String::from).unwrap_or_default();
                    return Err(SelectorError(format!("invalid field selector: invalid escape sequence: \\{rest}")));
                }
            },
            _ => c,
        });
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_split_and_unescaped() {
        let selector: FieldSelector = r"a=x\,y\=\\,b!=,,c==z".parse().unwrap();
        let terms: Vec<_> = selector.0.iter().map(|t| (t.field.as_str(), t.value.as_str(), t.equal)).collect();
        assert_eq!(terms, [("a", r"x,y=\", true), ("b", "", false), ("c", "z", true)]);
        assert_eq!((selector.exact("c"), selector.exact("b")), (Some("z"), None));
        for text in ["a", "a=b=c", r"a=\n", "a=\\"] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }
}
