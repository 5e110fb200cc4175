//! APIServices, which hand an API group to a server in the cluster.

use jiff::Timestamp;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::{APIServiceSpec, APIServiceStatus};
use serde_json::{Value, json};

use super::admission::check_service;
use super::optional::{OptionalList, OptionalText};
use super::table::{self, AGE, NAME, cells};
use super::view::Object;
use super::{Column, Kind, Policy, Write, metadata, names};
use crate::schema::field::{Path, Report};
use crate::unstructured;

type ApiService = Object<APIServiceSpec, APIServiceStatus>;

pub struct ApiServices;

impl Kind for ApiServices {
    type View = ApiService;

    const POLICY: Policy =
        Policy { check_name: names::path_segment_name, requires_revision: true, ..Policy::UNCHECKED_FINALIZERS };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Service", "The service that serves the API."),
        Column::text("Available", "Whether it answers."),
        AGE,
    ];

    fn set_defaults(api: &mut Value) {
        unstructured::walk(api, "spec.service", &mut |service| unstructured::set(service, "port", 443));
    }

    fn prepare(api: &mut Value, old: Option<&Value>, write: &Write) {
        metadata::restore_on_status(api, old, write);
        if old.is_none() && unstructured::get(api, "spec.service").is_none() {
            let available = json!({
                "type": "Available",
                "status": "True",
                "lastTransitionTime": write.time(),
                "reason": "Local",
                "message": "Local APIServices are always available",
            });
            unstructured::put(api, "status.conditions", vec![available]);
        }
    }

    fn validate(api: &ApiService, _: Option<&ApiService>, write: &Write, report: &mut Report) {
        if write.is_status() {
            for (path, condition) in api.status.conditions.at(&Path::new("status.conditions")) {
                report.one_of(&path.child("status"), &condition.status, &["True", "False", "Unknown"]);
            }
            return;
        }
        let (group, version) = (api.spec.group.text(), api.spec.version.text());
        let name = format!("{version}.{group}");
        if api.metadata.name.given().is_some_and(|given| given != name) {
            let rule = format!("must be `spec.version+\".\"+spec.group`: {name:?}");
            report.invalid(&Path::new("metadata.name"), &api.metadata.name, rule);
        }
        if group.is_empty() && version != "v1" {
            report.required(&Path::new("spec.group"), "only v1 may have an empty group and it better be legacy kube");
        }
        report.check_given(&Path::new("spec.group"), group, names::dns_subdomain);
        report.check(&Path::new("spec.version"), version, names::dns_1035_label);
        let priorities = [
            ("spec.groupPriorityMinimum", api.spec.group_priority_minimum, 20_000),
            ("spec.versionPriority", api.spec.version_priority, 1000),
        ];
        for (field, priority, most) in priorities {
            if !(1..=most).contains(&priority) {
                report.invalid(&Path::new(field), priority, format!("must be positive and less than {most}"));
            }
        }
        check_server(&api.spec, report);
    }

    fn cells(api: &ApiService, now: Timestamp) -> Vec<Value> {
        let service =
            api.spec.service.as_ref().map(|service| format!("{}/{}", service.namespace.text(), service.name.text()));
        let available = match api.status.conditions.items().iter().find(|condition| condition.type_ == "Available") {
            None => "Unknown".to_owned(),
            Some(condition) => match condition.reason.given().filter(|_| condition.status != "True") {
                Some(reason) => format!("{} ({reason})", condition.status),
                None => condition.status.clone(),
            },
        };
        cells![
            table::name(&api.metadata),
            table::or(service.text(), "Local"),
            available,
            table::age(&api.metadata, now)
        ]
    }
}

fn check_server(spec: &APIServiceSpec, report: &mut Report) {
    let bundle_bytes = spec.ca_bundle.as_ref().map_or(0, |bundle| bundle.0.len());
    let insecure = Path::new("spec.insecureSkipTLSVerify");
    let is_insecure = spec.insecure_skip_tls_verify == Some(true);
    if let Some(service) = &spec.service {
        check_service(service.namespace.text(), service.name.text(), service.port, &Path::new("spec.service"), report);
        if is_insecure && bundle_bytes > 0 {
            report.invalid(&insecure, true, "may not be true if caBundle is present");
        }
        return;
    }
    if bundle_bytes > 0 {
        let rule = "local APIServices may not have a caBundle";
        report.invalid(&Path::new("spec.caBundle"), format!("{bundle_bytes} bytes"), rule);
    }
    if is_insecure {
        report.invalid(&insecure, true, "local APIServices may not have insecureSkipTLSVerify");
    }
}
