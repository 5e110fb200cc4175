//! Fills in `${...}`.

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::path;

/// Variables and earlier replies, by name.
pub struct Scope(Value);

impl Scope {
    pub fn new() -> Self {
        Self(Map::new().into())
    }

    pub fn define(&mut self, name: &str, value: impl Into<Value>) {
        self.0[name] = value.into();
    }

    pub fn look_up(&self, expression: &str) -> Result<Value> {
        if let Some((text, times)) = expression.rsplit_once('*') {
            return Ok(text.repeat(times.parse()?).into());
        }
        path::get(&self.0, expression).cloned().with_context(|| format!("${{{expression}}} has no value"))
    }

    pub fn text(&self, template: &str) -> Result<String> {
        let Some((before, after)) = template.split_once("${") else { return Ok(template.into()) };
        if before.ends_with('$') {
            return Ok(format!("{before}{{{}", self.text(after)?));
        }
        let (expression, rest) = after.split_once('}').with_context(|| format!("no }} in {template}"))?;
        Ok(format!("{before}{}{}", plain(&self.look_up(expression)?), self.text(rest)?))
    }

    /// A string that is one expression and nothing else becomes its value, of whatever type.
    pub fn fill(&self, template: &Value) -> Result<Value> {
        match template {
            Value::String(text) => match text.strip_prefix("${").and_then(|text| text.split_once('}')) {
                Some((expression, "")) => self.look_up(expression),
                _ => self.text(text).map(Value::from),
            },
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect(),
            Value::Object(members) => self.fill_map(members).map(Value::from),
            other => Ok(other.clone()),
        }
    }

    pub fn fill_map(&self, members: &Map<String, Value>) -> Result<Map<String, Value>> {
        members.iter().map(|(key, value)| Ok((self.text(key)?, self.fill(value)?))).collect()
    }
}

/// A string without its quotes, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
