//! Parses a JSONPath expression.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use serde_json::Value;

use super::{JsonPath, Operand, Step};

const OPERATOR_SIGNS: [char; 4] = ['!', '<', '>', '='];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("unterminated array")]
    OpenBracket,
    #[error("unterminated filter")]
    OpenFilter,
    #[error("a filter may not hold another filter")]
    NestedFilter,
    #[error("invalid array index {0}")]
    Index(String),
    #[error("invalid literal {0}")]
    Literal(String),
    #[error("unrecognized filter operator {0}")]
    Operator(String),
    #[error("invalid multiple recursive descent")]
    RepeatedDescent,
    #[error("unrecognized character in action: {0:?}")]
    Character(char),
}

pub(super) fn path(mut rest: &str) -> Result<JsonPath, SyntaxError> {
    let mut steps = Vec::new();
    loop {
        rest = rest.trim_start_matches([' ', '@', '$']);
        if let Some(after) = rest.strip_prefix("..") {
            if steps.last() == Some(&Step::Descend) {
                return Err(SyntaxError::RepeatedDescent);
            }
            steps.push(Step::Descend);
            // In `..name` the second dot also starts the field.
            rest = if after.starts_with(|c: char| c == '_' || c.is_alphanumeric()) { &rest[1..] } else { after };
        } else if let Some(after) = rest.strip_prefix('.') {
            let (name, after) = after.split_at(name_length(after));
            steps.push(if name == "*" { Step::Wildcard } else { Step::Field(name.replace('\\', "")) });
            rest = after;
        } else if let Some(after) = rest.strip_prefix("[?(") {
            let (condition, after) = split_filter(after).ok_or(SyntaxError::OpenFilter)?;
            steps.push(filter(condition)?);
            rest = after;
        } else if let Some(after) = rest.strip_prefix('[') {
            let (inside, after) = after.split_once(']').ok_or(SyntaxError::OpenBracket)?;
            if inside.contains(',') {
                steps.push(Step::Union(inside.split(',').map(|one| subscript(one.trim())).collect::<Result<_, _>>()?));
            } else {
                steps.extend(subscript(inside)?.0);
            }
            rest = after;
        } else {
            return rest.chars().next().map_or(Ok(JsonPath(steps)), |other| Err(SyntaxError::Character(other)));
        }
    }
}

/// The characters of `text` that no backslash escapes, with their offsets.
fn unescaped(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut escaping = false;
    text.char_indices().filter(move |&(_, c)| {
        let escaped = escaping;
        escaping = !escaped && c == '\\';
        !escaped
    })
}

fn name_length(text: &str) -> usize {
    unescaped(text).find(|&(_, c)| " \t\r\n.,[]$@{}".contains(c)).map_or(text.len(), |(at, _)| at)
}

/// Splits at the `)]` that ends a filter.
fn split_filter(text: &str) -> Option<(&str, &str)> {
    let mut quote = None;
    let (end, _) = unescaped(text).find(|&(_, c)| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => {}
        }
        quote.is_none() && c == ')'
    })?;
    Some((&text[..end], text[end..].strip_prefix(")]")?))
}

fn subscript(text: &str) -> Result<JsonPath, SyntaxError> {
    let invalid = || SyntaxError::Index(text.to_owned());
    if let Some(names) = between(text, '\'') {
        return if names.contains('[') { Err(invalid()) } else { path(&format!(".{names}")) };
    }
    let bounds = if text == "*" { ":" } else { text }.split(':');
    let bounds = bounds.map(|bound| if bound.is_empty() { Ok(None) } else { bound.parse::<i64>().map(Some) });
    let step = match *bounds.collect::<Result<Vec<_>, _>>().map_err(|_| invalid())? {
        [index] => Step::Index(index.unwrap_or(0)),
        [start, end] | [start, end, None] => Step::Slice { start, end, stride: 1 },
        [start, end, Some(stride @ 1..)] => {
            Step::Slice { start, end, stride: stride.try_into().map_err(|_| invalid())? }
        }
        _ => return Err(invalid()),
    };
    Ok(JsonPath(vec![step]))
}

fn filter(condition: &str) -> Result<Step, SyntaxError> {
    let Some(start) = condition.find(OPERATOR_SIGNS) else {
        return inner_path(condition).map(Step::Exists);
    };
    let (left, rest) = condition.split_at(start);
    let right = rest.trim_start_matches(OPERATOR_SIGNS);
    let accepted: &[Ordering] = match &rest[..rest.len() - right.len()] {
        "==" => &[Equal],
        "!=" => &[Less, Greater],
        "<" => &[Less],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        ">=" => &[Greater, Equal],
        other => return Err(SyntaxError::Operator(other.to_owned())),
    };
    Ok(Step::Compare { left: operand(left.trim())?, accepted, right: operand(right.trim())? })
}

fn inner_path(text: &str) -> Result<JsonPath, SyntaxError> {
    if text.contains("[?(") { Err(SyntaxError::NestedFilter) } else { path(text) }
}

fn operand(text: &str) -> Result<Operand, SyntaxError> {
    if text.starts_with(['@', '$', '.', '[']) {
        return inner_path(text).map(Operand::Path);
    }
    let json = match between(text, '\'') {
        Some(inside) => format!("\"{}\"", inside.replace("\\'", "'").replace('"', "\\\"")),
        None => text.trim_start_matches('+').to_owned(),
    };
    match serde_json::from_str(&json) {
        Ok(value @ (Value::String(_) | Value::Number(_) | Value::Bool(_))) => Ok(Operand::Literal(value)),
        _ => Err(SyntaxError::Literal(text.to_owned())),
    }
}

fn between(text: &str, quote: char) -> Option<&str> {
    text.strip_prefix(quote)?.strip_suffix(quote)
}
