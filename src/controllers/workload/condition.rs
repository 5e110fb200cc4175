//! The conditions in a workload's status.

use std::fmt::Display;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A status condition. It has the fields of every kind's conditions, so those that others wrote are preserved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_probe_time: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Display, now: Timestamp) -> Self {
        Self {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.to_string(),
            last_transition_time: Some(now),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    /// The condition, if it is true.
    pub fn if_true(&self, kind: &str) -> Option<&Condition> {
        self.get(kind).filter(|condition| condition.status == "True")
    }

    /// Adds a condition, or replaces the one of the same type. `lastTransitionTime` changes only when the status does.
    pub fn set(&mut self, mut condition: Condition) {
        let Some(own) = self.0.iter_mut().find(|own| own.kind == condition.kind) else { return self.0.push(condition) };
        if own.status == condition.status {
            condition.last_transition_time = own.last_transition_time;
        }
        *own = condition;
    }

    /// As [`Self::set`], unless the status and the reason are the same. A message that differs at each attempt then
    /// causes no write.
    pub fn set_if_changed(&mut self, condition: Condition) {
        if self.get(&condition.kind).is_none_or(|own| own.status != condition.status || own.reason != condition.reason)
        {
            self.set(condition);
        }
    }

    pub fn remove(&mut self, kind: &str) {
        self.0.retain(|condition| condition.kind != kind);
    }
}
