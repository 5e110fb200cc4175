//! A number of pods, given as a count or as a percentage.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::kinds::names;
use crate::schema::field::{Path, Report};

#[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize)]
pub struct IntOrPercent(IntOrString);

impl IntOrPercent {
    /// The number, whether or not it is a percentage. What is malformed counts as zero.
    fn figure(&self) -> i64 {
        match &self.0 {
            IntOrString::Int(count) => (*count).into(),
            IntOrString::String(text) if names::percent(text).is_empty() => {
                text.trim_end_matches('%').parse().unwrap_or(i64::MAX)
            }
            IntOrString::String(text) => text.parse().unwrap_or_default(),
        }
    }

    pub fn is_percentage(&self) -> bool {
        matches!(self.0, IntOrString::String(_))
    }

    /// How many of `total` pods this is, rounded down.
    pub fn floor_of(&self, total: i64) -> i64 {
        self.of(total, 0)
    }

    /// How many of `total` pods this is, rounded up.
    pub fn ceiling_of(&self, total: i64) -> i64 {
        self.of(total, 99)
    }

    fn of(&self, total: i64, rounding: i64) -> i64 {
        let part = || self.figure().saturating_mul(total).saturating_add(rounding) / 100;
        if self.is_percentage() { part() } else { self.figure() }.min(i32::MAX.into())
    }

    pub fn is_zero(&self) -> bool {
        self.figure() == 0
    }

    pub fn check(&self, path: &Path, report: &mut Report) {
        match &self.0 {
            IntOrString::Int(count) => report.non_negative(path, *count),
            IntOrString::String(text) => report.check(path, text, names::percent),
        }
    }

    /// As [`Self::check`], for a part of the pods that exist.
    pub fn check_part(&self, path: &Path, report: &mut Report) {
        self.check(path, report);
        if matches!(&self.0, IntOrString::String(text) if text.ends_with('%')) && self.figure() > 100 {
            report.invalid(path, self, "must not be greater than 100%");
        }
    }

    pub fn text(&self) -> String {
        match &self.0 {
            IntOrString::Int(count) => count.to_string(),
            IntOrString::String(text) => text.clone(),
        }
    }
}

/// How a Deployment or a DaemonSet replaces its pods.
#[derive(Debug, Default, serde::Deserialize, serde::Serialize)]
#[serde(default, rename_all(deserialize = "camelCase", serialize = "PascalCase"))]
pub struct Rollout {
    #[serde(rename(deserialize = "type", serialize = "Type"))]
    pub kind: String,
    pub rolling_update: Option<RollingUpdate>,
}

#[derive(Debug, Default, serde::Deserialize, serde::Serialize)]
#[serde(default, rename_all(deserialize = "camelCase", serialize = "PascalCase"))]
pub struct RollingUpdate {
    pub max_unavailable: IntOrPercent,
    pub max_surge: IntOrPercent,
}
