//! ControllerRevisions: the past templates of StatefulSets and DaemonSets.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use serde_json::Value;

use crate::kinds::optional::OptionalList;
use crate::kinds::{Column, Kind, Policy, Write, table};
use crate::schema::field::{Path, Report};

pub struct ControllerRevisions;

impl Kind for ControllerRevisions {
    type View = ControllerRevision;

    const POLICY: Policy = Policy::DEFAULT;
    const COLUMNS: &'static [Column] = &[
        table::NAME,
        Column::text("Controller", "The object that this is a revision of."),
        Column::text("Revision", "Its place in that object's history."),
        table::AGE,
    ];

    fn validate(object: &ControllerRevision, old: Option<&ControllerRevision>, _: &Write, report: &mut Report) {
        report.non_negative(&Path::new("revision"), object.revision);
        let path = Path::new("data");
        match (old, &object.data) {
            (Some(old), data) => report.immutable(&path, data, &old.data),
            (None, None) => report.required(&path, "data is mandatory"),
            (None, Some(data)) if !data.0.is_object() => report.required(&path, "data must be a valid JSON object"),
            (None, Some(_)) => {}
        }
    }

    fn cells(object: &ControllerRevision, now: Timestamp) -> Vec<Value> {
        let owner = object.metadata.owner_references.items().iter().find(|owner| owner.controller == Some(true));
        let owner = owner.map(|owner| {
            let group = owner.api_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
            format!("{}/{}", format!("{}{group}", owner.kind).to_lowercase(), owner.name)
        });
        let (name, age) = (table::name(&object.metadata), table::age(&object.metadata, now));
        table::cells![name, table::or_none(&owner.unwrap_or_default()), object.revision, age]
    }
}
