//! A number of bytes, written as Kubernetes writes one.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::schema::quantity::{Quantity, QuantityFormat};

/// A number of bytes. In YAML it is a whole number or a quantity such as `64Mi`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(u64);

impl Size {
    pub const fn new(bytes: u64) -> Self {
        Self(bytes)
    }

    pub const fn get(self) -> u64 {
        self.0
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quantity::new(self.0.try_into().unwrap_or(i64::MAX), QuantityFormat::Binary).fmt(f)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text.parse::<Quantity>().ok().filter(|quantity| quantity.is_whole()).map(Quantity::value);
        let bytes = bytes.and_then(|bytes| u64::try_from(bytes).ok()).filter(|bytes| *bytes > 0);
        bytes.map(Self).ok_or_else(|| not_a_size(format_args!("{text:?}")))
    }
}

fn not_a_size(written: impl Display) -> String {
    format!("{written} is not a size above zero, such as 64Mi")
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let size = written.as_str().map_or_else(|| written.to_string().parse(), str::parse);
        size.map_err(|_| Error::custom(not_a_size(written)))
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}
