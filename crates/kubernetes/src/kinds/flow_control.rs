//! The kinds of `flowcontrol.apiserver.k8s.io`.

mod priority_level;
mod schema;

use std::collections::HashSet;

pub use priority_level::PriorityLevels;
pub use schema::FlowSchemas;

use super::Policy;
use super::optional::{OptionalList, OptionalText};
use crate::schema::field::{Path, Report};

/// The names of the two mandatory objects of each kind, whose specs are fixed.
const EXEMPT: &str = "exempt";
const CATCH_ALL: &str = "catch-all";

const POLICY: Policy = Policy { generation_follows: &["spec"], ..Policy::DEFAULT };

/// The status of either kind.
#[derive(Default, serde::Deserialize)]
pub struct Status {
    conditions: Option<Vec<k8s_openapi::api::flowcontrol::v1::FlowSchemaCondition>>,
}

fn check_status(status: &Status, report: &mut Report) {
    let mut seen = HashSet::new();
    for (path, condition) in status.conditions.at(&Path::new("status.conditions")) {
        report.unique(&path.child("type"), condition.type_.text(), &mut seen);
        report.require(&path.child("type"), condition.type_.text());
    }
}
