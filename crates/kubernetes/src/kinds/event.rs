//! Events, which two APIs serve. Both strategies are given the stored form, which is that of core `v1`.

mod convert;
mod validate;

pub use convert::{from_core, to_core};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde_json::Value;

use super::optional::OptionalText;
use super::table::{self, cells, selectable};
use super::{Column, Kind, Policy, SelectableField, Write, names};
use crate::schema::field::Report;

const COLUMNS: &[Column] = &[
    Column::text("Last Seen", "The time since it last happened."),
    Column::text("Type", "Normal or Warning."),
    Column::text("Reason", "Why it happened, in a word."),
    Column::text("Object", "What it happened to."),
    Column::wide("Subobject", "The part of that object."),
    Column::wide("Source", "Who reported it."),
    Column::text("Message", "What happened."),
    Column::wide("First Seen", "The time since it first happened."),
    Column::wide("Count", "How often it happened."),
    Column::new("Name", "string", "name", "The event's name.", 1),
];

/// The Events of core `v1`.
pub struct CoreEvents;

impl super::DeleteStrategy for CoreEvents {
    fn can_own_dependents(&self) -> bool {
        false
    }
}

impl Kind for CoreEvents {
    type View = Event;

    const POLICY: Policy =
        Policy { check_name: names::path_segment_name, creates_on_update: true, ..Policy::UNCHECKED_FINALIZERS };
    const DELETION: &'static dyn super::DeleteStrategy = &Self;
    const COLUMNS: &'static [Column] = COLUMNS;
    const FIELDS: &'static [SelectableField] = &[
        selectable!("involvedObject.kind", "/involvedObject/kind"),
        selectable!("involvedObject.namespace", "/involvedObject/namespace"),
        selectable!("involvedObject.name", "/involvedObject/name"),
        selectable!("involvedObject.uid", "/involvedObject/uid"),
        selectable!("involvedObject.apiVersion", "/involvedObject/apiVersion"),
        selectable!("involvedObject.resourceVersion", "/involvedObject/resourceVersion"),
        selectable!("involvedObject.fieldPath", "/involvedObject/fieldPath"),
        selectable!("reason", "/reason"),
        selectable!("reportingComponent", "/reportingComponent"),
        selectable!("type", "/type"),
        selectable!("source", "/source/component", "/reportingComponent"),
    ];

    fn validate(event: &Event, _: Option<&Event>, _: &Write, report: &mut Report) {
        validate::either_api(event, "reportingComponent", report);
    }

    fn cells(event: &Event, now: Timestamp) -> Vec<Value> {
        let first = event.first_timestamp.as_ref().map(|time| time.0).or(event.event_time.as_ref().map(|time| time.0));
        let (last, count) = match &event.series {
            Some(series) => (series.last_observed_time.as_ref().map(|time| time.0), series.count.unwrap_or(0)),
            None => (event.last_timestamp.as_ref().map(|time| time.0).or(first), event.count.unwrap_or(1)),
        };
        let about = &event.involved_object;
        let source = event.source.as_ref();
        let component = source.and_then(|source| source.component.given()).unwrap_or(event.reporting_component.text());
        let host = source.and_then(|source| source.host.given()).or(event.reporting_instance.given());
        let and = |sign, text: Option<&str>| text.map(|text| format!("{sign}{text}")).unwrap_or_default();
        cells![
            table::since(last, now),
            event.type_.text(),
            event.reason.text(),
            about.kind.text().to_lowercase() + &and("/", about.name.given()),
            about.field_path.text(),
            component.to_owned() + &and(", ", host),
            event.message.text().trim(),
            table::since(first, now),
            count,
            table::name(&event.metadata),
        ]
    }
}

/// The Events of `events.k8s.io/v1`. Its selectable fields are in the same order as those of [`CoreEvents`], so the two
/// can share an index.
pub struct Events;

impl super::DeleteStrategy for Events {
    fn can_own_dependents(&self) -> bool {
        false
    }
}

impl Kind for Events {
    type View = Event;

    const POLICY: Policy = Policy { creates_on_update: true, ..Policy::DEFAULT };
    const DELETION: &'static dyn super::DeleteStrategy = &Self;
    const COLUMNS: &'static [Column] = COLUMNS;
    const FIELDS: &'static [SelectableField] = &[
        selectable!("regarding.kind", "/involvedObject/kind"),
        selectable!("regarding.namespace", "/involvedObject/namespace"),
        selectable!("regarding.name", "/involvedObject/name"),
        selectable!("regarding.uid", "/involvedObject/uid"),
        selectable!("regarding.apiVersion", "/involvedObject/apiVersion"),
        selectable!("regarding.resourceVersion", "/involvedObject/resourceVersion"),
        selectable!("regarding.fieldPath", "/involvedObject/fieldPath"),
        selectable!("reason", "/reason"),
        selectable!("reportingController", "/reportingComponent"),
        selectable!("type", "/type"),
    ];

    fn validate(event: &Event, old: Option<&Event>, _: &Write, report: &mut Report) {
        validate::either_api(event, "reportingController", report);
        match old {
            None => validate::strict_create(event, report),
            Some(old) => validate::strict_update(event, old, report),
        }
    }

    fn cells(event: &Event, now: Timestamp) -> Vec<Value> {
        CoreEvents::cells(event, now)
    }
}
