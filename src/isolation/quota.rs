//! The settings of the quota, and its defaults.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::quota::{CONFIG_MAP_BYTES, SECRET_BYTES};
use crate::schema::quantity::{Quantity, QuantityFormat};

const UNLIMITED: &str = "unlimited";

const COUNTS: [(&str, i64); 9] = [
    ("pods", 1000),
    ("services", 500),
    ("services.nodeports", 100),
    ("services.loadbalancers", 20),
    ("persistentvolumeclaims", 200),
    ("count/ingresses.networking.k8s.io", 500),
    ("count/networkpolicies.networking.k8s.io", 500),
    ("count/poddisruptionbudgets.policy", 500),
    ("count/endpointslices.discovery.k8s.io", 500),
];
const SIZES: [(&str, i64); 3] = [("requests.storage", 5 << 40), (SECRET_BYTES, 32 << 20), (CONFIG_MAP_BYTES, 32 << 20)];

/// A quantity, or `unlimited`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaLimit(pub(crate) Option<Quantity>);

impl Serialize for QuotaLimit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(amount) => amount.serialize(serializer),
            None => UNLIMITED.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for QuotaLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        if written == UNLIMITED {
            return Ok(Self(None));
        }
        let mistake =
            |_| D::Error::custom(format_args!("{written} is not a quantity, such as 10 or 4Gi, or {UNLIMITED}"));
        Quantity::deserialize(&written).map(Some).map(Self).map_err(mistake)
    }
}

impl JsonSchema for QuotaLimit {
    fn schema_name() -> Cow<'static, str> {
        "QuotaLimit".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "description": "A quantity, such as 10, 500m or 4Gi, or unlimited."})
    }
}

/// The limits that apply unless the operator names them.
pub(super) fn defaults() -> impl Iterator<Item = (&'static str, Quantity)> {
    let counts = COUNTS.map(|(name, count)| (name, Quantity::from(count)));
    counts.into_iter().chain(SIZES.map(|(name, bytes)| (name, Quantity::new(bytes, QuantityFormat::Binary))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::isolation::Isolation;

    #[test]
    fn each_default_holds_until_it_is_raised_or_lifted() {
        let quota = json!({"count/pods": 5000, "services": "unlimited", "services.nodeports": 0});
        let whole = json!(Isolation::deserialize(json!({"quota": quota})).unwrap().whole_quota());
        let names = ["pods", "count/pods", "services", "services.nodeports", "requests.storage", SECRET_BYTES];
        assert_eq!(json!(names.map(|name| &whole[name])), json!([null, "5k", null, "0", "5Ti", "32Mi"]));
    }
}
