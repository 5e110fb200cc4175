//! The rules for Events: the few of core `v1`, and the stricter ones of `events.k8s.io/v1`.

use k8s_openapi::api::core::v1::{Event, EventSource};

use crate::kinds::names;
use crate::kinds::optional::OptionalText;
use crate::schema::decode::time;
use crate::schema::field::{Path, Report};

/// `controller_field` is what the client's API calls the reporting controller.
pub fn either_api(event: &Event, controller_field: &str, report: &mut Report) {
    let (own, about) = (event.metadata.namespace.text(), event.involved_object.namespace.text());
    let is_in_place = match (about, &event.event_time) {
        ("", None) => own == "default",
        ("", Some(_)) => matches!(own, "default" | "kube-system"),
        (_, None) => own == about,
        (_, Some(_)) => true,
    };
    if !is_in_place {
        report.invalid(&Path::new("involvedObject.namespace"), about, "does not match event.namespace");
    }
    if event.event_time.is_none() {
        return;
    }
    let path = Path::new(controller_field);
    report.require(&path, event.reporting_component.text());
    report.check(&path, event.reporting_component.text(), names::qualified_name);
    for (field, text) in
        [("reportingInstance", &event.reporting_instance), ("action", &event.action), ("reason", &event.reason)]
    {
        report.require(&Path::new(field), text.text());
        at_most(128, field, text.text(), report);
    }
    at_most(1024, "message", event.message.text(), report);
}

fn at_most(length: usize, field: &str, text: &str, report: &mut Report) {
    if text.len() > length {
        report.invalid(&Path::new(field), "", format!("can have at most {length} characters"));
    }
}

pub fn strict_create(event: &Event, report: &mut Report) {
    series(event, report);
    if event.event_time.is_none() {
        report.required(&Path::new("eventTime"), "");
    }
    if !matches!(event.type_.text(), "Normal" | "Warning") {
        report.invalid(&Path::new("type"), "", format!("has invalid value: {}", event.type_.text()));
    }
    let deprecated = [
        ("firstTimestamp", event.first_timestamp.is_some()),
        ("lastTimestamp", event.last_timestamp.is_some()),
        ("count", event.count.is_some()),
        ("source", event.source.as_ref().is_some_and(|source| *source != EventSource::default())),
    ];
    for (field, _) in deprecated.iter().filter(|(_, is_set)| *is_set) {
        report.invalid(&Path::new(field), "", "needs to be unset");
    }
}

/// Only the series and the metadata may change.
pub fn strict_update(event: &Event, old: &Event, report: &mut Report) {
    if event.series != old.series {
        series(event, report);
    }
    let texts = [
        ("reason", &event.reason, &old.reason),
        ("message", &event.message, &old.message),
        ("type", &event.type_, &old.type_),
        ("action", &event.action, &old.action),
        ("reportingController", &event.reporting_component, &old.reporting_component),
        ("reportingInstance", &event.reporting_instance, &old.reporting_instance),
    ];
    for (field, text, old) in texts {
        report.immutable(&Path::new(field), text.text(), old.text());
    }
    report.immutable(&Path::new("involvedObject"), &event.involved_object, &old.involved_object);
    report.immutable(&Path::new("source"), &event.source, &old.source);
    report.immutable(&Path::new("firstTimestamp"), &event.first_timestamp, &old.first_timestamp);
    report.immutable(&Path::new("lastTimestamp"), &event.last_timestamp, &old.last_timestamp);
    report.immutable(&Path::new("count"), &event.count.unwrap_or(0), &old.count.unwrap_or(0));
    report.immutable(&Path::new("eventTime"), &event.event_time, &old.event_time);
    report.immutable(&Path::new("related"), &event.related, &old.related);
}

fn series(event: &Event, report: &mut Report) {
    let Some(series) = &event.series else { return };
    if series.count.is_none_or(|count| count < 2) {
        report.invalid(&Path::new("series.count"), "", "should be at least 2");
    }
    if series.last_observed_time.as_ref().is_none_or(|last| last.0 == time::ZERO) {
        report.required(&Path::new("series.lastObservedTime"), "");
    }
}
