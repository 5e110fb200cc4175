//! ComponentStatuses, which can only be read.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ComponentStatus;
use serde_json::Value;

use super::optional::{OptionalList, OptionalText};
use super::table::{self, NAME, cells};
use super::{Column, Kind, Policy, Write};
use crate::schema::field::Report;

pub struct ComponentStatuses;

impl Kind for ComponentStatuses {
    type View = ComponentStatus;

    const POLICY: Policy = Policy::DEFAULT;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Status", "Whether the component is healthy."),
        Column::text("Message", "What its health check said."),
        Column::text("Error", "Why its health check failed."),
    ];

    fn validate(_: &ComponentStatus, _: Option<&ComponentStatus>, _: &Write, _: &mut Report) {}

    fn cells(component: &ComponentStatus, _: Timestamp) -> Vec<Value> {
        let name = table::name(&component.metadata);
        match component.conditions.items().iter().find(|condition| condition.type_ == "Healthy") {
            Some(health) => {
                let status = if health.status == "True" { "Healthy" } else { "Unhealthy" };
                cells![name, status, health.message.text(), health.error.text()]
            }
            None => cells![name, "Unknown", "", ""],
        }
    }
}
